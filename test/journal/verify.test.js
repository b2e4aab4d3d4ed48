import fs from "node:fs";
import { expect, test } from "vitest";
import { Device, folder, keyPair } from "../rig/index.js";
import { asLines, change, copyOf, dirOf, filesOf, headOf, readRecords, rechained, verify } from "./files.js";

const device = await Device.serving();
const caller = await device.caller("--role", "reader", "--read", folder({ a: "a", b: "b", c: "c" }));
for (const path of ["a", "b", "c"]) await caller.ok("file_read", { path });
const earlyHead = await device.ok("journal", "head");
await caller.ok("whoami");
await device.stop();
const records = readRecords(filesOf(device)[0]);
const at = records.findIndex(({ effects }) => effects?.[0]?.path.endsWith("/b"));
const kept = folder({ key: JSON.stringify(device.jwk), early: earlyHead, last: await device.ok("journal", "head") });

function holding(edited) {
  const copy = copyOf(device);
  fs.writeFileSync(filesOf(copy)[0], asLines(edited));
  return copy;
}

const elsewhere = (copy, ...flags) =>
  verify(Object.assign(new Device(), { home: folder() }), "--key", `${kept}/key`, "--dir", dirOf(copy), ...flags);

const EDITS = {
  changed: records.with(at, { ...records[at], tool: "file_list" }),
  removed: records.toSpliced(at, 1),
  reordered: records.toSpliced(at, 2, records[at + 1], records[at]),
};

test("a copy verifies on a machine with no home, callers' signatures included", async () => {
  expect(await elsewhere(device, "--head", `${kept}/early`)).toMatchObject({ code: 0, signatures: 4, notes: [] });
  expect((await elsewhere(device)).notes).toEqual([expect.stringContaining("--head")]);
});

test.each(Object.keys(EDITS))("names the first record that was %s, also under recomputed hashes", async (how) => {
  const message = `Record ${at + 1} was ${how}.`;
  expect(await verify(holding(EDITS[how]))).toMatchObject({ code: 1, faults: [{ message }] });
  expect(await elsewhere(holding(rechained(EDITS[how])))).toMatchObject({ code: 1, first: message });
});

test("a copy that gained Windows line ends and blank lines still verifies", async () => {
  const copy = copyOf(device);
  fs.writeFileSync(filesOf(copy)[0], `\uFEFF${asLines(records).trimEnd().replaceAll("\n", "\r\n\r\n")}`);
  expect(await elsewhere(copy, "--head", `${kept}/last`)).toMatchObject({ code: 0, notes: [] });
});

test("names a record that was inserted", async () => {
  const forged = rechained(records.toSpliced(at, 0, { ...records[at], id: "forged" }));
  expect((await verify(holding(forged))).first).toBe(`Record ${at + 1} was inserted.`);
});

test("forging or dropping the checkpoints does not hide a change", async () => {
  const first = records.findIndex(({ kind }) => kind === "checkpoint");
  const forged = EDITS.changed.map((record) => (record.marks ? { ...record, marks: "" } : record));
  const bare = EDITS.changed.filter(({ kind }) => kind !== "checkpoint");
  expect((await elsewhere(holding(rechained(forged)))).first).toMatch(/signature of their checkpoint/);
  expect((await elsewhere(holding(rechained(records.toSpliced(first, 1))))).first).toMatch(/checkpoint is gone/);
  expect((await elsewhere(holding(rechained(bare)))).first).toMatch(/never signed/);
  expect((await verify(holding(rechained(bare)))).code).toBe(1);
});

test("another key's journal, and a forged head, are refused", async () => {
  const other = folder({ key: JSON.stringify(keyPair().jwk), head: earlyHead.replace(/"seq":\d+/, '"seq":1') });
  expect((await verify(device, "--key", `${other}/key`)).first).toContain(`another key, ${device.jwk.kid}`);
  expect((await elsewhere(device, "--head", `${other}/head`)).first).toMatch(/not signed by this device/);
});

test("a caller's signature that does not hold is named, even where no checkpoint covers it yet", async () => {
  const { proof } = records[at];
  for (const lie of [{ proof: { ...proof, base: proof.base.replace("/mcp", "/a2a") } }, { keys: keyPair().jwk.kid }]) {
    const copy = holding(rechained([...records, { ...records[at], ...lie }]));
    expect((await verify(copy)).first).toBe(
      `Record ${records.length + 1} has a caller's signature that does not hold.`,
    );
  }
});

test("a cut-off end stays a fault after a restart, until the records are back", async () => {
  const copy = holding(records.slice(0, at));
  expect((await verify(copy)).first).toContain(`Records ${at + 1} to ${records.length} were cut off`);
  await (await copy.serve()).stop();
  expect((await verify(copy)).first).toBe(`Records ${at + 1} to ${records.length} were removed.`);
  fs.writeFileSync(filesOf(copy)[0], asLines(records));
  expect((await verify(copy)).code).toBe(0);
});

test("removing the head as well stays a fault after a restart", async () => {
  const copy = holding(records.slice(0, JSON.parse(earlyHead).seq));
  fs.rmSync(headOf(copy));
  expect((await verify(copy)).first).toMatch(/head .* is missing/);
  await change(copy);
  expect((await verify(copy)).first).toMatch(/notes a missing head/);
});

test("a home put back to an earlier state shows against a head that was kept elsewhere", async () => {
  const copy = holding(records.slice(0, JSON.parse(earlyHead).seq));
  fs.writeFileSync(headOf(copy), earlyHead);
  expect((await verify(copy)).code).toBe(0);
  expect((await verify(copy, "--head", `${kept}/last`)).first).toMatch(/cut off/);
  for (let count = 0; count < 4; count++) await change(copy);
  expect((await verify(copy, "--head", `${kept}/last`)).first).toMatch(/signed head does not match/);
});
