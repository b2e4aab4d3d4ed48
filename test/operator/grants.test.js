import fs from "node:fs";
import path from "node:path";
import { expect, test } from "vitest";
import { Device, expectDenied, folder } from "../rig/index.js";

const work = folder({ "a.txt": "first", ".ssh/config": "", "sub/b.txt": "second" });
const device = await Device.serving({ roles: { tester: { tools: ["shell_exec"], commands: ["npm"], mode: "auto" } } });
const caller = await device.caller("--role", "reader");
const grant = (...flags) => device.json("grant", caller.name, ...flags);
fs.symlinkSync(device.home, `${work}/to-home`);

test.each([
  [["--read", "/"], /whole machine/],
  [["--read", "/proc"], /sockets, processes or devices/],
  [["--write", "/sys/class"], /changes the kernel/],
  [["--read", device.env.HOME], /whole home folder/],
  [["--read", `${work}/.ssh`], /folder of keys/],
  [["--read", path.dirname(device.home)], /postern's own home/],
  [["--read", `${work}/to-home/state`], /postern's own home/],
  [["--read", `${work}/absent`], /does not exist/],
  [["--read", `${work}/a.txt`], /not a folder/],
  [["--hosts", "https://docs.example.com"], /--hosts .*no scheme/],
  [["--mode", "yolo"], /--mode .*accept-edits/],
  [["--expires", "soon"], /--expires .*8h/],
  [["--role", "boss"], /no role "boss".*tester/],
])("%j is refused", async (flags, cause) => {
  expect(await device.run(["grant", caller.name, ...flags])).toMatchObject({
    code: 2,
    stderr: expect.stringMatching(cause),
  });
});

test("a flag replaces its role's default, and --add keeps what was there", async () => {
  expect(await grant("--role", "tester", "--mode", "ask")).toMatchObject({
    tools: ["shell_exec"],
    commands: ["npm"],
    mode: "ask",
  });
  expect(await grant("--add", "--commands", "git, make")).toMatchObject({
    commands: ["npm", "git", "make"],
    mode: "ask",
  });
  expect(await grant("--role", "reader", "--tools", "file_read")).toMatchObject({
    tools: ["file_read"],
    mode: "accept-edits",
  });
  expect((await device.run(["grant", caller.name, "--tools", "file_raed"])).stderr).toContain(
    "Did you mean file_read?",
  );
});

test("following a denial's advice allows the call", async () => {
  await grant("--role", "reader", "--read", `${work}/sub`);
  const denied = await caller.call("file_read", { path: "../a.txt" });
  expectDenied(denied, "scope", "path_outside");
  await device.ok(...denied.text.split("with: postern ")[1].split(" "));
  expect(await caller.ok("file_read", { path: "../a.txt" })).toContain("first");
});

test("a granted folder that is later replaced by a link grants nothing", async () => {
  await grant("--role", "reader", "--read", `${work}/sub`);
  fs.rmSync(`${work}/sub`, { recursive: true });
  fs.symlinkSync(folder({ "b.txt": "elsewhere" }), `${work}/sub`);
  expectDenied(await caller.call("file_read", { path: `${work}/sub/b.txt` }), "scope", "path_outside");
});

test.each([[[]], [["--hosts", "pypi.org"]]])("a forgotten --add with %j does not wipe the grant", async (flags) => {
  const held = await grant("--role", "reader", "--read", work);
  expect(await device.run(["grant", caller.name, ...flags])).toMatchObject({
    code: 2,
    stderr: expect.stringMatching(/nothing was changed.*--add/s),
  });
  expect(await grant("--add")).toEqual(held);
});

const tried = (...flags) => device.run(["grant", caller.name, ...flags]);

test.each(["--edit", "--add"])("%s does not undo a revoke", async (flag) => {
  await grant("--role", "coder", "--commands", "ls", "--expires", "1h");
  await device.ok("revoke", caller.name);
  expect(await tried(flag, "--role", "coder")).toMatchObject({ code: 2, stderr: expect.stringContaining("revoked") });
  expect((await device.json("peer", "list"))[0].grant).toBeUndefined();
});

test("--add --commands is refused where any program is allowed, with a command that restricts", async () => {
  await grant("--role", "coder");
  const { code, stderr } = await tried("--add", "--commands", "ls");
  expect(code).toBe(2);
  await device.ok(...stderr.trim().split("run: postern ")[1].split(" "));
  expectDenied(await caller.call("shell_exec", { command: "date" }), "scope", "command_not_granted");
  await grant("--role", "reader");
  expect(await grant("--add", "--tools", "shell_exec", "--commands", "ls")).toMatchObject({ commands: ["ls"] });
});

test("--edit keeps the limits that it does not name, and an empty folder is none", async () => {
  await grant("--role", "coder", "--write", work, "--limits", "time_s=5,file_mb=1");
  const edited = await grant("--edit", "--limits", "time_s=9", "--write", "");
  expect([edited.limits, edited.write]).toEqual([{ time_s: 9, file_mb: 1 }, []]);
});

test.each([
  [["--role", "coder"], /drops .*--commands ls, --expires .*--mode ask, --limits time_s=5/],
  [["--add", "--role", "reader"], /held all of that already.*--edit/],
  [["--edit", "--read", work], /still writable/],
  [["--edit", "--env", "B=2"], /these are gone: A/],
  [["--add", "--peers", "other"], /--peers does nothing.*peer_send/],
])("%j says what it does not do, or undoes", async (flags, warning) => {
  const narrow = ["--commands", "ls", "--expires", "1h", "--mode", "ask", "--limits", "time_s=5", "--env", "A=1"];
  await grant("--role", "coder", "--write", work, ...narrow);
  expect((await tried(...flags)).stderr).toMatch(warning);
});

test("inviting a peer again does not wipe its grant", async () => {
  await grant("--role", "reader");
  expect(await device.run(["invite", caller.name, "--expires", "8h"])).toMatchObject({
    code: 2,
    stderr: expect.stringContaining("no tool"),
  });
});
