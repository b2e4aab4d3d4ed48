// How the journal shares out its size cap, and what is left of a full disk.
// @module-tag slow
import { execFileSync } from "node:child_process";
import fs from "node:fs";
import { expect, test } from "vitest";
import { atEnd, Device, expectDenied, folder, server, until } from "../rig/index.js";
import { filesOf, verify } from "./files.js";

const work = folder({ "notes.txt": "a note" });
const reader = (device) => device.caller("--role", "reader", "--read", work);

test("a flood of large denials makes a few small records and a count", async () => {
  const device = await Device.serving({ journal: { maxMiB: 4 } });
  const [quiet, noisy] = [await reader(device), await reader(device)];
  const { verdict } = await quiet.call("file_read", { path: "notes.txt" });
  let last;
  for (let count = 0; count < 80; count++)
    last = await noisy.call("file_read", { path: `/${"\x01".repeat(200)}${count}`.repeat(20) });
  expectDenied(last, "scope", "path_outside");
  expect(await device.json("why", last.verdict.id)).toMatchObject({ code: "path_outside" });
  await device.stop();
  await device.ok("why", verdict.id);
  const records = await device.journal("--caller", noisy.name, "--denied", "--tool", "file_read");
  expect(records).toHaveLength(11);
  expect(records.at(-1).counts).toEqual([{ tool: "file_read", layer: "scope", code: "path_outside", count: 70 }]);
  expect(await device.ok("journal", "-n", "1", "--denied")).toContain("denied again: 70 file_read by scope");
  for (const line of fs.readFileSync(filesOf(device)[0], "utf8").split("\n")) expect(line.length).toBeLessThan(4096);
});

test("a busy caller is slowed down before the last day's records go, also across a restart", async () => {
  const device = await Device.serving({ journal: { maxMiB: 1 } });
  const [quiet, busy] = [await reader(device), await reader(device)];
  const read = (caller) => caller.call("file_read", { path: "notes.txt" });
  await read(quiet);
  const flood = async () => {
    for (let round = 0; round < 30; round++) await Promise.all(Array.from({ length: 40 }, () => read(busy)));
  };
  await flood();
  await device.stop();
  await device.serve();
  await read(busy);
  const slowed = await read(busy);
  expectDenied(slowed, "policy", "rate_limited");
  expect(slowed.text).toMatch(/Try again in \d+ s.*journal\.maxMiB/);
  await quiet.ok("file_read", { path: "notes.txt" });
  expect(await verify(device)).toMatchObject({ code: 0, oldest: 1 });

  device.configure({ journal: { maxMiB: 8 } });
  await until(async () => !(await read(busy)).isError);
});

test("a caller that is slowed down can stop its own work, and gains no other call by that", async () => {
  const model = await server(() => {});
  const device = await Device.serving({ journal: { maxMiB: 1 }, models: { m: { url: model.url } } });
  const busy = await device.caller("--role", "coder", "--write", work, "--models", "m");
  const idIn = (text) => /"id":"([\w-]+)"/.exec(text)[1];
  const job = { id: idIn(await busy.ok("shell_exec", { command: "sleep 600", wait_s: 0 })) };
  const run = { id: idIn(await busy.ok("coding_submit", { goal: "Wait." })) };
  const read = () => busy.call("file_read", { path: "notes.txt" });
  let results = [];
  while (!results.some(({ isError }) => isError)) results = await Promise.all(Array.from({ length: 40 }, read));
  expectDenied(await read(), "policy", "rate_limited");

  expect(await busy.ok("job_cancel", job)).toContain("it was cancelled");
  expect(await busy.ok("coding_cancel", run)).toContain("cancelled");
  expectDenied(await busy.call("job_cancel", job), "policy", "rate_limited");
  expectDenied(await busy.call("coding_cancel", run), "policy", "rate_limited");
});

test.skipIf(process.getuid() !== 0)("as root: on a full disk a caller can still look and delete", async () => {
  const volume = folder();
  execFileSync("mount", ["-t", "tmpfs", "-o", "size=24m", "none", volume]);
  atEnd(() => execFileSync("umount", ["--lazy", volume]));
  const app = `${volume}/app`;
  fs.mkdirSync(`${app}/cache`, { recursive: true });
  fs.writeFileSync(`${app}/notes.txt`, "a note");
  const device = await (await Device.create({}, `${volume}/home`)).serve();
  const caller = await device.caller("--role", "coder", "--write", app, "--mode", "ask");
  const pieces = () => fs.readdirSync(`${device.home}/state/reserve`).length;
  const whole = pieces();
  const fill = () => expect(() => fs.appendFileSync(`${app}/cache/big`, Buffer.alloc(25 * 2 ** 20))).toThrow(/ENOSPC/);

  // Whatever fills the disk takes each piece that comes free.
  const write = () => caller.call("file_write", { path: "new.txt", content: "x" });
  const refused = await until(async () => {
    fill();
    await caller.ok("file_list", { path: "." });
    const result = await write();
    return result.verdict.decision === "deny" && result;
  });
  expectDenied(refused, "policy", "disk_full");
  fill();
  expect(await caller.ok("file_read", { path: "notes.txt" })).toContain("a note");
  await until(async () => {
    fill();
    return (await caller.call("file_read", { path: "notes.txt" })).verdict.code === "disk_full";
  });
  const remove = () => caller.call("shell_exec", { command: "rm -r cache" });
  await device.ok("approve", (await remove()).verdict.id);
  expect((await remove()).text).toMatch(/^Exit code 0/);
  await until(() => pieces() === whole);
  expect((await write()).verdict.decision).toBe("ask");
  expect(await verify(device)).toMatchObject({ code: 0 });
  await device.stop();
});
