// @module-tag slow
import fs from "node:fs";
import { expect, test } from "vitest";
import { queryJournal, recordsOfCall } from "../../src/journal/read.ts";
import { Device, folder, until } from "../rig/index.js";
import { change, copyOf, dirOf, filesOf, verify } from "./files.js";

const device = await Device.serving({ journal: { maxMiB: 1 } });
const work = folder();
const caller = await device.caller("--role", "reader", "--read", work);
const follower = device.spawn(["journal", "--follow", "--json"]);
let followed = "";
follower.stdout.on("data", (chunk) => {
  followed += chunk;
});
await until(() => followed);
const ids = [];
const bigCall = async () =>
  ids.push((await caller.call("file_read", { path: `${"long".repeat(60)}/`.repeat(14) })).verdict.id);
let skips = 0;
/** The cap removes nothing of the last day. */
const daysPass = () => device.ok("clock", "set", new Date(Date.now() + ++skips * 2 * 86_400_000).toISOString());

test("verify raises no false alarm while the service writes, rotates and removes files", async () => {
  let verifying = true;
  const writing = (async () => {
    while (verifying || ids.length < 800) {
      for (let count = 0; count < 100; count++) await Promise.all([bigCall(), bigCall()]);
      await daysPass();
    }
  })();
  try {
    for (let count = 0; count < 3; count++) expect((await verify(device)).faults).toEqual([]);
  } finally {
    verifying = false;
    await writing;
  }
});

test("--follow goes on across files", async () => {
  await until(() => followed.includes(ids.at(-1)));
  const numbers = followed
    .split("\n")
    .slice(0, -1)
    .map((line) => JSON.parse(line).seq);
  expect(numbers).toEqual([...new Set(numbers)].sort((a, b) => a - b));
});

test("the cap holds, and what it leaves verifies with the callers' signatures", async () => {
  await device.stop();
  expect(filesOf(device).reduce((sum, file) => sum + fs.statSync(file).size, 0)).toBeLessThan(2 ** 20);
  const report = await verify(device);
  expect(report).toMatchObject({ code: 0, notes: [] });
  expect(report.oldest).toBeGreaterThan(1);
  expect(report.signatures).toBe((await device.journal("--tool", "file_read")).length);
});

test.each([0, 1])("removing file %i by hand is told apart from the cap's doing", async (index) => {
  const copy = copyOf(device);
  const file = filesOf(copy)[index];
  fs.rmSync(file);
  await change(copy);
  const seq = Number(/(\d+)\.jsonl$/.exec(file)[1]);
  expect((await verify(copy)).faults).toMatchObject([{ seq, message: expect.stringContaining("removed") }]);
});

test("pages, newest first, add up to the whole journal", async () => {
  const paged = [];
  for (let page = {}; paged.length === 0 || page.cursor; ) {
    page = await queryJournal(dirOf(device), { limit: 7, cursor: page.cursor, decision: "allow", caller: caller.name });
    paged.push(...page.records);
  }
  expect(paged.reverse()).toEqual(await device.journal("--tool", "file_read"));
  expect(await recordsOfCall(dirOf(device), paged[0].id)).toMatchObject([paged[0], { kind: "outcome" }]);
  expect(await recordsOfCall(dirOf(device), "unknown")).toEqual([]);
});
