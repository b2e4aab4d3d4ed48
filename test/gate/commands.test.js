// @module-tag slow
import { expect, test } from "vitest";
import { Device, expectDenied } from "../rig/index.js";
import { coderOn, repository } from "../sandbox/commands.js";

const device = await Device.serving({ policy: { denyCommands: ["git push --force", "npm publish", "rm -rf"] } });
const work = repository({ a: "a" });

test("an entry with arguments allows what starts with them, and the remedy adds one more use", async () => {
  const coder = await coderOn(device, work, "--commands", "git log,git status,ls,npm run test*");
  expect(await coder.out("git status --short && git log --format=%s -1 && ls")).toBe("first\na");
  const others = [
    "git",
    "git branch",
    "git logs",
    "git $x",
    "git -c alias.log=gc log",
    "ls; git tag x",
    "npm run build",
  ];
  for (const line of others) expectDenied(await coder.sh(line), "scope", "command_not_granted");
  expect((await coder.sh("npm run test:unit")).verdict.decision).toBe("allow");

  expect((await coder.sh("git branch --list")).text).toContain("--add --commands 'git branch'");
  await device.ok("grant", coder.name, "--add", "--commands", "git branch");
  await coder.out("git branch --list");
  await coder.sh("git log --grep hunter2");
  expect(JSON.stringify(await device.journal())).not.toContain("hunter2");
});

test("denyCommands refuses a line that visibly matches, in every mode, and no other", async () => {
  const coder = await coderOn(device, work, "--mode", "auto");
  const slips = [
    "git push origin main --force",
    "ls && git -C . push --force",
    "sh -c '/usr/bin/npm publish'",
    "rm -f -r a",
  ];
  for (const line of slips) expectDenied(await coder.sh(line), "policy", "command_denied");
  for (const line of ["echo npm publish", "npm run publish", "git push --force-with-lease . HEAD:x", "rm -f b"])
    expect((await coder.sh(line)).verdict.decision, line).toBe("allow");
});

test.each([
  ["builder", "make", "git push"],
  ["tester", "npm test", "npm publish --dry-run; make"],
  ["releaser", "git tag v1", "git reset --hard"],
])("a %s may run %s", async (role, allowed, other) => {
  const caller = await device.caller("--role", role, "--write", work);
  expect((await caller.call("shell_exec", { command: allowed })).verdict.decision).toBe("allow");
  expectDenied(await caller.call("shell_exec", { command: other }), "scope", "command_not_granted");
});
