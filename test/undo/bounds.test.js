// @module-tag slow
import { execFileSync } from "node:child_process";
import { randomBytes } from "node:crypto";
import fs from "node:fs";
import { expect, test } from "vitest";
import { Device, folder, until } from "../rig/index.js";
import { coderOn, repository, waitFor } from "../sandbox/commands.js";
import { idOf, treeOf } from "./tree.js";

const MIB = 2 ** 20;
const storeBytes = (device) => Number(String(execFileSync("du", ["-sB1", `${device.home}/state/undo`])).split("\t")[0]);
const kept = (device) => fs.readdirSync(`${device.home}/state/undo/content`).length;

test("content is stored once, and dependency and build folders are left out", async () => {
  const device = await Device.serving();
  const built = { "node_modules/a/i.js": "1", "dist/out.js": "2", "env/.venv/pyvenv.cfg": "3" };
  const work = repository(
    { ".gitignore": "dist\n", "build/tool.sh": "tracked" },
    { ...built, one: "same", two: "same" },
  );
  const coder = await coderOn(device, work);
  await coder.out("cp one three");
  const contents = Object.values(treeOf(`${device.home}/state/undo/content`));
  expect(contents.filter((content) => /^600 (same|tracked|\d)$/.test(content)).sort()).toEqual([
    "600 same",
    "600 tracked",
  ]);

  const moved = await coder.sh("mv env renamed");
  await device.ok("undo", idOf(moved));
  expect(Object.keys(treeOf(`${work}/env`))).toEqual([".venv", ".venv/pyvenv.cfg"]);
  expect(await device.ok("undo", idOf(await coder.sh("rm -rf dist")))).toContain("a build folder");
});

test("a file that is too large is never silently uncovered, and the remedy covers it", async () => {
  const device = await Device.serving({ undo: { maxMiB: 8 } });
  const coder = await coderOn(device, { "data/big.db": randomBytes(2 * MIB), small: "s" });
  const granted = await device.run(["grant", coder.name, "--edit", "--write", coder.work]);
  expect(granted.stderr).toMatch(/Undo does not cover \S+big\.db/);
  const { stdout } = await device.run(["doctor"]);
  expect(stdout).toMatch(/Undo does not cover \S+big\.db/);

  for (const line of [
    "rm data/big.db",
    ": > data/big.db",
    "cp small data/big.db",
    "cd data; sed -i d big.db",
    "dd of=data/big.db",
  ])
    expect((await coder.sh(line)).text, line).toMatch(/^Held for approval.*undo cannot keep/);
  expect((await coder.call("file_write", { path: "data/big.db", content: "" })).verdict.decision).toBe("ask");
  await coder.out("cp small data/ && wc -c data/big.db");

  const python = (code) => coder.sh(`python3 -c 'import os; ${code}'`);
  await device.ok("undo", idOf(await python('os.rename("data", "moved")')));
  const lost = await python('open("data/big.db", "a").write("x")');
  expect(lost.text).toContain("Undo had no copy of data/big.db");
  expect(await device.run(["undo", idOf(lost)])).toMatchObject({
    code: 1,
    stdout: expect.stringContaining("was not kept"),
  });

  device.configure({ undo: { maxMiB: Number(/"maxMiB": (\d+)/.exec(stdout)[1]) } });
  expect((await device.run(["doctor"])).stdout).toContain("Undo covers every");
  await device.ok("undo", idOf(await coder.sh("rm data/big.db")));
  expect(fs.statSync(`${coder.work}/data/big.db`).size).toBe(2 * MIB + 1);
});

test("a flood stays under the cap, and flushes neither another caller's changes nor its own small ones", async () => {
  const device = await Device.serving({ undo: { maxMiB: 16 } });
  const [victim, flooder] = [await coderOn(device, { a: "a", b: "b" }), await coderOn(device, { own: "own" })];
  const ids = [idOf(await victim.sh("rm a")), idOf(await flooder.sh("rm own"))];
  for (let round = 0; round < 14; round++) {
    await flooder.out(`head -c 1500K /dev/urandom | dd status=none of=$(echo junk${round % 7})`);
    expect(storeBytes(device)).toBeLessThanOrEqual(16 * MIB);
  }
  fs.writeFileSync(`${victim.work}/late`, randomBytes(MIB));
  ids.push(idOf(await victim.sh("rm b late")));
  for (const id of ids) await device.ok("undo", id);
  expect([...fs.readdirSync(victim.work), fs.readFileSync(`${flooder.work}/own`, "utf8")]).toEqual([
    "a",
    "b",
    "late",
    "own",
  ]);
});

test("changes expire with their content, but not because the clock was set", async () => {
  const device = await Device.serving({ undo: { keep: "1h" } });
  const coder = await coderOn(device, { a: "a" });
  await coder.out("rm a");
  device.clock.set(new Date(Date.now() + 30 * 86_400_000));
  expect(await device.json("changes")).toHaveLength(1);
  await device.clock.advance(3_700_000);
  await until(async () => (await device.json("changes")).length === 0);
  expect(kept(device)).toBe(0);
});

test("a kill during a command loses nothing, also with a torn log, and undo works with no service", async () => {
  const device = await Device.spawned();
  const work = folder({ a: "a", b: "b" });
  const coder = await coderOn(device, work);
  const earlier = idOf(await coder.sh("rm b"));
  const job = await coder.job(`echo half > a; ${waitFor("never")}`);
  await until(() => fs.readFileSync(`${work}/a`, "utf8") === "half\n");
  await device.stop("SIGKILL");
  fs.appendFileSync(`${device.home}/state/undo/log.jsonl`, '{"file":"/torn');
  for (const id of [job, earlier]) await device.ok("undo", id);
  expect(treeOf(work)).toEqual({ a: "644 a", b: "644 b" });
});

test("damaged content is not restored", async () => {
  const device = await Device.serving();
  const coder = await coderOn(device, { a: "a" });
  const id = idOf(await coder.sh("rm a"));
  const content = `${device.home}/state/undo/content`;
  for (const name of fs.readdirSync(content)) fs.writeFileSync(`${content}/${name}`, "b");
  expect(await device.run(["undo", id])).toMatchObject({ code: 1, stdout: expect.stringContaining("damaged") });
  expect(treeOf(coder.work)).toEqual({});
});
