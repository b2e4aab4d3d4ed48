// A hub that is late or gone, a lost operator, and a damaged log.
import fs from "node:fs";
import { describe, expect, test } from "vitest";
import { colleague, fleet, fleetDevice, isLinked, newFleet, okFleet } from "../../rig/fleet.js";
import { copyOf, Device, folder, fresh, joined, peerFile, until } from "../../rig/index.js";
import { enrol, okOn, on, withPassphrase } from "../../rig/operator.js";

const work = folder();
const reader = ["--to", "@all", "--role", "reader", "--read", work];
const calls = async (from, name = "pi") => (await from.run(["call", name, "whoami"])).code === 0;
const peers = async (device) => (await device.json("peer", "list")).map(({ name }) => name);

async function withDevice(options, flags) {
  const made = await newFleet(flags);
  const device = await fleetDevice((await okFleet(made.laptop, "invite")).invitation, "pi", options);
  return { ...made, device };
}

test("a hub alone passes a removal on, and where it does not, the next caller who has it does", async () => {
  const { hub, laptop, device } = await withDevice({ direct: true });
  const [lost, other] = [await colleague(laptop, "lost"), await colleague(laptop, "other")];
  for (const name of ["ann", "lost", "other"]) await okFleet(laptop, "grant", name, ...reader);
  await okFleet(laptop, "add", "pushed");
  await until(async () => (await fs.promises.readFile(`${device.home}/state/fleet.jsonl`, "utf8")).includes("pushed"));

  await Promise.all([hub.stop(), device.stop()]);
  expect(await fleet(laptop, "remove", "lost")).toMatchObject({
    code: 3,
    stderr: expect.stringContaining("no hub has it"),
  });
  await device.serve();
  expect([await calls(lost), await calls(other)]).toEqual([true, true]);
  expect(await calls(laptop)).toBe(true);
  expect(await calls(lost)).toBe(false);
  const made = (await device.journal("--caller", "ann")).filter(({ kind }) => kind === "call");
  expect(made).toHaveLength(1);

  // A colleague learns of it from the device, and so carries it on.
  const headOf = ({ home }) => JSON.parse(fs.readFileSync(`${home}/state/fleet.json`)).head;
  // It fetches the entry after the answer, and only a real process stays for that.
  expect((await other.run(["call", "pi", "whoami"], { wrapper: [] })).code).toBe(0);
  expect(headOf(other)).toEqual(headOf(laptop));

  // The hub comes back with its old log, and learns from the device.
  await hub.serve();
  await until(() => String(headOf(hub)) === String(headOf(laptop)));
  expect(await calls(lost)).toBe(false);
});

test("a second operator replaces a lost one, whose key and open invitations are then worthless", async () => {
  const { hub, laptop, device } = await withDevice({ direct: true });
  const bob = await colleague(laptop, "bob", "--operator");
  const kept = (await okFleet(laptop, "add", "spare", "--operator")).invitation;
  const thief = copyOf(laptop);
  await okFleet(bob, "remove", "ann");
  expect(await peers(device)).toEqual(["bob", "bob-approver", "hub"]);
  expect(await peers(hub)).toEqual(["bob", "bob-approver", "pi"]);
  expect((await on(thief, "pi", "peer", "list")).code).toBe(3);
  expect((await fleet(laptop, "remove", "bob")).code).toBe(2);
  expect((await withPassphrase(fresh(), "join", kept).ended).stderr).toContain("withdrawn");
  for (const name of ["pi", "hub"]) await okOn(bob, name, "peer", "list");
});

test("a device with a broken config still takes a removal, and the operator who is left repairs it", async () => {
  const { hub, laptop, device } = await withDevice({ direct: true });
  const bob = await colleague(laptop, "bob", "--operator");
  await okOn(bob, "pi", "peer", "list");
  await Promise.all([hub.stop(), device.stop()]);
  device.configure("{ broken");
  await device.serve();
  await fleet(bob, "remove", "ann");
  expect.soft((await on(laptop, "pi", "peer", "list")).code).toBe(3);
  await okOn(bob, "pi", "config", "restore");
});

test("the recovery key makes a new laptop the only operator", async () => {
  const { laptop, device, recovery } = await withDevice();
  const alice = await colleague(laptop, "alice");
  await okFleet(laptop, "grant", "alice", ...reader);
  expect(fs.readFileSync(`${laptop.home}/state/fleet.jsonl`, "utf8")).not.toContain(recovery);
  const [heir, file] = [fresh(), `${folder({ key: recovery })}/key`];
  expect((await heir.run(["join", recovery])).stderr).toContain("postern fleet recover");
  await okFleet(heir, "recover", file, "--name", "ann");
  expect(peerFile(device, "ann").key.x).toBe(JSON.parse(await heir.ok("id")).x);
  expect((await on(laptop, "pi", "peer", "list")).code).toBe(3);
  await okFleet(heir, "grant", "ann", ...reader);
  expect([await calls(heir), await calls(alice)]).toEqual([true, true]);

  // A forgotten passphrase, on the same laptop.
  fs.rmSync(`${heir.home}/certs/approver.json`);
  await okFleet(heir, "recover", file, "--name", "ann");
  await okOn(heir, "pi", "peer", "list");
});

test("a log that has lost its end brings no removed key back", async () => {
  const { hub, laptop, device } = await withDevice({ direct: true });
  await colleague(laptop, "lost");
  await okFleet(laptop, "grant", "lost", ...reader);
  await okFleet(laptop, "remove", "lost");
  await Promise.all([hub.stop(), device.stop()]);
  const [log, place] = ["fleet.jsonl", "fleet.json"].map((name) => `${device.home}/state/${name}`);
  fs.truncateSync(log, fs.statSync(log).size - 20);
  fs.writeFileSync(place, JSON.stringify({ ...JSON.parse(fs.readFileSync(place)), unapplied: true }));
  await device.serve();
  expect(await peers(device)).toEqual(["ann", "ann-approver", "hub"]);
  expect((await laptop.json("fleet", "status")).devices).toMatchObject([{ current: true, faults: [] }]);
  expect(await peers(device)).not.toContain("lost");
});

describe("hubs", () => {
  test("one that only carries obeys nothing, and stops when the grant that it was asked under ends", async () => {
    const { hub, laptop, device } = await withDevice({}, ["--role", "carried"]);
    await okFleet(laptop, "grant", "ann", ...reader);
    expect(await calls(laptop)).toBe(true);
    expect(await peers(hub)).toEqual(["laptop", expect.stringMatching(/^pi-\w{8}$/)]);
    const other = await joined(hub, "other", "--role", "carried");
    expect((await fleet(other, "create", "second", "--hub", "gateway")).stderr).toContain("holds the fleet plant");
    await hub.ok("revoke", "laptop");
    expect(await peers(hub)).toEqual(["laptop", "other"]);
    await until(async () => !(await isLinked(device)));
  });

  test("a peer with no hub_link is refused with the remedy, and no fleet is made", async () => {
    const hub = await Device.serving();
    const laptop = await joined(hub, "laptop", "--role", "reader", "--read", work);
    const { stderr } = await fleet(laptop, "create", "plant", "--hub", "gateway");
    await hub.ok(.../postern (grant .*hub_link)/.exec(stderr)[1].split(" "));
    expect((await okFleet(laptop, "create", "plant", "--hub", "gateway")).knownAs).toBe("laptop");
  });

  test("with none named, the machine that makes the fleet is its hub", async () => {
    const laptop = await Device.serving();
    await okFleet(laptop, "create", "plant", "--as", "ann");
    await fleetDevice((await okFleet(laptop, "invite")).invitation, "pi");
    await okFleet(laptop, "grant", "ann", ...reader);
    expect(await calls(laptop)).toBe(true);
  });

  test("a fleet moves to another, and a device that was offline follows", async () => {
    const { laptop, device } = await withDevice();
    await okFleet(laptop, "grant", "ann", ...reader);
    await enrol(await Device.serving(), { laptop, name: "next" });
    expect((await fleet(laptop, "hub", "next")).stderr).toContain("link to both: postern fleet hub hub,next");
    expect((await on(laptop, "pi", "fleet", "leave")).stderr).toContain("no operator");
    await device.stop();
    await okFleet(laptop, "hub", "next");
    await device.serve();
    await until(() => calls(laptop));
    expect((await device.json("status")).hubs).toMatchObject([{ hub: "next" }]);
  });

  test("a device that was paired before joins from the laptop, and keeps that pairing when it leaves", async () => {
    const { laptop } = await newFleet();
    const device = await Device.serving();
    await enrol(device, { laptop, name: "old" });
    await okOn(laptop, "old", "join", (await okFleet(laptop, "invite")).invitation, "--name", "old");
    await until(() => isLinked(device));
    await okFleet(laptop, "grant", "ann", ...reader);
    expect(await calls(laptop, "old")).toBe(true);
    await device.ok("fleet", "leave");
    expect(await device.json("peer", "list")).toMatchObject([{ name: "laptop" }, { name: "laptop-approver" }]);
    expect(peerFile(device, "laptop").grant).toBeUndefined();
    await okOn(laptop, "old", "peer", "list");
  });
});
