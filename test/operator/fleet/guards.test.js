// What a hub and a device do with records and requests that no postern would send.
import fs from "node:fs";
import { expect, test } from "vitest";
import { lockedApproverKey, unlock } from "../../../src/home/approver.ts";
import { FleetStore } from "../../../src/home/fleet.ts";
import { homeAt } from "../../../src/home/home.ts";
import { proofBy, signEnrolment, signerOf } from "../../../src/protocol/fleet.ts";
import { syncTo } from "../../../src/protocol/fleet-sync.ts";
import { decodeInvitation, encodeInvitation, invitationKey } from "../../../src/protocol/invitation.ts";
import { identityOf, newKeyPem } from "../../../src/trust/keys.ts";
import { signEntry } from "../../../src/trust/membership.ts";
import { fleet, fleetDevice, newFleet, okFleet } from "../../rig/fleet.js";
import { folder, fresh, invitationOf, joined, peerFile } from "../../rig/index.js";
import { PASSPHRASE } from "../../rig/operator.js";

const { hub, laptop } = await newFleet(["--role", "carried"]);
const { invitation } = await okFleet(laptop, "invite", "--uses", "5");
const device = await fleetDevice(invitation, "pi");
const newKey = () => identityOf(newKeyPem());
const operator = unlock(lockedApproverKey(homeAt(laptop.home)), PASSPHRASE);
const store = () => new FleetStore(homeAt(laptop.home));
const ann = signerOf(store().place.member.secret);
const peers = async (at) => (await at.json("peer", "list")).map(({ name }) => name);

async function send(to, message, { signer = ann, audience = to } = {}) {
  const signature = proofBy(signer, syncTo(audience.jwk.kid, "n"));
  const body = JSON.stringify({ fleet: store().log.id, head: [], from: ann.jwk.x, nonce: "n", signature, ...message });
  return (await fetch(`${to.url}/fleet`, { method: "POST", body })).json();
}

/** Signs changes as the operator, and has the laptop take them from the hub and pass them on. */
async function publish(...changes) {
  await send(hub, { entries: [signEntry(operator, store().log, changes)] });
  return laptop.json("fleet", "status");
}

test("the log is read only with a member's signature for that receiver, and a request is bounded", async () => {
  expect((await send(hub, {})).records.entries).toHaveLength(2);
  expect((await send(hub, {}, { signer: newKey() })).records).toBeUndefined();
  expect((await send(hub, {}, { audience: device })).records).toBeUndefined();
  expect((await send(hub, { digest: "x".repeat(200_000) })).code).toBe("body_too_large");
});

test("a newcomer takes no log that is older than its invitation", async () => {
  const decoded = decodeInvitation(invitation);
  const newer = encodeInvitation({ ...decoded, fleet: { ...decoded.fleet, head: [ann.jwk.x] } });
  expect(await fresh().run(["join", newer])).toMatchObject({
    code: 3,
    stderr: expect.stringContaining("lacks a part"),
  });
});

test("a device learns of no other, and cannot choose a name that means something else", async () => {
  const signer = newKey();
  const enrolment = signEnrolment(
    newKey(),
    signer,
    invitationKey(decodeInvitation(invitation).secret),
    "bob-approver",
    {},
  );
  const asDevice = { from: signer.jwk.x, enrolments: [enrolment], digest: "" };
  const { status, records } = await send(hub, asDevice, { signer });
  expect([status.knownAs, records.enrolments]).toEqual([expect.stringMatching(/^bob-approver-\w{8}$/), []]);
  expect((await send(device, asDevice, { signer })).records).toBeUndefined();
  await laptop.ok("fleet", "status");
  await publish({ kind: "remove", keys: [enrolment.key] });
});

test("a fleet that a hub only carries can neither remove nor take over the hub's own peers", async () => {
  const own = await joined(hub, "own", "--tools", "whoami");
  const key = JSON.parse(await own.ok("id")).x;
  await publish({ kind: "device", key, name: "x", tags: [], invitation: key });
  expect(peerFile(hub, "own").fleet).toBeUndefined();
  await publish({ kind: "remove", keys: [key] });
  await own.ok("call", "gateway", "whoami");
});

test("a device that a fleet brought to a hub cannot ask it for a fleet of its own", async () => {
  const copy = fresh();
  await copy.ok("init");
  fs.copyFileSync(`${device.home}/certs/device.key`, `${copy.home}/certs/device.key`);
  await copy.pin("hub", hub.jwk, "--url", hub.url);
  expect((await fleet(copy, "create", "own", "--hub", "hub")).stderr).toContain(
    "only for a key that its operator has pinned",
  );
});

test("a grant follows no link, and a revoke on the device ends its retries", async () => {
  const [{ id }] = store().log.state.present();
  const [parent, elsewhere] = [folder(), folder()];
  const grant = (read) => publish({ kind: "grant", person: id, to: ["@all"], flags: { role: "reader", read }, at: 0 });
  fs.symlinkSync(elsewhere, `${parent}/link`);
  expect((await grant([`${parent}/link`])).devices[0].faults).toEqual([
    expect.stringContaining(`leads to ${elsewhere}`),
  ]);
  await grant([`${parent}/later`]);
  await device.ok("revoke", "ann");
  fs.mkdirSync(`${parent}/later`);
  await publish();
  expect(peerFile(device, "ann").grant).toBeUndefined();
});

test("a removal also withdraws the device's own open invitation for that name", async () => {
  const open = await invitationOf(device, "ann", "--tools", "whoami");
  await send(device, {
    entries: [signEntry(operator, store().log, [{ kind: "remove", keys: [store().place.member.key] }])],
  });
  expect(await peers(device)).toEqual(["hub"]);
  expect((await fresh().run(["join", open])).stderr).toContain("withdrawn");
});
