import { setTimeout as sleep } from "node:timers/promises";
import { expect, test } from "vitest";
import { Failure } from "../../src/lib/errors.ts";
import { allSucceeded, fanOut, grouped, headingOf, MAX_PARALLEL, summaryOf } from "../../src/peers/fan-out.ts";
import { namesMany, partsOf, tagged } from "../../src/peers/targets.ts";

test("a thousand devices run side by side, within the bound, each once", async () => {
  const devices = Array.from({ length: 1000 }, (_, index) => `d${index}`);
  let [running, most] = [0, 0];
  const outcomes = await fanOut(devices, async (device) => {
    most = Math.max(most, ++running);
    while (most < MAX_PARALLEL) await sleep(50);
    await sleep(1);
    running--;
    return device;
  });
  expect(most).toBe(MAX_PARALLEL);
  expect(outcomes.map(({ value }) => value)).toEqual(devices);
  expect(allSucceeded(outcomes)).toBe(true);
});

test("no more are started while this process is busy", async () => {
  let [running, most] = [0, 0];
  await fanOut(Array(64).fill("device"), async () => {
    most = Math.max(most, ++running);
    // Some 300 ms of work for the first 32, with no idle time between.
    for (let turn = 0; turn < 10; turn++) {
      Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 1);
      await new Promise(setImmediate);
    }
    running--;
  });
  expect(most).toBe(32);
});

test("equal answers are grouped, and each device that failed or is offline is named", async () => {
  const answers = { a: "new", b: "old", c: "old", d: "bad" };
  const work = async (device) => {
    if (device in answers) return answers[device];
    throw new Failure(device === "e" ? "peer_unreachable" : "outcome_unknown", "no answer");
  };
  const outcomes = await fanOut([..."abcdef"], work, { statusOf: (value) => (value === "bad" ? "failed" : "ok") });
  expect(grouped(outcomes).map(headingOf)).toEqual([
    "== b,c ==",
    "== a ==",
    "== d (failed) ==",
    "== f (failed) ==",
    "== e (offline) ==",
  ]);
  expect(summaryOf(outcomes)).toBe("3 of 6 succeeded. Failed: d,f Offline: e");
  expect(allSucceeded(outcomes)).toBe(false);
});

test("offline devices make one group, with each one's reason", async () => {
  const work = (device) => Promise.reject(new Failure("peer_unreachable", `${device} is down.\nCheck it.`));
  expect(grouped(await fanOut([..."abc"], work))).toMatchObject([
    { devices: [..."abc"], error: { message: "a is down.\nb is down.\nc is down." } },
  ]);
});

test("after a cancel no further device is started", async () => {
  const [cancel, started] = [new AbortController(), []];
  const work = async (device) => started.push(device) && cancel.abort();
  const outcomes = await fanOut(["a", "b"], work, { signal: cancel.signal, parallel: 1 });
  expect(started).toEqual(["a"]);
  expect(outcomes[1]).toMatchObject({ status: "failed", error: { code: "cancelled" } });
});

test("a tag names its devices, and one that names none is an error", () => {
  const devices = new Map(Object.entries({ a: ["lab"], b: ["lab", "cam"], c: [] }));
  expect(tagged(devices, "@lab")).toEqual(["a", "b"]);
  expect(tagged(devices, "@all")).toEqual(["a", "b", "c"]);
  expect(() => tagged(devices, "@lav")).toThrow("Did you mean @lab?");
  expect(() => tagged(new Map(), "@all")).toThrow("names no device");
  for (const bad of ["", "a,", "@", "a,,b"]) expect(() => partsOf(bad)).toThrow("is not a target");
  expect(["a", "a,b", "@lab"].map(namesMany)).toEqual([false, true, true]);
});
