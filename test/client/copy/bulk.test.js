import { randomBytes } from "node:crypto";
import fs from "node:fs";
import { expect, test } from "vitest";
import { Device, folder } from "../../rig/index.js";
import { git, repository } from "../../sandbox/commands.js";
import { treeOf } from "../../undo/tree.js";

const device = await Device.serving();
let made = 0;

async function laptopWith(files, ...flags) {
  const [name, work] = [`bulk${++made}`, folder(files)];
  const laptop = await device.paired(name, "--role", "coder", "--write", work, ...flags);
  const calls = async () => (await device.journal()).filter(({ kind, caller }) => kind === "call" && caller === name);
  return Object.assign(laptop, { work, calls, name });
}

const many = (count) =>
  Object.fromEntries(Array.from({ length: count }, (_, n) => [`d${n % 7}/e${n % 3}/f${n}`, `${n}`.repeat(n)]));

test("a folder goes in a few calls each way, only what changed goes again, and one undo takes it back", async () => {
  const source = folder({ ...many(120), big: randomBytes(1_200_000) });
  fs.mkdirSync(`${source}/empty`);
  const laptop = await laptopWith();
  await laptop.ok("cp", `${source}/.`, "gateway:");
  expect(treeOf(laptop.work)).toEqual(treeOf(source));
  const back = folder();
  await laptop.ok("cp", "gateway:.", back);
  expect(treeOf(back)).toEqual(treeOf(source));
  expect((await laptop.calls()).length).toBeLessThan(35);

  const before = treeOf(laptop.work);
  const inodes = (root) => ["d1/e1/f1", "big"].map((name) => fs.statSync(`${root}/${name}`).ino);
  const untouched = [inodes(laptop.work), inodes(back)];
  for (const name of ["d2/e2/f2", "d3/new"]) fs.writeFileSync(`${source}/${name}`, "xx");
  expect(await laptop.ok("cp", `${source}/.`, "gateway:")).toContain("120 had not changed");
  await laptop.ok("cp", "gateway:.", back);
  expect([treeOf(back), inodes(laptop.work), inodes(back)]).toEqual([treeOf(source), ...untouched]);
  await device.ok("undo", (await laptop.calls()).findLast(({ tool }) => tool === "file_put_many").id);
  expect(treeOf(laptop.work)).toEqual(before);
});

test("one approval covers a folder with its large files, shows its list, and is for that content alone", async () => {
  const source = folder({ a: "a", "in/b": "b", big: randomBytes(1_200_000) });
  const laptop = await laptopWith({ a: "old" }, "--mode", "ask");
  const copy = () => laptop.run(["cp", `${source}/.`, "gateway:"]);
  const approve = async () => {
    expect((await copy()).code).toBe(1);
    const waiting = await device.json("approvals");
    expect(waiting).toHaveLength(1);
    expect(await device.ok("approvals", "show", waiting[0].id)).toMatch(/replace +a .*create +in\/b .*create +big/s);
    await device.ok("approve", waiting[0].id);
  };
  await approve();
  fs.writeFileSync(`${source}/a`, "z");
  await approve();
  expect(treeOf(laptop.work)).toEqual({ a: "644 old" });
  expect((await copy()).code).toBe(0);
  expect(treeOf(laptop.work)).toEqual(treeOf(source));
});

test("a batch takes no protected file, no other bytes, and no path outside the grant", async () => {
  const work = folder();
  const caller = await device.caller("--role", "coder", "--write", work, "--mode", "auto");
  const open = (name, more) =>
    caller.call("file_put_many", {
      path: work,
      files: [{ name, size: 0, sha256: "0".repeat(64) }],
      folders: [],
      remove: [],
      modes: {},
      count: 1,
      ...more,
    });
  for (const name of [".mcp.json", "../out", ".env"]) expect((await open(name)).verdict.decision, name).toBe("deny");
  const outside = folder({ kept: "" });
  fs.symlinkSync(outside, `${work}/link`);
  for (const more of [{ path: `${work}/../${outside.split("/").at(-1)}`, remove: ["kept"] }, { remove: ["link/kept"] }])
    await open("a", { files: [], ...more });
  expect((await open("a")).text).toContain("digest_wrong");
  expect([fs.readdirSync(work), fs.readdirSync(outside)]).toEqual([["link"], ["kept"]]);
});

test("--exclude and --delete work as in rsync, both ways, and deleting on the device asks", async () => {
  const source = folder({ a: "a", "x.log": "", "in/y.log": "", "in/top": "t", top: "", "tmp/t": "", "in/tmp": "file" });
  const stale = { "old/gone": "", "old/kept.log": "k", gone: "", a: "old" };
  const flags = ["--exclude", "*.log", "--exclude", "/top", "--exclude", "tmp/", "--delete"];
  const wanted = ["a", "in", "in/tmp", "in/top", "old", "old/kept.log"];
  const laptop = await laptopWith({ ...stale, ".env": "KEY=1" });
  const up = () => laptop.run(["cp", ...flags, `${source}/.`, "gateway:"]);
  expect((await up()).stderr).toContain("--delete --exclude");
  const waiting = (await device.json("approvals")).find(({ risk }) => risk === "R2");
  await device.ok("approve", waiting.id);
  expect((await up()).stdout).toContain("Deleted");
  expect(Object.keys(treeOf(laptop.work))).toEqual([".env", ...wanted]);

  const [reader, local] = [
    await laptopWith({ a: "a", "x.log": "", "in/top": "t", top: "", "tmp/t": "", "in/tmp": "" }),
    folder(stale),
  ];
  await reader.ok("cp", ...flags, "gateway:.", local);
  expect(Object.keys(treeOf(local))).toEqual(wanted);
});

test("-p keeps times and modes both ways", async () => {
  const source = folder({ small: "s", big: randomBytes(1_200_000) });
  const stats = (root) =>
    ["small", "big"].map((name) => fs.statSync(`${root}/${name}`)).map(({ mode, mtimeMs }) => [mode & 0o777, mtimeMs]);
  for (const name of ["small", "big"]) {
    fs.chmodSync(`${source}/${name}`, 0o600);
    fs.utimesSync(`${source}/${name}`, 1000, 1000);
  }
  const [laptop, back] = [await laptopWith({ small: "s" }), folder({ small: "s" })];
  await laptop.ok("cp", "-p", `${source}/.`, "gateway:");
  await laptop.ok("cp", "-p", "gateway:.", back);
  expect([stats(laptop.work), stats(back)]).toEqual([stats(source), stats(source)]);
});

test("a git repository asks only about its config", async () => {
  const source = repository({ a: "a" });
  const laptop = await laptopWith();
  const copy = () => laptop.run(["cp", `${source}/.`, "gateway:repo"]);
  await copy();
  const waiting = (await device.json("approvals")).filter(({ caller }) => JSON.stringify(caller).includes(laptop.name));
  expect(waiting.flatMap(({ subjects }) => subjects)).toEqual([`${laptop.work}/repo/.git/config`]);
  await device.ok("approve", waiting[0].id);
  expect(await copy()).toMatchObject({ code: 0, stderr: "" });
  expect(git(`${laptop.work}/repo`, "log", "--format=%s")).toBe("first\n");
});
