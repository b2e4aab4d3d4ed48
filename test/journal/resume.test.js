import fs from "node:fs";
import { expect, test } from "vitest";
import { Device, folder, until } from "../rig/index.js";
import { change, copyOf, dirOf, eventsOf, filesOf, headOf, readRecords, verify } from "./files.js";

const device = await Device.create();
await change(device);
const earlyHead = fs.readFileSync(headOf(device));
await change(device);
const whole = fs.readFileSync(filesOf(device)[0], "utf8");
const count = readRecords(filesOf(device)[0]).length;

async function reopened(text) {
  const copy = copyOf(device);
  fs.writeFileSync(filesOf(copy)[0], text);
  await change(copy);
  return copy;
}

test.each([
  ["half a line", '{"v":1,"seq":9,"ti'],
  ["NUL bytes", "\0".repeat(200_000)],
  ["NUL bytes before later lines", `${"\0".repeat(4096)}"}\n{"v":1}\n`],
])("an end torn into %s is repaired and noted", async (_, tail) => {
  const copy = await reopened(whole + tail);
  const note = `Record ${count + 1} notes that a torn end of ${tail.length} bytes was repaired.`;
  expect(await verify(copy)).toMatchObject({ code: 0, notes: [note] });
});

test("a last record that lacks only its line break is kept", async () => {
  expect(await verify(await reopened(whole.trimEnd()))).toMatchObject({ code: 0, notes: [] });
});

test("a damaged last record locks nobody out, and is still named", async () => {
  const signed = await reopened(`${whole.slice(0, -30)}\n`);
  expect((await verify(signed)).faults).toMatchObject([{ seq: count }]);
  const unsigned = await reopened(`${whole}not a record\n`);
  expect((await verify(unsigned)).faults).toMatchObject([{ seq: count + 1 }]);
  expect(fs.readFileSync(`${filesOf(unsigned)[0]}.damaged`, "utf8")).toBe("not a record\n");
});

test("a file that cannot be read locks nobody out", async () => {
  const copy = copyOf(device);
  const [file] = filesOf(copy);
  fs.rmSync(file);
  fs.symlinkSync(file, file);
  await change(copy);
  fs.rmSync(file);
  fs.writeFileSync(file, whole);
  expect(await eventsOf(copy)).toEqual(["signed end missing"]);
  expect((await verify(copy)).code).toBe(0);
});

test("a head that a crash left a checkpoint behind is no fault", async () => {
  const copy = copyOf(device);
  fs.writeFileSync(headOf(copy), earlyHead);
  await change(copy);
  expect(await verify(copy)).toMatchObject({ code: 0, notes: [] });
});

test("a killed service loses no verdict, and the next start signs what it left", { tags: "slow" }, async () => {
  const killed = await Device.spawned();
  const { verdict } = await (await killed.caller("--role", "reader", "--read", folder())).call("whoami");
  await killed.stop("SIGKILL");
  expect((await verify(killed)).code).toBe(0);
  await change(killed);
  const report = await verify(killed);
  expect(report).toMatchObject({ code: 0, signed: report.newest, signatures: 1 });
  expect(await killed.journal()).toContainEqual(expect.objectContaining({ id: verdict.id }));
});

test("a folder removed under the service is made again, and the loss shows", async () => {
  const running = await Device.serving();
  const caller = await running.caller("--role", "reader", "--read", folder());
  fs.rmSync(dirOf(running), { recursive: true });
  const { verdict } = await caller.call("whoami");
  expect(await running.journal()).toContainEqual(expect.objectContaining({ id: verdict.id }));
  expect(await eventsOf(running)).toContain("file disturbed");
  // Nothing asks for this checkpoint: it comes by itself.
  await running.clock.advance(5000);
  await until(() => JSON.parse(fs.readFileSync(headOf(running))).seq > 3);
  expect((await verify(running)).faults).toMatchObject([
    { message: expect.stringMatching(/^Records 1 to \d+ were removed, and not/) },
  ]);
});
