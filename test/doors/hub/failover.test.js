// @module-tag slow
// Three hubs on three NATS servers, some of which die while calls are under way.
import { expect, test } from "vitest";
import { signingFetch } from "../../../build/library.mjs";
import { colleague, fleet, fleetDevice, okFleet } from "../../rig/fleet.js";
import { Device, until } from "../../rig/index.js";
import { enrol } from "../../rig/operator.js";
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

test("no removal is lost when the fleet's only hub and the NATS leader are killed", async () => {
  const c = hubs[2];
  const laptop = await enrol(c, { name: "c" });
  await okFleet(laptop, "create", "plant", "--hub", "c", "--as", "ann");
  const { invitation } = await okFleet(laptop, "invite", "--tags", "lab", "--uses", "3");
  const [awake, asleep, stolen] = await Promise.all(
    ["awake", "asleep", "stolen"].map((name) => fleetDevice(invitation, name)),
  );
  const people = { early: await colleague(laptop, "early"), late: await colleague(laptop, "late") };
  for (const name of ["early", "late"]) await okFleet(laptop, "grant", name, "--to", "@all", "--tools", "whoami");
  await people.late.ok("call", "@all", "whoami");
  await asleep.stop();
  const knows = async (device, name) => (await device.json("peer", "list")).some((peer) => peer.name === name);

  // One removal comes just before the kill, and two while NATS has no leader.
  const leader = await nats.leader();
  await okFleet(laptop, "remove", "early");
  await Promise.all([c.stop("SIGKILL"), leader.kill()]);
  await Promise.all([awake, stolen].map(movedTo));
  for (const name of ["late", "stolen"]) expect(await fleet(laptop, "remove", name)).toMatchObject({ code: 0 });
  expect([await knows(awake, "early"), await knows(awake, "late")]).toEqual([false, false]);

  await asleep.serve();
  await movedTo(asleep);
  expect([await knows(asleep, "early"), await knows(asleep, "late")]).toEqual([false, false]);
  for (const person of Object.values(people)) expect((await person.run(["call", "asleep", "whoami"])).code).not.toBe(0);

  // With no device or laptop left to tell it, the hub can learn of them only from the key-value store.
  await Promise.all([awake, asleep, stolen].map((device) => device.stop()));
  await Promise.all([leader.start(), c.serve()]);
  await until(async () => !(await knows(c, "stolen")), 90_000);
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
