import fs from "node:fs";
import { expect, test } from "vitest";
import { dirOf, rechained } from "../journal/files.js";
import { Device } from "../rig/index.js";
import { signedIn } from "./session.js";

const [CALLS, MINUTE] = [6000, 60_000];

/** A call every 30 s, up to ten minutes ago. The first is the only one of its caller. */
function history(now) {
  return Array.from({ length: CALLS }, (_, index) => {
    const time = new Date(now - 10 * MINUTE - (CALLS - index) * 30_000).toISOString();
    const [id, caller] = [`c${index}`, index === 0 ? "rare" : "busy"];
    const decision = ["allow", "allow", "deny", "ask"][index % 4];
    const call = { v: 1, seq: 0, time, kind: "call", id, caller, tool: "file_read", effects: [], risk: "R0", decision };
    return [call, { v: 1, seq: 0, time, kind: "outcome", id, caller, status: "ok", bytes: 1, ms: 1 }];
  }).flat();
}

const device = await Device.create();
fs.mkdirSync(dirOf(device), { recursive: true });
const lines = rechained(history(Date.now())).map((record) => `${JSON.stringify(record)}\n`);
fs.writeFileSync(`${dirOf(device)}/000000000001.jsonl`, lines.join(""));
const { act } = await signedIn(await device.serve());

async function totals(query) {
  const { bars } = await act("activityChart", query);
  return ["allow", "deny", "ask"].map((decision) => bars.reduce((sum, bar) => sum + bar[decision], 0));
}

test("the chart counts each verdict once, however often and however many ask", async () => {
  const week = { span: "week" };
  expect(await Promise.all([totals(week), totals(week)])).toEqual(Array(2).fill([3000, 1500, 1500]));
  await (await device.caller("--role", "reader")).ok("whoami");
  for (const _ of [1, 2]) expect(await totals(week)).toEqual([3001, 1500, 1500]);
  expect(await totals({ ...week, caller: "rare" })).toEqual([1, 0, 0]);
  const { bars } = await act("activityChart", { span: "hour", caller: "busy" });
  expect(bars.slice(0, 40).map(({ allow, deny, ask }) => allow + deny + ask)).toEqual(Array(40).fill(2));
});

test("pages follow each other with no gap, and a filter reaches the oldest record", async () => {
  const first = await act("activity", { caller: "busy" });
  const second = await act("activity", { caller: "busy", cursor: first.cursor });
  const ids = [...first.rows, ...second.rows].map(({ call }) => call.id);
  expect(ids).toEqual(Array.from({ length: Math.max(100, ids.length) }, (_, index) => `c${CALLS - 1 - index}`));
  const rare = await act("activity", { caller: "rare" });
  expect([rare.rows.map(({ call }) => call.id), rare.cursor]).toEqual([["c0"], undefined]);
  expect((await act("activity", { caller: "rare", since: rare.since })).rows).toEqual([]);
});
