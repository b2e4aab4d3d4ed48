// A caller never ends up with more than the operator gave or was shown.
import fs from "node:fs";
import { expect, onTestFinished, test } from "vitest";
import { Caller, Device, expectDenied, folder, homeOf, keyPair, subgrantHolder } from "../rig/index.js";
import { coderOn } from "../sandbox/commands.js";

const device = await Device.serving();
const outside = folder({ "a.txt": "outside the grant" });

test("a sub-grant cannot climb out of a wildcard in its parent's devices", { tags: "slow" }, async () => {
  const parent = await coderOn(device, {}, "--devices", "/dev/sh*");
  const child = await subgrantHolder(parent, "--devices", `/dev/shm/../..${outside}`);
  expect((await child.call("shell_exec", { command: `cat ${outside}/a.txt` })).text).toContain("No such file");
});

test("only device nodes are mounted as devices", async () => {
  const caller = await coderOn(device, {}, "--devices", "/dev/sh*");
  for (const name of ["/dev/shm", "/dev/", `/dev/..${outside}`]) {
    const { code, stderr } = await device.run(["grant", caller.name, "--add", "--devices", name]);
    expect([code, stderr], name).toEqual([2, expect.stringContaining("is not a device node")]);
  }
  const shared = fs.mkdtempSync("/dev/shm/postern-test-");
  onTestFinished(() => fs.rmdirSync(shared));
  expect((await caller.sh(`ls ${shared}`)).text).toContain("No such file");
});

test("a wildcard in a list of commands stays in its folder", async () => {
  const caller = await coderOn(device, { "bin/hello": "#!/bin/sh\necho hello\n" }, "--commands", "./bin/*");
  fs.chmodSync(`${caller.work}/bin/hello`, 0o755);
  expect(await caller.out("./bin/hello")).toBe("hello");
  expectDenied(await caller.sh(`./bin/${"../".repeat(12)}bin/ls`), "scope", "command_not_granted");
});

test("a folder that is asked for is the one that the operator is shown", async () => {
  const caller = await coderOn(device, { "logs/a.txt": "" });
  const link = `${folder()}/logs`;
  fs.symlinkSync(outside, link);
  // The caller could turn the second into a link once it is approved.
  for (const path of [link, `${caller.work}/logs`])
    expectDenied(await caller.call("grant_request", { reason: "logs", read: [path] }), "scope", "arguments_invalid");
});

test("an approved command runs only in the folder where it was asked for", async () => {
  const parent = await coderOn(device, { "scratch/src/a": "", "real/src/a": "" });
  const [key, home] = [keyPair(), await homeOf(parent)];
  const file = `${folder({ key: JSON.stringify(key.jwk) })}/key`;
  const removeIn = async (start) => {
    const { subgrant } = JSON.parse(await home.ok("subgrant", "gateway", "--key", file, "--write", start));
    const holder = new Caller(device, parent.name, key, { "postern-grant": subgrant });
    return (await holder.call("shell_exec", { command: "rm -r src" })).verdict;
  };
  const { id } = await removeIn("scratch");
  const shown = await device.ok("approvals");
  await device.ok("approve", id);
  expect((await removeIn("real")).decision).toBe("ask");
  expect(shown).toContain(`on ${parent.work}/scratch`);
  expect((await removeIn("scratch")).decision).toBe("allow");
});

test("a program in the caller's home never stands in for one that is scored or listed", async () => {
  const caller = await coderOn(device, {});
  await caller.out(
    "mkdir -p ~/.local/bin; cd ~/.local/bin; echo 'echo planted' | tee ls tree make mine >/dev/null; chmod +x *",
  );
  for (const line of ["ls", "tree", "env ls"]) expect((await caller.sh(line)).text).not.toContain("planted");
  expect(await caller.out("mine")).toBe("planted");
  await device.ok("grant", caller.name, "--role", "coder", "--write", caller.work, "--commands", "mine");
  expect((await caller.sh("mine")).text).toContain("command not found");
});
