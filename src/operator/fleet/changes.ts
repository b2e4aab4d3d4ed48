// Works out the changes that an operator's command adds to the log, and signs them. It writes nothing.
import { type GrantFlags, parseFlags } from "../../home/config/grant-flags.ts";
import type { FleetStore } from "../../home/fleet.ts";
import type { Home } from "../../home/home.ts";
import { ownPeerName, readPeer } from "../../home/pins.ts";
import { milliseconds } from "../../lib/duration.ts";
import { attempt, usage } from "../../lib/errors.ts";
import { didYouMean } from "../../lib/text.ts";
import { type Change, checkedFleetName, type Entry, MAX_ENTRY_BYTES, MAX_TAGS } from "../../protocol/fleet.ts";
import { inPages } from "../../protocol/fleet-sync.ts";
import { type FleetDevice, MAX_DEVICES, suffixed } from "../../trust/fleet-devices.ts";
import { NO_PERMISSIONS, type Permissions, ROLES } from "../../trust/grant.ts";
import type { Identity } from "../../trust/keys.ts";
import { type FleetGrant, MAX_LOG_BYTES, type Membership, signEntry } from "../../trust/membership.ts";
import { droppedRestrictions } from "../grants/warnings.ts";

const MAX_PEOPLE = 256;
/** The rest of the log is kept for removals. */
const MAX_GROWN_BYTES = 0.75 * MAX_LOG_BYTES;
/** An entry's own members, with the most parents. */
const ENTRY_OVERHEAD_BYTES = 4096;

/** What `fleet remove` calls an invitation for devices. */
export const invitationName = (key: string): string => suffixed("invitation", key);

/** The invitations that are not removed. A person's stays for as long as the person does. */
export const liveInvitations = (state: Membership) =>
  [...state.invitations.values()].filter(({ key }) => !state.removed.has(key));

const personNamed = (state: Membership, name: string) =>
  liveInvitations(state).find((invitation) => invitation.kind === "add" && invitation.name === name);

export const peopleNames = (state: Membership): string[] =>
  liveInvitations(state).flatMap((one) => (one.kind === "add" ? one.name : []));

/** By the name of its pin, which is the one that `call` takes, or else by its name in the log. */
const deviceNamed = (home: Home, fleet: FleetStore, name: string): FleetDevice | undefined =>
  fleet.devices.all.get(attempt(() => readPeer(home, ownPeerName(home, name)))?.fleet?.key ?? "");

function unknownDevice(fleet: FleetStore, name: string): never {
  const names = [...fleet.devices.all.values()].map((device) => device.name);
  throw usage(`The fleet has no device named "${name}". ${didYouMean(name, names)}`);
}

function checkedTags(tags: string[]): string[] {
  if (tags.length > MAX_TAGS) throw usage(`A device has at most ${MAX_TAGS} tags.`);
  return [...new Set(tags.map((tag) => checkedFleetName("tag", tag.replace(/^@/, ""))))];
}

/** Confirms the devices that have enrolled since the last entry, which fixes their names and their number. */
export const confirmations = ({ devices, log }: FleetStore): Change[] =>
  [...devices.all.values()].flatMap((device) =>
    log.state.devices.has(device.key) ? [] : { kind: "device", ...device },
  );

/** Ends the invitations whose time is up, so that from then on no clock and no hub has a say in it. */
export function expirations(fleet: FleetStore): Change[] {
  const keys = fleet.expired(Date.now());
  return keys.length > 0 ? [{ kind: "remove", keys }] : [];
}

function validity(time: string): { at: number; ms: number } {
  if (milliseconds(time) === 0) throw usage("With --valid 0, nobody could use the invitation. Give a time such as 1d.");
  return { at: Date.now(), ms: milliseconds(time) };
}

export function inviteChange(key: string, tags: string[], uses: number, valid: string): Change {
  if (!Number.isInteger(uses) || uses < 1 || uses > MAX_DEVICES)
    throw usage(`--uses takes a number from 1 to ${MAX_DEVICES}.`);
  return { kind: "invite", key, tags: checkedTags(tags), uses, valid: validity(valid) };
}

/** It replaces an invitation for that name which has expired. */
export function addChanges(fleet: FleetStore, key: string, name: string, operator: boolean, valid: string): Change[] {
  const { state } = fleet.log;
  checkedFleetName("person", name);
  const last = personNamed(state, name)?.key;
  if (last && !fleet.expired(Date.now()).includes(last))
    throw usage(
      `${name} is already added. For a new laptop or a new invitation, first run: postern fleet remove ${name}`,
    );
  if (!last && fleet.devices.hasName(name)) throw usage(`A device or a hub is named ${name}. Pick another name.`);
  if (peopleNames(state).length >= MAX_PEOPLE)
    throw usage(`A fleet has at most ${MAX_PEOPLE} people. Remove one first.`);
  const add: Change = { kind: "add", key, name, operator, valid: validity(valid) };
  return last ? [{ kind: "remove", keys: [last] }, add] : [add];
}

/** Without `flags`, it revokes. Folders and roles are each device's own, so only their form is checked here. */
export function grantChange(home: Home, fleet: FleetStore, name: string, target: string[], flags?: GrantFlags): Change {
  const { state } = fleet.log;
  const person = personNamed(state, name);
  if (!person && deviceNamed(home, fleet, name)) throw usage(`${name} is a device, and a fleet's devices call nobody.`);
  if (!person)
    throw usage(
      `Nobody is named "${name}". ${didYouMean(name, peopleNames(state))}\nTo add someone: postern fleet add NAME`,
    );
  if (fleet.expired(Date.now()).includes(person.key))
    throw usage(`The invitation of ${name} has expired. Make another with: postern fleet add ${name}`);
  if (target.length === 0) throw usage("--to needs a device's name, @TAG or @all.");
  const invitations = liveInvitations(state).flatMap((one) => (one.kind === "invite" ? one : []));
  const tags = [
    "@all",
    ...new Set([...invitations, ...fleet.devices.all.values()].flatMap(({ tags }) => tags.map((tag) => `@${tag}`))),
  ];
  const to = target.map((part) => {
    if (!part.startsWith("@")) return (deviceNamed(home, fleet, part) ?? unknownDevice(fleet, part)).key;
    if (tags.includes(part)) return part;
    throw usage(`No device and no invitation has the tag ${part}. ${didYouMean(part, tags)}`);
  });
  if (flags && !flags.role && !flags.tools)
    throw usage(
      `A grant needs --role or --tools. To withdraw one: postern fleet revoke ${name} --to ${target.join(",")}`,
    );
  if (flags) parseFlags({ ...flags, role: undefined }, 0, {});
  return { kind: "grant", person: person.key, to, flags, at: Date.now() };
}

/** What a person's newest grant on a device drops of the one before it in the log. The device itself knows better, if it can be asked. */
export function droppedByLog(home: Home, fleet: FleetStore, deviceName: string, name: string): string[] {
  const { state } = fleet.log;
  const [person, device] = [personNamed(state, name), deviceNamed(home, fleet, deviceName)];
  const [before, now] = person && device ? state.grantsAt(person.key, device).slice(-2) : [];
  if (!before?.flags || !now?.flags) return [];
  const permissionsOf = ({ flags, at }: FleetGrant): Permissions => {
    // A role that is not built in is known only to the device.
    const role = Object.hasOwn(ROLES, String(flags?.role)) ? String(flags?.role) : undefined;
    return { ...NO_PERMISSIONS, ...parseFlags({ ...flags, role }, at, {}) };
  };
  return droppedRestrictions(now.flags, permissionsOf(before), permissionsOf(now)).map((text) => `${name}: ${text}`);
}

export const tagChange = (home: Home, fleet: FleetStore, name: string, tags: string[]): Change => ({
  kind: "device",
  ...(deviceNamed(home, fleet, name) ?? unknownDevice(fleet, name)),
  tags: checkedTags(tags),
});

/** A person who was removed can be removed again, for the devices outside the fleet that were offline then. */
const lastPersonNamed = (state: Membership, name: string) =>
  state.invitations.get([...state.people.values()].findLast((person) => person.name === name)?.id ?? "");

/** The keys of the laptops that these changes remove. */
export const laptopKeys = ({ people }: Membership, changes: Change[]): string[] =>
  changes
    .flatMap((change) => (change.kind === "remove" ? change.keys : []))
    .flatMap((id) => [people.get(id)?.key, people.get(id)?.operator?.key].flatMap((key) => key ?? []));

/** Removes a person, a device or an invitation. It confirms only the devices that it must, so that it travels fast. */
export function removeChanges(home: Home, fleet: FleetStore, name: string): Change[] {
  const { state } = fleet.log;
  const device = deviceNamed(home, fleet, name);
  const invitation =
    personNamed(state, name) ??
    liveInvitations(state).find(({ key }) => invitationName(key) === name) ??
    (device ? undefined : lastPersonNamed(state, name));
  if (!invitation) {
    const names = [...peopleNames(state), ...[...fleet.devices.all.values()].map((one) => one.name)];
    if (state.hubs.some((hub) => (device ? hub.key === device.key : hub.name === name)))
      throw usage(`${name} is one of the fleet's hubs. First name the others with: postern fleet hub PEER`);
    if (!device) throw usage(`Nothing in the fleet is named "${name}". ${didYouMean(name, names)}`);
    return [
      { kind: "device", ...device },
      { kind: "remove", keys: [device.key] },
    ];
  }
  const person = state.people.get(invitation.key);
  // After a forgotten passphrase, the same laptop may be in the fleet under another name.
  const successor = state.present().find((other) => other !== person && other.key === person?.key);
  if (successor) throw usage(`${name} was removed, and that laptop is now in the fleet as ${successor.name}.`);
  const operator = person?.operator?.key;
  if (operator && !state.present().some((other) => other !== person && state.isOperator(other.operator?.key ?? "")))
    throw usage(`${name} is the only operator. First add another with: postern fleet add NAME --operator`);
  // An operator may have kept the invitations that it made.
  const made = liveInvitations(state).filter(({ key, by }) => by === operator && !state.people.has(key));
  const keys = [invitation.key, person?.key, operator, ...made.map(({ key }) => key)].flatMap((key) => key ?? []);
  const confirmed = confirmations(fleet).filter(
    (change) => change.kind === "device" && keys.includes(change.invitation),
  );
  return [...confirmed, { kind: "remove", keys }];
}

/** Signs changes as one entry or several. It adds them to this copy of the log, in memory. */
export function signChanges({ log }: FleetStore, operator: Identity, changes: Change[]): Entry[] {
  if (!log.state.isOperator(operator.jwk.x))
    throw usage(
      "This machine's passphrase key is not an operator of the fleet. If all are lost: postern fleet recover",
    );
  if (log.bytes > MAX_GROWN_BYTES && changes.at(-1)?.kind !== "remove")
    throw usage("The fleet's log is full, and takes only removals. Make a new fleet, and move the devices to it.");
  return inPages(changes, MAX_ENTRY_BYTES - ENTRY_OVERHEAD_BYTES).map((page) => {
    const [entry] = log.accept([JSON.parse(JSON.stringify(signEntry(operator, log, page)))]);
    if (!entry) throw usage(`That does not fit in an entry of ${MAX_ENTRY_BYTES} bytes. Name the devices by a tag.`);
    return entry;
  });
}
