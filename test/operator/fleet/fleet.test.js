// One fleet, from its first device to a lost laptop.
import fs from "node:fs";
import { expect, test } from "vitest";
import { colleague, fleet, fleetDevice, isLinked, newFleet, okFleet } from "../../rig/fleet.js";
import { Device, folder, fresh, peerFile, until } from "../../rig/index.js";
import { enrol, okOn, on } from "../../rig/operator.js";

const { hub, laptop } = await newFleet();
const work = folder({ "notes.txt": "a note\n" });
const lab = (await okFleet(laptop, "invite", "--tags", "lab,pi", "--uses", "2")).invitation;
const one = await fleetDevice(lab, "pi", { config: { policy: { deny: ["file_search"] } } });
const two = await fleetDevice(lab, "pi");
const gate = await fleetDevice((await okFleet(laptop, "invite", "--tags", "field")).invitation, "gate");
const twoName = (await two.json("fleet", "status")).self.name;
const alice = await colleague(laptop, "alice");
const read = (from, name) => from.run(["call", name, "file_read", '{"path":"notes.txt"}']);
const peers = async (device) => (await device.json("peer", "list")).map(({ name }) => name);

test("one invitation enrols many, each with its tags and a name of its own, up to its uses", async () => {
  const { devices, people, invitations, seq } = await laptop.json("fleet", "status");
  expect(devices).toMatchObject([
    { name: "gate", tags: ["field"], online: true, current: true, seq, version: expect.stringMatching(/^\d/) },
    { name: "pi", tags: ["lab", "pi"] },
    { name: twoName, tags: ["lab", "pi"] },
  ]);
  expect(people).toMatchObject([
    { name: "ann", operator: true },
    { name: "alice", operator: false },
  ]);
  expect(invitations).toEqual([]);
  const third = fresh();
  expect(await third.run(["join", lab])).toMatchObject({ code: 1, stderr: expect.stringContaining("used up") });
  expect((await third.run(["fleet", "status"])).stderr).toContain("in no fleet");
  expect(await one.ok("join", lab, "--name", "pi")).toContain("as pi.");
});

test("a device can call nobody, and cannot be granted", async () => {
  expect(await peers(one)).toEqual(["alice", "ann", "ann-approver", "hub"]);
  await one.pin("gate", gate.jwk, "--url", gate.url);
  expect((await one.run(["call", "gate", "whoami"])).stderr).toContain("not pinned");
  await one.ok("peer", "remove", "gate");
  expect(peerFile(hub, "pi").grant.powers.tools).toEqual(["hub_link"]);
  expect(peerFile(laptop, "pi").grant).toBeUndefined();
  expect((await fleet(laptop, "grant", "pi", "--to", "@all", "--role", "reader")).stderr).toContain("call nobody");
});

test("a colleague is granted by tag, under each device's policy, and is journaled by name", async () => {
  expect((await read(alice, "pi")).stderr).toContain("grant is missing");
  await okFleet(laptop, "grant", "alice", "--to", "@lab", "--role", "coder", "--write", work);
  for (const name of ["pi", twoName]) expect((await read(alice, name)).stdout).toContain("a note");
  expect((await read(alice, "gate")).stderr).toContain("grant is missing");
  expect((await alice.run(["call", "pi", "file_search", '{"pattern":"note"}'])).stdout).toContain("denied on this");
  expect(await two.journal("--caller", "alice", "--tool", "file_read")).toMatchObject([{ kind: "call" }]);
  expect(await two.journal()).toContainEqual(
    expect.objectContaining({ action: "fleet log", detail: expect.objectContaining({ signers: "ann" }) }),
  );
});

test("a device that enrols later gets the grants of its tags, and colleagues find it", async () => {
  await fleetDevice((await okFleet(laptop, "invite", "--tags", "lab")).invitation, "late");
  expect((await read(alice, "late")).stdout).toContain("a note");
  await okFleet(laptop, "tag", "late", "--tags", "field");
  expect((await read(alice, "late")).stderr).toContain("grant is missing");
});

test("only an operator's passphrase key changes the fleet or operates a device", async () => {
  expect(await okOn(laptop, "gate", "peer", "list")).toContain("alice");
  expect((await fleet(alice, "grant", "alice", "--to", "@all", "--role", "reader")).stderr).toContain(
    "Only an operator",
  );
  expect(await laptop.run(["fleet", "add", "bob"])).toMatchObject({
    code: 2,
    stderr: expect.stringContaining("terminal"),
  });
});

test("a change on one device lasts until the fleet's next grant there", async () => {
  await okOn(laptop, "pi", "revoke", "alice");
  await okFleet(laptop, "grant", "ann", "--to", "@all", "--role", "reader", "--read", work);
  expect((await read(alice, "pi")).code).toBe(1);
  expect((await on(laptop, "pi", "peer", "remove", "alice")).stderr).toContain("postern fleet remove alice");
  await okFleet(laptop, "grant", "alice", "--to", "pi", "--role", "reader", "--read", work);
  expect((await read(alice, "pi")).code).toBe(0);
  await okFleet(laptop, "revoke", "alice", "--to", "pi");
  expect([(await read(alice, "pi")).code, (await read(alice, twoName)).code]).toEqual([1, 0]);
});

test("a grant that a device refuses is reported, ends the last one, and applies once it can", async () => {
  const missing = `${folder()}/app`;
  const refused = await fleet(laptop, "grant", "ann", "--to", "gate", "--role", "reader", "--read", missing);
  expect(refused).toMatchObject({
    code: 1,
    stderr: expect.stringMatching(/On gate: ann holds nothing: .* does not exist/),
  });
  expect((await read(laptop, "gate")).code).toBe(1);
  fs.cpSync(work, missing, { recursive: true });
  await until(async () => (await read(laptop, "gate")).code === 0);
  expect((await fleet(laptop, "grant", "ann", "--to", "gate", "--role", "reader", "--read", "/")).stderr).toContain(
    "whole machine",
  );
});

test("a refused grant is reported also by a device that knew the person under another name", async () => {
  const paired = await Device.serving();
  await enrol(paired, { laptop, name: "paired" });
  await paired.ok("join", (await okFleet(laptop, "invite", "--tags", "paired")).invitation, "--name", "paired");
  await until(() => isLinked(paired));
  const flags = ["--role", "reader", "--read", `${folder()}/app`];
  const refused = await fleet(laptop, "grant", "ann", "--to", "paired", ...flags);
  await okFleet(laptop, "remove", "paired");
  expect(refused).toMatchObject({ code: 1, stderr: expect.stringContaining("On paired: ann holds nothing") });
});

test("an expiry counts from the signing, also on a device whose clock is far behind", async () => {
  const { invitation } = await okFleet(laptop, "invite", "--tags", "old", "--uses", "2");
  await okFleet(laptop, "grant", "alice", "--to", "@old", "--role", "reader", "--read", work, "--expires", "1h");
  const hoursLeft = async (time) => {
    const device = fresh();
    device.clock.set(new Date(time));
    await device.ok("join", invitation);
    return Math.round((peerFile(device, "alice").grant.powers.expires - time) / 3_600_000);
  };
  expect([await hoursLeft(86_400_000), await hoursLeft(Date.now() + 5 * 3_600_000)]).toEqual([1, -4]);
});

test.each([
  [["grant", "alice", "--to", "@lbb", "--role", "reader"], "Did you mean @lab"],
  [["grant", "alise", "--to", "@lab", "--role", "reader"], "Did you mean alice"],
  [["grant", "alice", "--to", "nowhere", "--role", "reader"], 'no device named "nowhere"'],
  [["grant", "alice", "--to", "@lab", "--read", "/srv"], "needs --role or --tools"],
  [["grant", "alice", "--to", "@lab", "--role", "reader", "--read", "app"], "path on the devices"],
  [["grant", "alice", "--to", "@lab", "--role", "reader", "--mode", "wild"], "--mode"],
  [["invite", "--uses", "0"], "from 1 to"],
  [["invite", "--tags", "all"], "cannot name a tag"],
  [["add", "alice"], "already added"],
  [["add", "gate"], "A device or a hub is named"],
  [["remove", "nobody"], "Nothing in the fleet"],
  [["remove", "ann"], "only operator"],
  [["remove", "hub"], "one of the fleet's hubs"],
  [["create", "second"], "already in a fleet"],
])("fleet %j is refused before the passphrase is asked for", async (args, words) => {
  expect(await fleet(laptop, ...args)).toMatchObject({ code: 2, asked: 0, stderr: expect.stringContaining(words) });
});

test("a person's invitation works once, and an invitation can be withdrawn", async () => {
  const { invitation } = await okFleet(laptop, "add", "carol");
  const carol = fresh();
  for (const _ of [1, 2]) expect(await carol.ok("join", invitation)).toContain("as carol.");
  expect((await fresh().run(["join", invitation])).stderr).toContain("used up");

  const image = (await okFleet(laptop, "invite", "--tags", "spare", "--uses", "9")).invitation;
  await fleetDevice(image, "spare");
  const [{ name, left }] = (await laptop.json("fleet", "status")).invitations;
  expect(left).toBe(8);
  await okFleet(laptop, "remove", name);
  expect((await fresh().run(["join", image])).stderr).toContain("withdrawn");
  expect(await peers(hub)).toContain("spare");
});

test("keys rotate at both ends, and the fleet goes on", async () => {
  for (const member of [alice, two]) await member.ok("key", "rotate");
  expect((await read(alice, twoName)).stdout).toContain("a note");
  const { devices } = await alice.json("fleet", "status");
  expect(devices.find(({ name }) => name === twoName)).toMatchObject({ online: true, current: true });
});

test("a removal ends running work, and a device that was offline catches up before it serves", async () => {
  await okFleet(laptop, "grant", "alice", "--to", "gate", "--role", "reader", "--read", work);
  const running = alice.run(["call", twoName, "shell_exec", '{"command":"touch begun; sleep 600"}']);
  await until(() => fs.existsSync(`${work}/begun`));
  await gate.stop();
  const removal = await fleet(laptop, "remove", "alice");
  expect(removal).toMatchObject({ code: 0, stderr: expect.stringMatching(/These lack it .*gate/) });
  expect((await two.json("status")).running).toBe(0);
  expect((await running).code).not.toBe(0);
  expect((await read(alice, twoName)).code).toBe(3);
  expect(await laptop.ok("fleet", "status")).toMatch(/gate +field +offline, last 20.* \(behind\)/);

  await gate.serve();
  await until(() => gate.log.includes("is up."));
  expect(await peers(gate)).not.toContain("alice");
  expect((await read(alice, "@lab")).stderr).toContain("This machine was removed from the fleet plant");
  expect((await alice.json("fleet", "status")).self.name).toBeUndefined();
});

test("someone who is added again under a name starts with no grant", async () => {
  expect((await read(await colleague(laptop, "alice"), twoName)).stderr).toContain("grant is missing");
});

test("a removed device serves nobody, loses its link, and comes back only with a new key", async () => {
  await okFleet(laptop, "remove", "pi");
  await until(async () => (await peers(one)).length === 0);
  expect([...(await peers(hub)), ...(await peers(laptop))]).not.toContain("pi");
  const { invitation } = await okFleet(laptop, "invite");
  await one.ok("fleet", "leave");
  expect((await one.run(["join", invitation])).stderr).toContain("postern key rotate");
  await one.ok("key", "rotate");
  await one.ok("join", invitation, "--name", "pi");
  await until(() => isLinked(one));
  expect((await read(laptop, "pi")).stdout).toContain("a note");
});

test("a device with no fleet stores nothing of one, and takes no log", async () => {
  const alone = await Device.serving();
  const { id } = await laptop.json("fleet", "status");
  const body = JSON.stringify({ fleet: id, head: [], from: id, nonce: "", signature: "" });
  expect(await (await fetch(`${alone.url}/fleet`, { method: "POST", body })).json()).toMatchObject({
    code: "fleet_unknown",
  });
  expect(fs.readdirSync(`${alone.home}/state`).filter((name) => name.startsWith("fleet"))).toEqual([]);
  const stranger = await (await fetch(`${hub.url}/fleet`, { method: "POST", body })).json();
  expect(Object.keys(stranger)).toEqual(["status"]);
});
