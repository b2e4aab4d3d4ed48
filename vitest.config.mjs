import { defineConfig } from "vitest/config";

const project = (name, test) => ({
  test: {
    name,
    testTimeout: 120_000,
    hookTimeout: 120_000,
    env: { PATH: `${process.env.PATH}:${process.cwd()}/test/programs/unpacked/usr/bin` },
    // Files share a process, so that postern and the clients are loaded and compiled once.
    isolate: false,
    setupFiles: ["test/rig/setup.js"],
    tags: [{ name: "slow", description: "Left out of npm run test:quick" }],
    ...test,
  },
});

export default defineConfig({
  test: {
    maxWorkers: 2,
    projects: [
      project("main", { include: ["test/**/*.test.js"], exclude: ["test/e2e/**", "**/node_modules/**"] }),
      project("e2e", { include: ["test/e2e/**/*.test.js"], provide: { realProcesses: true } }),
    ],
  },
});
