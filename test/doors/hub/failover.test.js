// @module-tag slow
// Three hubs on three NATS servers, some of which die while calls are under way.
import { expect, test } from "vitest";
import { signingFetch } from "../../../build/library.mjs";
import { Device, until } from "../../rig/index.js";
import { callAt, deviceAt, movedTo, startHubs, startNats } from "./rig.js";

/** What the docs promise. */
const RECOVERY_MS = 15_000;

const nats = await startNats();
const hubs = await startHubs(nats, ["a", "b", "c"], Device.spawned);

/** Four callers that write one new file after another, on connections that they keep. */
function load(laptop) {
  const fetch = signingFetch("gateway", { home: laptop.home });
  const headers = { "content-type": "application/json", accept: "application/json, text/event-stream" };
  const work = { sent: 0, done: [], isOver: false };
  async function caller() {
    while (!work.isOver) {
      const id = work.sent++;
      const params = { name: "file_write", arguments: { path: `${id}.txt`, content: "x" } };
      const body = JSON.stringify({ jsonrpc: "2.0", id, method: "tools/call", params });
      const answer = await fetch(`${fetch.url}/mcp`, { method: "POST", headers, body }).catch(() => {});
      if (answer?.ok) work.done.push(id);
      await new Promise((resolve) => setTimeout(resolve, answer ? 10 : 100));
    }
  }
  const callers = Promise.all([caller(), caller(), caller(), caller()]);
  return {
    /** Resolves once calls that start after now have succeeded. */
    works(patienceMs) {
      const from = work.sent;
      return until(() => work.done.filter((id) => id >= from).length >= 8, patienceMs);
    },
    async expectEachRanOnce(device) {
      work.isOver = true;
      await callers;
      const records = await device.journal("--tool", "file_write");
      const ran = records
        .filter(({ kind }) => kind === "call")
        .map(({ effects }) => /(\d+)\.txt/.exec(JSON.stringify(effects))[1]);
      expect(new Set(ran).size).toBe(ran.length);
      expect(ran).toEqual(expect.arrayContaining(work.done.map(String)));
    },
  };
}

test("calls work again once a hub and the NATS leader are killed, and none runs twice", async () => {
  const [a, ...others] = hubs;
  const { device, laptop } = await deviceAt(a, "first");
  const calls = load(laptop);
  await calls.works();
  const leader = await nats.leader();
  await Promise.all([a.stop("SIGKILL"), leader.kill()]);
  await calls.works(RECOVERY_MS);
  expect(["b", "c"]).toContain(await movedTo(device));
  await calls.expectEachRanOnce(device);

  await Promise.all([a.serve(), leader.start()]);
  for (const hub of [...others, a]) await until(async () => (await callAt(hub, laptop)).code === 0, 90_000);
});

test("a hub that falls silent without closing anything is left too", async () => {
  const { device, laptop } = await deviceAt(hubs[1], "second");
  const calls = load(laptop);
  await calls.works();
  hubs[1].process.kill("SIGSTOP");
  try {
    await calls.works();
    expect(device.log).toContain("The hub went silent.");
    await calls.expectEachRanOnce(device);
  } finally {
    hubs[1].process.kill("SIGCONT");
  }
});
