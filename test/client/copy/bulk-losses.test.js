// What a folder's copy must not lose, and what it must not let through.
import { once } from "node:events";
import fs from "node:fs";
import { expect, test } from "vitest";
import { Device, folder, until } from "../../rig/index.js";
import { treeOf } from "../../undo/tree.js";
import { copyRig, draftsIn, MB, noise, sha256 } from "./rig.js";

const device = await Device.serving();
let made = 0;

async function laptopWith(files, ...flags) {
  const [name, work] = [`loss${++made}`, folder(files)];
  const laptop = await device.paired(name, "--role", "coder", "--write", work, "--mode", "auto", ...flags);
  const calls = async (tool) =>
    (await device.journal()).filter((each) => each.kind === "call" && each.caller === name && each.tool === tool);
  return Object.assign(laptop, { work, name, calls });
}

const namesIn = (dir) => Object.keys(treeOf(dir));
const odd = (dir) => Buffer.concat([Buffer.from(`${dir}/odd`), Buffer.of(0xff)]);
const filesOf = (count, bytes) =>
  Object.fromEntries(Array.from({ length: count }, (_, n) => [`d${n % 70}/f${n}`, noise(bytes)]));

/** Each way gives a source and a target with these files, and a copy between them. */
const WAYS = {
  async up(from, to) {
    const [source, laptop] = [folder(from), await laptopWith(to)];
    return { source, target: laptop.work, cp: (...flags) => laptop.run(["cp", ...flags, `${source}/.`, "gateway:"]) };
  },
  async down(from, to) {
    const [laptop, target] = [await laptopWith(from), folder(to)];
    return { source: laptop.work, target, cp: (...flags) => laptop.run(["cp", ...flags, "gateway:.", target]) };
  },
  async across(from, to) {
    const [source, target] = [folder(from), folder(to)];
    const laptop = await laptopWith({}, "--write", source, "--write", target);
    const cp = (...flags) => laptop.run(["cp", ...flags, `gateway:${source}/.`, `gateway:${target}`]);
    return { source, target, cp, laptop };
  },
};

for (const [way, copyOf] of Object.entries(WAYS)) {
  test(`${way}: --delete turns a file into a folder and back, and spares what is excluded`, async () => {
    const from = { "was-file/a": "a", "was-folder": "f", same: "s" };
    const to = { "was-file": "old", "was-folder/in/b": "b", same: "s", "old/kept.log": "k", "old/gone": "" };
    const { target, cp } = await copyOf(from, to);
    expect((await cp()).code).toBe(1);
    expect(treeOf(target)).toEqual(treeOf(folder(to)));
    expect(await cp("--delete", "--exclude", "*.log")).toMatchObject({ code: 0, stderr: "" });
    expect(treeOf(target)).toEqual(treeOf(folder({ ...from, "old/kept.log": "k" })));
    expect((await cp("--delete", "--exclude", "*.log")).stdout).not.toContain("Deleted");
  });

  test(`${way}: --delete keeps a file under another spelling, and goes on past a name that is not UTF-8`, async () => {
    const { target, cp } = await copyOf({ README: "r", "caf\u00e9": "c" }, { README: "r", Readme: "other", gone: "" });
    // Two names of one file, as a file system that ignores case has them.
    fs.linkSync(`${target}/README`, `${target}/readme`);
    fs.writeFileSync(odd(target), "");
    expect(await cp("--delete")).toMatchObject({ code: 1, stderr: expect.stringContaining("not UTF-8") });
    expect(fs.readdirSync(target).sort()).toEqual(["README", "caf\u00e9", "odd\ufffd", "readme"]);
  });

  test(`${way}: --delete spares the target where the source could not be read whole`, async () => {
    const { source, target, cp } = await copyOf({ a: "a" }, { ".env": "KEY=1", b: "b" });
    if (way === "up") fs.symlinkSync("nowhere", `${source}/b`);
    else fs.writeFileSync(`${source}/.env`, "KEY=2");
    expect(await cp("--delete")).toMatchObject({ code: 1, stderr: expect.stringContaining("Nothing is deleted") });
    expect(namesIn(target)).toEqual([".env", "a", "b"]);
  });

  test(`${way}: --delete removes nothing through a link in the target`, async () => {
    const { target, cp } = await copyOf({ "link/a": "a", "real/b": "b" }, { "real/b": "b", "real/x.log": "x" });
    fs.symlinkSync("real", `${target}/link`);
    const inode = fs.statSync(`${target}/real/b`).ino;
    await cp("--delete", "--exclude", "/real/x.log");
    expect([treeOf(target)["real/x.log"], fs.statSync(`${target}/real/b`).ino]).toEqual(["644 x", inode]);
  });

  test(`${way}: files in many folders, with long names and private modes, arrive as they are`, async () => {
    const long = { [`${"x".repeat(250)}1`]: "1", [`${"x".repeat(250)}2`]: "2", "constructor/__proto__/a": "" };
    const { source, target, cp } = await copyOf(
      { ...filesOf(150, 10), ...long, mid: noise(MB), big: noise(2 * MB) },
      {},
    );
    for (const [name, mode] of Object.entries({ d1: 0o700, "d2/f2": 0o600, "d3/f3": 0o755 }))
      fs.chmodSync(`${source}/${name}`, mode);
    fs.mkdirSync(`${source}/d1/empty`);
    expect(await cp()).toMatchObject({ code: 0, stderr: "" });
    expect(treeOf(target)).toEqual(treeOf(source));
  });
}

test("a folder goes between peers in a few calls, only what changed goes again, and -p keeps times", async () => {
  const { source, target, cp, laptop } = await WAYS.across(filesOf(100, 100), {});
  fs.utimesSync(`${source}/d1/f1`, 1000, 1000);
  await cp("-p");
  fs.writeFileSync(`${source}/d2/f2`, "new");
  expect((await cp("-p")).stdout).toContain("99 had not changed");
  expect([treeOf(target), fs.statSync(`${target}/d1/f1`).mtimeMs]).toEqual([treeOf(source), 1_000_000]);
  expect([(await laptop.calls("file_put_many")).length, await laptop.calls("file_put")]).toEqual([2, []]);
  const intoParent = await laptop.run(["cp", "--delete", `gateway:${source}/d1/.`, `gateway:${source}`]);
  expect([intoParent.code, namesIn(source)]).toEqual([2, namesIn(target)]);
});

test("an upload refuses two names that the device's file system takes for one", async () => {
  const { target, cp } = await WAYS.up({ README: "upper", readme: "lower" }, { README: "upper" });
  fs.linkSync(`${target}/README`, `${target}/readme`);
  expect(await cp()).toMatchObject({ code: 1, stderr: expect.stringContaining("takes this name for another") });
  expect(treeOf(target).readme).toBe("644 upper");
});

test("undo knows a copy's new files without keeping them, also after later calls have changed them", async () => {
  const laptop = await laptopWith();
  const call = (tool, args) => laptop.ok("call", "gateway", tool, JSON.stringify(args));
  const isKept = (text) => fs.existsSync(`${device.home}/state/undo/content/${sha256(text)}`);
  await call("shell_exec", { command: "touch first" });
  await laptop.ok(
    "cp",
    `${folder({ a: "copied a\n", b: "copied b\n", "in/c": "copied c\n", d: "copied d\n" })}/.`,
    "gateway:",
  );
  expect(isKept("copied a\n")).toBe(false);
  const [[{ id }], copied] = [await laptop.calls("file_put_many"), treeOf(laptop.work)];
  await call("file_write", { path: "a", content: "written" });
  await call("shell_exec", { command: "rm b in/c" });
  expect(await device.ok("changes", id)).toContain("+copied d");
  for (const tool of ["shell_exec", "file_write"]) await device.ok("undo", (await laptop.calls(tool)).at(-1).id);
  expect(treeOf(laptop.work)).toEqual(copied);

  fs.writeFileSync(`${laptop.work}/d`, "the user's");
  const { stdout } = await device.run(["undo", id]);
  expect(namesIn(laptop.work)).toEqual(["d", "first"]);
  await device.ok("undo", /postern undo (\w+)/.exec(stdout)[1]);
  expect(treeOf(laptop.work)).toEqual({ ...copied, d: "644 the user's" });
});

test("what a running command destroys of a copy can be put back", async () => {
  const laptop = await laptopWith();
  const command = "touch started; until test -e go; do sleep 0.02; done; rm a";
  const running = laptop.ok("call", "gateway", "shell_exec", JSON.stringify({ command }));
  await until(() => fs.existsSync(`${laptop.work}/started`));
  await laptop.ok("cp", `${folder({ a: "during a command" })}/.`, "gateway:");
  fs.writeFileSync(`${laptop.work}/go`, "");
  await running;
  await device.ok("undo", (await laptop.calls("shell_exec"))[0].id);
  expect(treeOf(laptop.work).a).toBe("644 during a command");
});

test("a batch's later part lands only where, and over what, the batch was allowed", async () => {
  const [work, outside] = [folder({ "swapped/x": "", "inner/x": "", "other/x": "" }), folder()];
  const caller = await device.caller("--role", "coder", "--write", work, "--mode", "auto");
  const empty = { size: 0, sha256: sha256("") };
  const names = ["swapped/a", "inner/a", "appeared", "link", ".postern-aaaaaaaaaaaa.a.draft", "fine", "late"];
  const files = [...names.map((name) => ({ name, ...empty })), { name: "inner/big", ...empty, size: 2 * MB }];
  const { text } = await caller.call("file_put_many", {
    path: work,
    files,
    folders: [],
    remove: [],
    modes: {},
    count: 0,
  });
  const part = (first, count = 1) => caller.call("file_put_many_part", { batch: JSON.parse(text).batch, first, count });
  for (const [name, to] of Object.entries({ swapped: outside, inner: "other" })) {
    fs.rmSync(`${work}/${name}`, { recursive: true });
    fs.symlinkSync(to, `${work}/${name}`);
  }
  fs.symlinkSync("other/target", `${work}/link`);
  fs.writeFileSync(`${work}/appeared`, "the user's");
  expect((await part(0)).verdict.code).toBe("path_outside");
  const answer = (await part(1, 5)).text;
  expect(
    JSON.parse(answer)
      .faults.map(({ name }) => name)
      .sort(),
  ).toEqual(names.slice(1, 5).sort());
  expect((await part(1, 5)).text).toBe(answer);
  expect((await part(7)).text).toContain("changed it during the copy");
  await device.ok("grant", caller.name, "--role", "coder", "--write", work, "--mode", "ask");
  expect(JSON.parse((await part(6)).text).batch).toBeUndefined();
  expect([fs.readdirSync(outside), fs.readdirSync(`${work}/other`), draftsIn(work)]).toEqual([[], ["x"], []]);
  expect([treeOf(work).appeared, treeOf(work).fine, treeOf(work).late]).toEqual(["644 the user's", "644 ", undefined]);
});

test("an approved folder outlasts a lost connection with no second approval", async () => {
  const rig = await copyRig({ flags: ["--mode", "ask"] });
  const source = folder(filesOf(80, 100_000));
  await rig.fails(1, `${source}/.`, "gateway:");
  await rig.device.ok("approve", (await rig.device.json("approvals"))[0].id);
  const { code, stderr } = await rig.midway([`${source}/.`, "gateway:"], async () => rig.cable.cut());
  expect([code, stderr]).toEqual([0, expect.stringContaining("is lost")]);
  expect(treeOf(rig.work)).toEqual(treeOf(source));
});

test("a device that is killed before it renames a folder's drafts removes them, and the copy goes on", async () => {
  const kill = `import fs from "node:fs";
    const rename = fs.renameSync;
    fs.renameSync = (from, to) => (to.endsWith("/f30") ? process.kill(process.pid, "SIGKILL") : rename(from, to));`;
  const rig = await copyRig({ options: { ownProcess: true } });
  await rig.device.stop();
  await rig.device.serve({ NODE_OPTIONS: `--import=data:text/javascript,${encodeURIComponent(kill)}` });
  const source = folder(filesOf(60, 100));
  await Promise.all([once(rig.device.process, "exit"), rig.fails(3, "--wait", "0s", `${source}/.`, "gateway:")]);
  expect(draftsIn(rig.work).length).toBeGreaterThan(1);
  await rig.device.serve();
  expect(draftsIn(rig.work)).toEqual([]);
  expect(await rig.copies(`${source}/.`, "gateway:")).toMatch(/\d+ had not changed/);
  expect(treeOf(rig.work)).toEqual(treeOf(source));
});

test.each([3, 100])("%i new files are on disk before their names, and those before the answer", async (count) => {
  const laptop = await laptopWith(Object.fromEntries(Array.from({ length: count }, (_, n) => [`f${n}`, "x"])));
  const trace = `import fs from "node:fs"; import child from "node:child_process"; import { syncBuiltinESMExports } from "node:module";
    const say = (owner, name, word) => { const real = owner[name]; owner[name] = function (...args) { fs.writeSync(1, word); return real.apply(this, args); }; };
    const file = await fs.promises.open("/");
    say(Object.getPrototypeOf(file), "sync", "S"); say(child, "spawn", "S");
    const rename = fs.renameSync;
    fs.renameSync = (from, to) => { if (from.endsWith(".draft")) fs.writeSync(1, "R"); rename(from, to); };
    await file.close(); syncBuiltinESMExports();`;
  const env = { NODE_OPTIONS: `--import=data:text/javascript,${encodeURIComponent(trace)}` };
  const { stdout } = await laptop.run(["cp", "gateway:.", folder()], { env });
  expect(stdout).toMatch(new RegExp(`^S{${count < 10 ? `${count},` : 1}}R{${count}}SCopied`));
});

test("a full disk leaves whole files and no drafts", async () => {
  const [small, laptop] = [folder(), await laptopWith(filesOf(40, 100_000))];
  const disk = ["bwrap", "--dev-bind", "/", "/", "--die-with-parent", "--size", String(MB), "--tmpfs", small];
  const wrapper = [
    ...disk,
    "sh",
    "-c",
    `"$@"; echo $?; find ${small} -type f ! -size 100000c -o -name '*.draft'`,
    "sh",
  ];
  const { stdout, stderr } = await laptop.run(["cp", "-q", "gateway:.", small], { wrapper });
  expect([stdout, stderr]).toEqual(["1\n", expect.stringContaining("the disk is full")]);
});
