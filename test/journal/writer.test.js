// What no command can bring about: a disk that fails twice, listeners, and a change of key.
import fs from "node:fs";
import path from "node:path";
import { afterEach, expect, test, vi } from "vitest";
import { Refusals } from "../../src/journal/counters.ts";
import { Journal } from "../../src/journal/journal.ts";
import { recordsOfCall } from "../../src/journal/read.ts";
import { Clock } from "../../src/lib/clock.ts";
import { identityOf, newKeyPem } from "../../src/trust/keys.ts";
import { Device } from "../rig/index.js";
import { dirOf, eventsOf, verify } from "./files.js";

afterEach(() => vi.restoreAllMocks());

async function opened() {
  const device = await Device.create();
  const keyFile = path.join(device.home, "certs/device.key");
  const journal = new Journal({
    home: { state: (...names) => path.join(device.home, "state", ...names) },
    identity: identityOf(fs.readFileSync(keyFile, "utf8")),
    clock: new Clock(),
    secrets: { redact: (text) => text, names: () => [] },
    cap: () => 2 ** 28,
  });
  return { device, journal, keyFile };
}

const event = (name) => ({ kind: "service", event: name });

test("after a write and its truncation both fail, the journal recovers by itself", async () => {
  const { device, journal } = await opened();
  await journal.append(event("before"));
  const fail = () => {
    throw new Error("EIO");
  };
  vi.spyOn(process.stderr, "write").mockReturnValue(true);
  vi.spyOn(fs, "writeFileSync").mockImplementationOnce((fd, bytes) => fail(fs.writeSync(fd, bytes)));
  const truncate = vi.spyOn(fs, "ftruncateSync").mockImplementation(fail);
  for (const name of ["lost", "lost too"]) await expect(journal.append(event(name))).rejects.toThrow(/EIO/);
  truncate.mockRestore();
  await journal.append(event("after"));
  await journal.close();
  expect(await eventsOf(device)).toEqual(["before", "entries not written", "after"]);
  expect((await verify(device)).code).toBe(0);
});

test("a burst is signed as it goes, and listeners hear each record once", async () => {
  const { device, journal } = await opened();
  const heard = [];
  const end = journal.subscribe((record) => heard.push(record.event));
  const names = Array.from({ length: 2500 }, (_, index) => String(index));
  await Promise.all(names.map((name) => journal.append(event(name))));
  expect((await verify(device)).signed).toBeGreaterThan(2000);
  end();
  journal.note(event("unheard"));
  await journal.close();
  expect(heard).toEqual(names);
});

test("a call's records include the verdicts that it dispatched", async () => {
  const { device, journal } = await opened();
  const call = (id, parent) => ({ kind: "call", id, parent });
  for (const entry of [call("a"), call("b", "a"), call("c"), { kind: "outcome", id: "a" }]) journal.note(entry);
  await journal.close();
  expect((await recordsOfCall(dirOf(device), "a")).map(({ seq }) => seq)).toEqual([1, 2, 4]);
});

test("the past verifies under a key that succeeded the one that signed it", async () => {
  const { device, journal, keyFile } = await opened();
  const pem = newKeyPem();
  await journal.append(event("old"));
  await journal.rekey(identityOf(pem));
  await journal.close();
  fs.writeFileSync(keyFile, pem);
  await device.ok("clock", "set");
  expect((await verify(device)).faults).toEqual([]);
});

test("refusals make one record a period, and name a bounded number of callers", () => {
  vi.useFakeTimers();
  const written = [];
  const refusals = new Refusals((entry) => written.push(entry));
  for (let count = 0; count < 500; count++) refusals.count("replayed", `caller${count}`);
  vi.advanceTimersByTime(600_000);
  vi.useRealTimers();
  expect(written).toMatchObject([{ codes: { replayed: 500 }, callers: { "(others)": { replayed: 400 } } }]);
  expect(refusals.totals.codes).toEqual({ replayed: 500 });
});
