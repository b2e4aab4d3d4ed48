import fs from "node:fs";
import { defineConfig } from "vitest/config";

/** Vitest would run the set-up of such a file, skip its tests, and then skip its clean-up too. */
const isAllSlow = (file) => fs.readFileSync(new URL(file, import.meta.url), "utf8").includes("@module-tag slow");

/** `npm run test:quick` runs the tests in these folders, except those that are tagged `slow`. */
const CORE_FOLDERS = ["trust", "protocol", "home", "journal", "labels", "workspace", "models", "gate", "doors"];
const CORE = CORE_FOLDERS.flatMap((name) =>
  fs.readdirSync(new URL(`test/${name}`, import.meta.url), { recursive: true }).map((file) => `test/${name}/${file}`),
).filter((file) => file.endsWith(".test.js") && !isAllSlow(file));
const END_TO_END = "test/e2e/**/*.test.js";
/** These download a model server, Superset or a kernel, so `npm test` leaves them out. */
const OPTIONAL = "test/{llama,superset,vm}/**/*.test.js";

/** Loads the files that the bundler imports as text. A mock would stay in the shared process, for later files too. */
const textFiles = {
  name: "text-files",
  load: (id) =>
    /\.(jsonc|service)$/.test(id) ? `export default ${JSON.stringify(fs.readFileSync(id, "utf8"))}` : null,
};

const project = (name, test) => ({
  plugins: [textFiles],
  test: {
    name,
    testTimeout: 180_000,
    hookTimeout: 180_000,
    env: { PATH: `${process.env.PATH}:${process.cwd()}/test/programs/unpacked/usr/bin` },
    // Files share a process, so that postern and the clients are loaded and compiled once.
    isolate: false,
    restoreMocks: true,
    setupFiles: ["test/rig/setup.js"],
    tags: [{ name: "slow", description: "Takes a second or more, or needs a program beyond bubblewrap and git" }],
    ...test,
  },
});

export default defineConfig({
  test: {
    maxWorkers: 2,
    projects: [
      project("core", { include: CORE }),
      project("e2e", { include: [END_TO_END], provide: { realProcesses: true } }),
      project("optional", { include: [OPTIONAL], provide: { realProcesses: true } }),
      project("rest", {
        include: ["test/**/*.test.js"],
        exclude: [...CORE, END_TO_END, OPTIONAL, "**/node_modules/**"],
      }),
    ],
  },
});
