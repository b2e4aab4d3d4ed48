// When a fleet's invitations end.
import { expect, test } from "vitest";
import { FleetStore } from "../../../src/home/fleet.ts";
import { homeAt } from "../../../src/home/home.ts";
import { personChange } from "../../../src/protocol/fleet.ts";
import { decodeInvitation, invitationKey } from "../../../src/protocol/invitation.ts";
import { identityOf, newKeyPem } from "../../../src/trust/keys.ts";
import { signEntry } from "../../../src/trust/membership.ts";
import { fleet, fleetDevice, isLinked, newFleet, okFleet } from "../../rig/fleet.js";
import { fresh, until } from "../../rig/index.js";

const DAY = 86_400_000;
const joining = async (invitation) => (await fresh().run(["join", invitation])).stderr;
const invited = async (laptop, ...command) => (await okFleet(laptop, ...command)).invitation;
const skip = (ms, ...machines) => {
  for (const { clock } of machines) clock.set(clock.now() + ms);
};
const logOf = ({ home }) => new FleetStore(homeAt(home)).log;

test("a person's lasts a day and a device's a week, unless it was given longer, and those who joined stay", async () => {
  const { hub, laptop } = await newFleet();
  const devices = await invited(laptop, "invite", "--uses", "9");
  const image = await invited(laptop, "invite", "--uses", "9", "--valid", "52w");
  const alice = await invited(laptop, "add", "alice");
  skip(2 * DAY, hub, laptop);
  expect(await joining(alice)).toContain("has expired");
  const pi = await fleetDevice(devices, "pi");
  skip(6 * DAY, hub, laptop);
  expect(await joining(devices)).toContain("has expired");
  await fresh().ok("join", image, "--name", "late");

  const status = await laptop.json("fleet", "status");
  expect([status.invitations, status.people[1]]).toMatchObject([[{ left: 8 }], { name: "alice", expired: true }]);
  const refused = await fleet(laptop, "grant", "alice", "--to", "@all", "--tools", "whoami");
  await fresh().ok("join", await invited(laptop, .../with: postern fleet (.*)/.exec(refused.stderr)[1].split(" ")));

  // That entry has ended them in the log, so no clock brings them back.
  expect(logOf(hub).state.open()).toHaveLength(1);
  await pi.stop();
  await pi.serve();
  await until(() => isLinked(pi));
});

test("a hub whose clock is behind counts from when it heard of the invitation, also over a restart", async () => {
  const { hub, laptop } = await newFleet();
  skip(1000 * DAY, laptop);
  const invitation = await invited(laptop, "invite", "--uses", "9");
  await fresh().ok("join", invitation);
  await hub.stop();
  skip(8 * DAY, hub);
  await hub.serve();
  expect(await joining(invitation)).toContain("has expired");
});

test("an expired invitation signs nobody in, but a member brings the entry of one who joined in time", async () => {
  const { hub, laptop } = await newFleet();
  const device = await fleetDevice(await invited(laptop, "invite"), "pi", { direct: true });
  const [early, late] = [await invited(laptop, "add", "early"), await invited(laptop, "add", "late")];
  await laptop.ok("fleet", "status");
  await device.stop();
  await fresh().ok("join", early);
  await laptop.ok("fleet", "status");
  await hub.stop();
  skip(2 * DAY, device, laptop);
  await device.serve();

  const [key, log] = [invitationKey(decodeInvitation(late).secret), logOf(device)];
  const entries = [signEntry(key, log, [personChange(identityOf(newKeyPem()), key.jwk.x)])];
  const body = JSON.stringify({ fleet: log.id, head: [], from: key.jwk.x, nonce: "", signature: "", entries });
  await fetch(`${device.url}/fleet`, { method: "POST", body });
  await laptop.ok("fleet", "status");
  const names = logOf(device)
    .state.present()
    .map(({ name }) => name);
  expect(names).toEqual(["ann", "early"]);

  // The hub may know of someone who used one in time, so the log ends none while it is away.
  await fleet(laptop, "tag", "pi", "--tags", "lab");
  expect(logOf(laptop).state.removed.size).toBe(0);
});

test("one is withdrawn with the command that is printed beside it", async () => {
  const { laptop } = await newFleet();
  const { stdout } = await fleet(laptop, "invite");
  await okFleet(laptop, .../withdraw it: postern fleet (.*)/.exec(stdout)[1].split(" "));
  expect(await joining(/postern1\.\S+/.exec(stdout)[0])).toContain("withdrawn");
  for (const valid of ["0s", "soon"])
    expect(await fleet(laptop, "invite", "--valid", valid)).toMatchObject({ code: 2 });
});
