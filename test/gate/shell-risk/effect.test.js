import fs from "node:fs";
import { beforeAll, expect, test } from "vitest";
import { Device, expectDenied, folder } from "../../rig/index.js";

const work = folder({ "src/a.js": "old\n", "package.json": '{"scripts":{"test":"true"}}', Makefile: "all:\n\ttrue\n" });
let device;
const coder = (...flags) => device.caller("--role", "coder", "--write", work, ...flags);

beforeAll(async () => {
  device = await Device.serving();
});

test("ordinary coding asks nothing, and destroying or pushing asks", { tags: "slow" }, async () => {
  const caller = await coder();
  const ordinary = ["git init -q", "ls src 2>/dev/null", "grep -rn old src > /tmp/x", "sed -i s/old/new/ src/a.js"];
  ordinary.push("npm test --no-update-notifier", "make", "mkdir b && cp src/a.js b/c && mv b/c b/d", "rm b/d");
  ordinary.push("git status && git diff", "git add -A && git commit -qm one", "touch src/uncommitted.js");
  for (const command of ordinary) await caller.ok("shell_exec", { command });
  for (const command of ["rm -r src", "git push", "make && sh -c 'rm -r src'"]) {
    expect((await caller.call("shell_exec", { command })).verdict).toMatchObject({ decision: "ask", risk: "R2" });
  }
  expect(fs.readFileSync(`${work}/src/a.js`, "utf8")).toBe("new\n");
});

test("plan mode runs what only reads", async () => {
  const caller = await coder("--mode", "plan");
  expect((await caller.call("shell_exec", { command: "ls | wc -l" })).verdict).toMatchObject({
    decision: "allow",
    risk: "R0",
  });
  for (const command of ["ls > x", "make"]) expectDenied(await caller.call("shell_exec", { command }), "mode");
});

test("a grant's commands hold for every program in the line", async () => {
  const caller = await coder("--commands", "ls,env");
  expect(await caller.ok("shell_exec", { command: "cd src && env ls" })).toContain("a.js");
  for (const command of ["ls $(id)", "env id", "PATH=. ls", "./ls", "$x"]) {
    expectDenied(await caller.call("shell_exec", { command }), "scope", "command_not_granted");
  }
});
