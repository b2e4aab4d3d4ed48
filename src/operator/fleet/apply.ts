// Turns what a fleet's log says into this home's pins and grants. Everything else then works as after a pairing, and
// so under this device's own policy.
import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import { isDeepStrictEqual } from "node:util";
import { callerFile } from "../../home/caller-store.ts";
import type { GrantFlags } from "../../home/config/grant-flags.ts";
import type { FleetStore, Place } from "../../home/fleet.ts";
import { type Peer, rootOf } from "../../home/pins.ts";
import { ownKeys } from "../../home/successions.ts";
import type { Journal } from "../../journal/journal.ts";
import { messageOf } from "../../lib/errors.ts";
import { realPath } from "../../lib/fs/files.ts";
import { log } from "../../lib/log.ts";
import { inOrderFor } from "../../protocol/cluster.ts";
import { type Address, type Records, ticketOf } from "../../protocol/fleet.ts";
import { MAX_HUBS, type Route, routeOf, urlsOf } from "../../protocol/route.ts";
import { suffixed } from "../../trust/fleet-devices.ts";
import { listed, NO_PERMISSIONS, type Permissions, ROLES, signGrant } from "../../trust/grant.ts";
import { jwkOf, sha256 } from "../../trust/keys.ts";
import type { FleetGrant } from "../../trust/membership.ts";
import { canonical } from "../../trust/signed.ts";
import type { ClusterControl } from "../cluster.ts";
import { forgetApprovals } from "../grants/callers.ts";
import { type PermissionDeps, permissionsOf } from "../grants/permissions.ts";
import { droppedRestrictions } from "../grants/warnings.ts";
import type { AddressDeps } from "../pairing/addresses.ts";
import { approverOf, checkApprover, pinApprover } from "../pairing/approver.ts";
import { forgetPeer, type PeerDeps, pinsOf } from "../pairing/peers.ts";

export interface FleetDeps extends PeerDeps, PermissionDeps, AddressDeps {
  fleet: FleetStore;
  journal: Journal;
  cluster?: ClusterControl;
}

/** What the log asks of one pin. */
interface Wanted {
  name: string;
  route?: Route;
  /** Of a device, for a person, with whether that person is an operator. */
  tags?: string[];
  operated?: boolean;
  /** Of a device, for its hub. */
  carried?: true;
  /** Of a hub, for a device. */
  linked?: boolean;
  /** Of a person, for a device. */
  ticketHash?: string;
  grant?: FleetGrant;
  operator?: string;
}

/** The arguments of `changed`. */
type Note = [action: string, detail: Record<string, unknown>];

const CARRIED: Permissions = { ...NO_PERMISSIONS, ...ROLES.carried };

export function isHub({ home, identity, fleet }: Pick<FleetDeps, "home" | "identity" | "fleet">): boolean {
  const own = ownKeys(home, identity.jwk).map(({ x }) => x);
  return !fleet.place?.viaCluster && fleet.log.state.hubs.some(({ key }) => own.includes(key));
}

/** By key. `only` limits it to some devices. */
function wantedPins(deps: FleetDeps, { member, obeys, sponsor }: Place, only?: string[]): Map<string, Wanted> {
  const { state } = deps.fleet.log;
  const { all, enrolments } = deps.fleet.devices;
  const wanted = new Map<string, Wanted>();
  const want = (key: string, more: Wanted): void => void wanted.set(key, { ...wanted.get(key), ...more });
  const person = member?.kind === "person" && state.present().find(({ key }) => key === member.key);
  const device = member?.kind === "device" && all.get(member.key);
  const carries = isHub(deps);

  for (const { key, name, tags } of only?.flatMap((key) => all.get(key) ?? []) ?? all.values()) {
    // Only an enrolment proves a key. A fleet that is merely carried must not choose a name that the hub may want.
    if (carries && enrolments.has(key)) want(key, { name: sponsor ? suffixed(name, key) : name, carried: true });
    if (!person) continue;
    // In a cluster, the device links only to the first of these.
    const hubs = inOrderFor(jwkOf(key).kid, state.hubs).map(({ name: _, ...hub }) => hub);
    const route = { ...directRoute(enrolments.get(key)?.address, hubs), hubs, ticket: ticketOf(member.secret) };
    want(key, { name, tags, route, operated: state.isOperator(person.operator?.key ?? "") });
  }
  for (const { key, name, ...route } of person || device ? state.hubs : []) {
    const operated = person && state.isOperator(person.operator?.key ?? "") && wanted.has(key);
    want(key, { name, route, linked: Boolean(device), operated });
  }
  for (const { id, key, name, ticket, operator } of device || (obeys && carries) ? state.present() : []) {
    const operatorKey = operator && state.isOperator(operator.key) ? operator.key : undefined;
    const grant = device ? state.grantAt(id, device) : undefined;
    if (device || operatorKey) want(key, { name, ticketHash: ticket, grant, operator: operatorKey });
  }
  for (const { x } of ownKeys(deps.home, deps.identity.jwk)) wanted.delete(x);
  return wanted;
}

/** A device states its own addresses. It cannot have its callers speak without TLS, unless they do so to the hubs too. */
function directRoute(address: Address = {}, hubs: Address[]): Address {
  const schemes = hubs.flatMap(urlsOf).some((url) => url.startsWith("https:")) ? /^https:/ : /^https?:/;
  const [url, ...otherUrls] = urlsOf(address).filter((url) => schemes.test(url) && URL.canParse(url));
  return { url, otherUrls: otherUrls.length > 0 ? otherUrls : undefined, tls: address.tls };
}

/** Removes the pins of removed keys, and takes back what the fleet gave to those that it no longer names. */
function dropPins(deps: FleetDeps, wanted: Map<string, Wanted>, removed: string[]): Note[] {
  const { pins, config } = deps;
  const gone = pinsOf(deps, removed);
  const kept = new Set([...wanted].flatMap(([key, { operator }]) => [key, operator]));
  const notes: Note[] = [];
  for (const peer of pins.all()) {
    const { name, fleet } = peer;
    if (!pins.withId(peer.key.kid) || !(gone.has(peer) || (fleet && !kept.has(fleet.key)))) continue;
    const stays = fleet?.paired && !gone.has(peer);
    if (stays) {
      warnOf(() => pins.save({ ...peer, fleet: undefined, grant: fleet.grant ? undefined : peer.grant }));
      if (fleet.grant) notes.push(["revoke", { name }]);
    } else {
      warnOf(() => notes.push(["peer remove", { name, approver: forgetPeer(deps, peer) }]));
      warnOf(() => forgetApprovals(deps.gate, name));
      warnOf(() => deps.invitations.withdraw(name));
    }
    const { hubs } = config.current;
    if (hubs.includes(name) && (!stays || fleet.linked))
      warnOf(() => config.edit([["hubs"], hubs.filter((hub) => hub !== name)]));
  }
  return notes;
}

/** Returns whether the work succeeded. One pin that fails must not keep the others from being applied. */
function warnOf(work: () => void): boolean {
  try {
    work();
    return true;
  } catch (error) {
    log("warn", `A part of the fleet's log is not applied. ${messageOf(error)}`);
    return false;
  }
}

/** The file is asked for, since a laptop's file system may ignore case. */
const isTaken = ({ home, tokens }: FleetDeps, name: string): boolean =>
  fs.existsSync(callerFile(home, "peer", name)) || tokens.find(name) !== undefined;

function permissionsFor(deps: FleetDeps, { flags, at }: FleetGrant): Permissions | undefined {
  if (!flags) return undefined;
  const powers = permissionsOf(deps, flags as GrantFlags);
  // Nobody sees here where a link leads, and a caller may have made it.
  const { read = [], write = [], toolFolders = [] } = flags as GrantFlags;
  for (const typed of [...read, ...write, ...toolFolders]) {
    const folder = path.resolve(typed.replace(/^~/, () => realPath(os.homedir())));
    if (realPath(folder) !== folder)
      throw new Error(`${typed} leads to ${realPath(folder)}. Grant that, if it is meant.`);
  }
  // It counts from the signing or from now, whichever is earlier, so neither a wrong clock nor a late arrival prolongs it much.
  const late = Math.max(0, deps.clock.now() - at);
  return powers.expires === undefined ? powers : { ...powers, expires: powers.expires - late };
}

function applyPin(deps: FleetDeps, key: string, wanted: Wanted, notes: Note[]): void {
  const { pins, identity, clock, config } = deps;
  const before = pins.withId(jwkOf(key).kid);
  const name = before?.name ?? (isTaken(deps, wanted.name) ? suffixed(wanted.name, key) : wanted.name);
  if (!before && isTaken(deps, name)) throw new Error(`The name ${name} is taken.`);
  const mark: NonNullable<Peer["fleet"]> = {
    ...(before && (before.fleet ?? { paired: true })),
    key,
    name: wanted.name === name ? undefined : wanted.name,
    tags: wanted.tags,
  };
  const peer: Peer = { key: jwkOf(key), ...before, name, fleet: mark };
  const sign = (powers?: Permissions) => powers && signGrant(identity, rootOf(peer), powers, clock.now());

  // A peer that was paired keeps the addresses and the hubs by which this machine reached it.
  const route = wanted.route && sha256(canonical(wanted.route));
  const paired = mark.paired ? before : undefined;
  if (wanted.route && route !== mark.route && (mark.route || !paired?.hubs)) {
    const { hubs, ticket } = wanted.route;
    Object.assign(peer, routeOf({ ...(paired?.url ? paired : wanted.route), hubs, ticket }));
    mark.route = route;
  }
  if (wanted.operated) Object.assign(peer, { answeredFor: true, operated: true });
  if (wanted.carried && !before) peer.grant = sign(CARRIED);
  if (wanted.ticketHash) mark.ticketHash = wanted.ticketHash;

  const entry = wanted.grant && `${wanted.grant.entry}${wanted.grant.flags ? "" : " revoked"}`;
  if (entry !== mark.grant || mark.fault) {
    let powers: Permissions | undefined;
    mark.fault = undefined;
    try {
      powers = wanted.grant && permissionsFor(deps, wanted.grant);
    } catch (error) {
      // The last grant may be wider, so it does not stay.
      mark.fault = messageOf(error);
    }
    if (entry !== mark.grant || !mark.fault) {
      const flags = wanted.grant?.flags as GrantFlags;
      const warnings = powers ? droppedRestrictions(flags, pins.powers(peer.key.kid), powers) : [];
      mark.dropped = warnings.length > 0 ? { seq: deps.fleet.log.seq, warnings } : undefined;
      [mark.grant, peer.grant] = [entry, sign(powers)];
      const detail = { name, entry: wanted.grant?.entry, fault: mark.fault };
      notes.push(
        powers ? ["grant", { ...detail, powers: { ...powers, env: Object.keys(powers.env) } }] : ["revoke", detail],
      );
    }
  }
  if (!isDeepStrictEqual(JSON.parse(JSON.stringify(peer)), JSON.parse(JSON.stringify(before ?? {})))) pins.save(peer);
  if (wanted.operator) applyOperator(deps, peer, wanted.operator, peer.grant !== before?.grant, notes);

  const { hubs } = config.current;
  if (!wanted.linked || hubs.includes(name) || before?.fleet?.linked) return;
  if (hubs.length >= MAX_HUBS) throw new Error(`There is no room for ${name} under "hubs" in the config.`);
  config.edit([["hubs"], [...hubs, name]]);
  pins.save({ ...peer, fleet: { ...mark, linked: true } });
}

/** Pins a person's operator key as `invite --operator` does. Its clearance follows the person's grant. */
function applyOperator(
  deps: FleetDeps,
  { name, key }: Peer,
  operator: string,
  regranted: boolean,
  notes: Note[],
): void {
  const { pins } = deps;
  const before = approverOf(deps, name);
  const isNew = before?.fleet?.key !== operator;
  if (!isNew && !(regranted && before?.grant)) return;
  checkApprover(deps, name, jwkOf(operator));
  pinApprover(deps, name, jwkOf(operator), pins.powers(key.kid), isNew);
  const paired = before?.key.x === operator && before.operator !== undefined;
  const pinned = approverOf(deps, name) as Peer;
  pins.save({ ...pinned, fleet: isNew ? { key: operator, paired: paired || undefined } : before?.fleet });
  if (isNew) notes.push(["pair", { name: pinned.name, key: operator, operator: true }]);
}

async function report(deps: FleetDeps, notes: Note[]): Promise<void> {
  await Promise.all(notes.map(([action, detail]) => deps.changed(action, { ...detail, via: "fleet" })));
}

/** Brings the pins and grants in line with the log. Resolves once what they no longer allow has ended. */
export async function applyLog(deps: FleetDeps, accepted?: Records): Promise<void> {
  const { fleet } = deps;
  if (!fleet.place) return;
  warnOf(() => fleet.noteArrivals(deps.clock.now()));
  const { place } = fleet;
  const { state, seq } = fleet.log;
  // Enrolments remove nothing, and a hub may get thousands, so each costs only its own pin.
  const only = accepted?.entries.length === 0 ? accepted.enrolments.map(({ key }) => key) : undefined;
  const wanted = wantedPins(deps, place, only);
  // A log that has lost entries may have lost a removal, so it can only take away.
  const notes: Note[] = only ? [] : dropPins(deps, wanted, [...fleet.removedKeys.values()]);
  const failed = [...(fleet.isWhole ? wanted : [])].filter(
    ([key, one]) => !warnOf(() => applyPin(deps, key, one, notes)),
  );
  if (failed.length === 0 && fleet.isWhole && place.unapplied)
    warnOf(() => fleet.enter({ ...place, unapplied: undefined }));

  const names = new Map(
    state.present().flatMap(({ id, name, operator }) => [id, operator?.key].map((key) => [key, name])),
  );
  const signers = [...new Set(accepted?.entries.map(({ by }) => names.get(by) ?? jwkOf(by).kid))];
  if (signers.length > 0) notes.unshift(["fleet log", { name: state.name, seq, signers: signers.join() }]);
  if (only) deps.journal.note({ kind: "operator", action: "fleet enrol", detail: { devices: only.length } });
  await report(deps, notes);
}

/** Takes back all that the fleet has given, and forgets its log. */
export async function leaveFleet(deps: FleetDeps): Promise<string> {
  const { name } = deps.fleet.log.state;
  const notes = dropPins(deps, new Map(), []);
  deps.fleet.leave();
  await report(deps, [["fleet leave", { name }], ...notes]);
  return name;
}

/** Keeps the pins in step with the log. A home without a fleet pays nothing for it. */
export function followFleet(deps: FleetDeps): void {
  const { fleet, gate, pins, clock } = deps;
  const hasFaults = (): boolean =>
    fleet.place?.member?.kind === "device" && pins.all().some((peer) => peer.fleet?.fault);
  let retry = hasFaults();
  async function apply(accepted?: Records): Promise<void> {
    retry = false;
    // Lets a hub pass the entries on first, since a removed device loses its link here.
    await Promise.resolve();
    await applyLog(deps, accepted);
    retry = hasFaults();
  }
  fleet.onAccepted(apply);
  gate.onReview(async () => {
    // A grant that failed is tried again, since its folder may have been made or mounted.
    if (retry) await apply();
    if (!fleet.place?.sponsor) return;
    const grant = pins.powers(fleet.place.sponsor);
    if (!grant || !listed(grant.tools, "hub_link") || (grant.expires ?? Infinity) <= clock.now())
      await leaveFleet(deps);
  });
}
