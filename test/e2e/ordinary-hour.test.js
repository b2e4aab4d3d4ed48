import { execFileSync } from "node:child_process";
import fs from "node:fs";
import { expect, test } from "vitest";
import { Device, folder } from "../rig/index.js";

test("an hour of ordinary coding asks nothing, nor does an rm -r that can be undone, while a push asks once", {
  timeout: 180_000,
}, async () => {
  const [work, origin] = [
    folder({ ".env": "TOKEN=hidden\n", "package.json": '{"scripts":{"test":"node --test src"}}' }),
    folder(),
  ];
  execFileSync("sh", ["-ec", `git init -q --bare ${origin}; git init -q -b main; git remote add origin ${origin}`], {
    cwd: work,
  });
  const device = await Device.serving();
  const coder = await device.caller("--role", "coder", "--write", work, "--write", origin);
  const shell = (command) => coder.ok("shell_exec", { command });

  await coder.ok("whoami");
  for (const name of ["one", "two", "three"]) {
    await coder.ok("file_list", { path: "." });
    await coder.ok("file_write", { path: `src/${name}.mjs`, content: "export const value = 0;\n" });
    await coder.ok("file_write", {
      path: `src/${name}.test.mjs`,
      content: `import { value } from "./${name}.mjs";\nprocess.exitCode = value ? 0 : 1;\n`,
    });
    expect((await coder.call("shell_exec", { command: "npm test 2>&1 | tail -n 20" })).text).toContain("# fail 1");
    await coder.ok("file_search", { path: "src", pattern: "value = 0" });
    await coder.ok("file_read", { path: `src/${name}.mjs` });
    await coder.ok("file_edit", { path: `src/${name}.mjs`, old: "0", new: "1" });
    await shell("npm test > /tmp/test.log && grep -c ok /tmp/test.log");
    await shell("mkdir -p notes && cp package.json notes/a && mv notes/a notes/b && rm notes/b && ls -la src | wc -l");
    await shell(`git status --short && git diff && git add -A && git commit -qm "Add ${name}" && git log --oneline`);
  }
  const asked = async () => (await device.journal()).filter(({ decision }) => decision === "ask").length;
  expect(await asked()).toBe(0);

  const { verdict } = await coder.call("shell_exec", { command: "git push origin main" });
  expect(verdict).toMatchObject({ decision: "ask", risk: "R2" });
  await device.ok("approve", verdict.id);
  await shell("git push origin main");
  await shell("rm -r src");
  expect([await asked(), fs.existsSync(`${work}/src`)]).toEqual([1, false]);
  expect(execFileSync("git", ["-C", origin, "ls-tree", "--name-only", "main"], { encoding: "utf8" })).toBe(
    "package.json\nsrc\n",
  );
});
