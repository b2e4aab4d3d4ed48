// @module-tag slow
// A fleet's log, between the hubs of a cluster.
import fs from "node:fs";
import { expect, test } from "vitest";
import { hubsToLink, learn } from "../../../src/home/route-cache.ts";
import { linkProof } from "../../../src/protocol/cluster.ts";
import { colleague, fleetDevice, okFleet } from "../../rig/fleet.js";
import { folder, peerFile, until } from "../../rig/index.js";
import { enrol } from "../../rig/operator.js";
import { identityAt, movedTo, startHubs, startNats, upgrade } from "./rig.js";

const knows = async (device, name) => (await device.json("peer", "list")).some((peer) => peer.name === name);
const seqAt = async (hub) => JSON.parse((await hub.run(["fleet", "status", "--json"])).stdout || "{}").seq;
const linksOf = async (device) => (await device.json("status")).hubs;

async function setUp(named) {
  const nats = await startNats({ count: 1 });
  const [a, b] = await startHubs(nats, ["a", "b"]);
  const laptop = await enrol(a, { name: "a" });
  if (named.includes("b")) await enrol(b, { laptop, name: "b", flags: ["--role", "carried"] });
  await okFleet(laptop, "create", "plant", "--hub", named, "--as", "ann");
  const { invitation } = await okFleet(laptop, "invite", "--tags", "lab", "--uses", "5");
  return { nats, a, b, laptop, invitation };
}

test("an entry that one hub takes reaches the other, past a forgery, and gives nobody anything there", async () => {
  const { nats, a, b, laptop, invitation } = await setUp("a");
  const device = await fleetDevice(invitation, "pi");
  await until(async () => (await seqAt(b)) === (await seqAt(a)));

  const { id, head } = JSON.parse(fs.readFileSync(`${a.home}/state/fleet.json`));
  const { by } = JSON.parse(fs.readFileSync(`${laptop.home}/state/fleet.jsonl`, "utf8").trim().split("\n").at(0))
    .entries[0];
  const changes = [{ kind: "remove", keys: [device.jwk.x] }];
  const forged = { seq: (await seqAt(a)) + 1, parents: head, by, changes, signature: "A".repeat(86) };
  await nats.withBucket(async (kv) => {
    await kv.put("fleet.x", JSON.stringify({ id, isHub: true }));
    await kv.put("entry.x.forged", JSON.stringify(forged));
  });
  // A person's own entry goes to one hub only.
  await colleague(laptop, "bob");
  await until(async () => (await seqAt(b)) === (await seqAt(a)));
  expect(await knows(a, "pi")).toBe(true);
  expect(await b.json("peer", "list")).toEqual([]);

  // The dead hub's word for a device does not outlast that device's removal.
  await a.stop();
  expect(await movedTo(device)).toBe("b");
  await okFleet(laptop, "remove", "pi");
  await until(async () => !(await knows(device, "bob")));
  const proof = linkProof(identityAt(device), b.jwk);
  await expect(upgrade(b, `/hub/link/${device.jwk.kid}`, proof)).rejects.toThrow("403");
});

test("a device keeps one link to a cluster, at the hub that its callers try first", async () => {
  const { a, b, laptop, invitation } = await setUp("a,b");
  const device = await fleetDevice(invitation, "pi");
  await okFleet(laptop, "grant", "ann", "--to", "@all", "--tools", "whoami");
  const [link] = await until(async () => (await linksOf(device)).length === 1 && linksOf(device));
  const [first, second] = link.hub === "a" ? [a, b] : [b, a];
  expect(peerFile(laptop, "pi").hubs.map(({ key }) => key)).toEqual([first.jwk.x, second.jwk.x]);
  expect(JSON.parse(fs.readFileSync(`${b.home}/state/fleet.json`)).sponsor).toBeDefined();
  await first.stop();
  expect(await movedTo(device)).toBe(second.name);
  await laptop.ok("call", "pi", "whoami");
});

test("a hub cannot talk a device out of its link to an independent one", () => {
  const home = { dir: folder() };
  const hubs = ["a", "b"].map((name) => ({ name, key: name.repeat(43), url: `https://${name}` }));
  const kept = () => Array.from({ length: 64 }, (_, kid) => hubsToLink(home, String(kid), hubs).length);
  learn(home, hubs[0].key, "hubs", hubs);
  expect(new Set(kept())).toEqual(new Set([2]));
  learn(home, hubs[1].key, "hubs", hubs);
  expect(new Set(kept())).toEqual(new Set([1]));
});
