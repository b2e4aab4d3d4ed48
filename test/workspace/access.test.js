// Who can read a file stays as it was, whichever way postern replaces or copies it.
// @module-tag slow
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import path from "node:path";
import { describe, expect, test } from "vitest";
import { copyRig, draftsIn, expectBytes, MB, noise } from "../client/copy/rig.js";
import { atEnd, folder } from "../rig/index.js";
import { desk } from "./rig.js";

process.umask(0o022);
const { device, laptop, work, here, copies, midway } = await copyRig();
const caller = await device.caller("--tools", "file_*", "--write", work);

const ROOT = process.getuid() === 0;
const run = (program, ...args) => execFileSync(program, args, { encoding: "utf8" });
const python = (code, file) => run("python3", "-c", `import os, sys; f = sys.argv[1]; ${code}`, file);
const modeOf = (file) => fs.statSync(file).mode & 0o7777;
const accessOf = (file) => [
  run("getfacl", "-np", file),
  python("print(sorted((name, os.getxattr(f, name)) for name in os.listxattr(f)))", file),
];

const SETUPS = {
  "an ACL and an attribute": (file) => {
    fs.chmodSync(file, 0o600);
    run("setfacl", "-m", "u:4242:r", file);
    python("os.setxattr(f, 'user.origin', b'\\0\\xff')", file);
  },
  "no ACL, in a folder with a default one": (file) => {
    fs.chmodSync(file, 0o640);
    run("setfacl", "-dm", "u:4242:rw", path.dirname(file));
  },
  "a group of its own": (file) => {
    fs.chmodSync(file, 0o640);
    fs.chownSync(file, process.getuid(), ROOT ? 4242 : process.getgroups().at(-1));
  },
};

const fresh = (content) => `${folder({ fresh: content })}/fresh`;
const LARGE = `{"new": "${"x".repeat(200_000)}"}`;
const WAYS = {
  file_edit: (path) => caller.ok("file_edit", { path, old: "old", new: "new" }),
  file_write: (path) => caller.ok("file_write", { path, content: "new" }),
  "cp of a large file up": (path) => copies(fresh(LARGE), `gateway:${path}`),
  "cp down": (path) => {
    fs.writeFileSync(`${work}/source`, "new");
    return copies("gateway:source", path);
  },
  connect: (path) => laptop.ok("connect", "cursor", "--peer", "gateway", "--name", "new", "--file", path),
};

describe.each(Object.entries(SETUPS))("a file with %s", (_, setUp) => {
  test.each(Object.entries(WAYS))("has the same access after %s", async (_, replace) => {
    const dir = fs.mkdtempSync(`${work}/d`);
    const file = `${dir}/conf.json`;
    fs.writeFileSync(file, '{"old": 1}');
    setUp(file);
    const before = accessOf(file);
    await replace(file);
    expect(fs.readFileSync(file, "utf8")).toContain("new");
    expect([accessOf(file), fs.readdirSync(dir)]).toEqual([before, ["conf.json"]]);
  });
});

test("without a cp that can copy attributes, the file is written in place", async () => {
  const wrapper = ["bwrap", "--dev-bind", "/", "/", "--bind", "/bin/false", "/bin/cp", "--die-with-parent"];
  const { caller, work, get } = await desk({ files: { conf: "old" }, options: { wrapper } });
  SETUPS["an ACL and an attribute"](`${work}/conf`);
  const before = accessOf(`${work}/conf`);
  await caller.ok("file_edit", { path: "conf", old: "old", new: "newer" });
  expect([get("conf", "utf8"), accessOf(`${work}/conf`)]).toEqual(["newer", before]);

  fs.copyFileSync("/bin/sleep", `${work}/program`);
  const running = spawn(`${work}/program`, ["600"]);
  atEnd(() => running.kill());
  await once(running, "spawn");
  expect((await caller.call("file_write", { path: "program", content: "" })).text).toContain("is a running program");
});

test.runIf(ROOT)("new content does not inherit a file's capabilities (only root can set this up)", async () => {
  fs.writeFileSync(`${work}/capable`, "old");
  python("os.setxattr(f, 'security.capability', bytes.fromhex('0100000200200000' + '00' * 12))", `${work}/capable`);
  await caller.ok("file_write", { path: "capable", content: "new" });
  expect(accessOf(`${work}/capable`)[1]).toBe("[]\n");
});

test("a copy of a file or a folder is no more open than its source, either way", async () => {
  const modes = { ".": 0o750, small: 0o600, large: 0o600, shared: 0o640, "a/b/tool": 0o700, a: 0o700, "a/b": 0o755 };
  const tree = folder({ small: "1", large: noise(MB), shared: "2", "a/b/tool": "3", open: "4", acl: "5", locked: "6" });
  fs.mkdirSync(`${tree}/empty`);
  const given = { ...modes, empty: 0o700, open: 0o666, acl: 0o600, locked: 0o400 };
  for (const [name, mode] of Object.entries(given)) fs.chmodSync(`${tree}/${name}`, mode);
  run("setfacl", "-m", "u:4242:r", `${tree}/acl`);
  await copies(tree, "gateway:up");
  fs.renameSync(tree, `${work}/down`);
  await copies("gateway:down", "down");
  for (const copy of [`${work}/up`, `${here}/down`]) {
    const got = Object.fromEntries(Object.keys(given).map((name) => [name, modeOf(`${copy}/${name}`)]));
    expect(got, copy).toEqual({ ...modes, empty: 0o700, open: 0o644, acl: 0o600, locked: 0o600 });
  }
});

test("a private file stays private in a folder with a default ACL", async () => {
  fs.mkdirSync(`${work}/team`);
  run("setfacl", "-dm", "u:4242:rw", `${work}/team`);
  fs.writeFileSync(`${here}/mine`, "1", { mode: 0o600 });
  await copies("mine", "gateway:team");
  expect(run("getfacl", "-np", `${work}/team/mine`)).toContain("mask::---");
});

test.each([
  ["up", here, work, ["private.bin", "gateway:"]],
  ["down", work, here, ["gateway:private.bin", "."]],
])("a private file's part-file is private on the way %s", async (_, from, to, args) => {
  const bytes = noise(8 * MB);
  for (const dir of [from, to]) fs.rmSync(`${dir}/private.bin`, { force: true });
  fs.writeFileSync(`${from}/private.bin`, bytes, { mode: 0o600 });
  await midway(args, () => expect(draftsIn(to).map((name) => modeOf(`${to}/${name}`))).toEqual([0o600]));
  expectBytes(`${to}/private.bin`, bytes);
});

test("a file that appears during a download is not replaced", async () => {
  fs.writeFileSync(`${work}/raced.bin`, noise(8 * MB));
  const ended = await midway(["gateway:raced.bin", "."], () => fs.writeFileSync(`${here}/raced.bin`, "mine"));
  expect([ended.code, ended.stderr]).toEqual([1, expect.stringContaining("Another program changed")]);
  expectBytes(`${here}/raced.bin`, "mine");
});
