// The operator's actions on this home's fleet. Entries come signed, since only the terminal has the operator's key.
import os from "node:os";
import { setTimeout as sleep } from "node:timers/promises";
import * as z from "zod";
import type { Place } from "../../home/fleet.ts";
import type { Peer } from "../../home/pins.ts";
import { learnedOf } from "../../home/route-cache.ts";
import { readStored, writeStored } from "../../home/stored.ts";
import { attempt, usage } from "../../lib/errors.ts";
import { fanOut } from "../../peers/fan-out.ts";
import { syncLog } from "../../peers/fleet.ts";
import { type Entry, type FleetHub, hashOf, plainName, type Records } from "../../protocol/fleet.ts";
import { suffixed } from "../../trust/fleet-devices.ts";
import { jwkOf } from "../../trust/keys.ts";
import { listenAt, ownRoute } from "../pairing/addresses.ts";
import { keepAnOperator, keepAWayIn } from "../remote/lockout.ts";
import { carry, faultsOf, warningsOf } from "./answer.ts";
import { applyLog, type FleetDeps, isHub, leaveFleet } from "./apply.ts";
import { invitationName, liveInvitations } from "./changes.ts";
import { type JoinInput, joinFleet, ownName } from "./join.ts";

/** For a hub's answer before a command goes on with the log that is here, and for any other. */
const REFRESH_TIMEOUT_MS = 2500;
const CONTACT_TIMEOUT_MS = 10_000;
/** How long the hubs have to pass an entry on before each device is asked too. They are much faster at it. */
const HEAD_START_MS = 1000;

const contactSchema = z.object({
  contact: z.string(),
  version: z.string().optional(),
  seq: z.int(),
  head: z.array(z.string()),
});

/** What a hub or a device said just now, or else when it was last reached. */
export interface Contact {
  name: string;
  tags?: string[];
  online: boolean;
  contact?: string;
  version?: string;
  /** The number of its newest entry, and whether it has all that this machine has. */
  seq?: number;
  current: boolean;
  /** Why it was not reached. */
  error?: string;
  faults: string[];
  warnings: string[];
}

function placeOf({ fleet }: FleetDeps): Place {
  if (fleet.place) return fleet.place;
  throw usage("This machine is in no fleet. Make one with `postern fleet create NAME --hub PEER`, or join one.");
}

/** The fleet's hubs, and the others of their clusters, which hold its log too. */
function hubPins({ home, fleet, pins }: FleetDeps): Peer[] {
  const { hubs } = fleet.log.state;
  const found = hubs.flatMap(({ key }) => pins.withId(jwkOf(key).kid) ?? []);
  for (const other of hubs.flatMap(({ key }) => learnedOf(home, key).hubs ?? [])) {
    if (found.some(({ key }) => key.x === other.key)) continue;
    const name = found.some(({ name }) => name === other.name) ? suffixed(other.name, other.key) : other.name;
    found.push({ ...other, name, key: jwkOf(other.key) });
  }
  return found;
}

const devicePins = ({ pins }: FleetDeps): Peer[] => pins.all().filter((peer) => peer.fleet?.tags);

/** Exchanges the log with each, and remembers what each said. */
async function contact(deps: FleetDeps, peers: Peer[], options: Parameters<typeof syncLog>[2]): Promise<Contact[]> {
  const { home, fleet, clock } = deps;
  const byName = new Map(peers.map((peer) => [peer.name, peer]));
  const outcomes = await fanOut([...byName.keys()], (name) =>
    syncLog(fleet, byName.get(name) as Peer, { timeoutMs: CONTACT_TIMEOUT_MS, ...options }),
  );
  const file = home.state("fleet-contacts.json");
  const stored =
    attempt(() => readStored(file, z.object({ contacts: z.record(z.string(), contactSchema) })))?.contacts ?? {};
  const contacts = outcomes.map(({ device: name, value, error }) => {
    const { key, fleet: mark } = byName.get(name) as Peer;
    const id = mark?.key ?? key.x;
    if (value)
      stored[id] = {
        contact: new Date(clock.now()).toISOString(),
        version: value.version,
        seq: value.seq,
        head: value.head,
      };
    const { head = [], ...last } = stored[id] ?? {};
    const current = fleet.log.head.every((tip) => head.includes(tip));
    return {
      name,
      tags: mark?.tags,
      online: value !== undefined,
      ...last,
      current,
      error: error?.message,
      faults: value?.faults ?? [],
      warnings: value?.warnings ?? [],
    };
  });
  if (peers.length > 0) attempt(() => writeStored(file, { contacts: stored }));
  return contacts;
}

async function refresh(deps: FleetDeps, timeoutMs: number): Promise<Contact[]> {
  if (deps.fleet.place?.unapplied) await applyLog(deps);
  const { member } = placeOf(deps);
  const digest = member?.kind === "person" ? deps.fleet.devices.digest : undefined;
  return member ? contact(deps, hubPins(deps), { digest, timeoutMs }) : [];
}

/** Gives entries to the hubs, and then to each device, whose own answer is the only proof that it has them. */
async function publish(deps: FleetDeps, entries: Entry[], toDevices: boolean) {
  // Those that the entries remove must hear of it too.
  const before = { hubs: hubPins(deps), devices: devicePins(deps) };
  await deps.fleet.offer({ entries });
  if (!deps.fleet.log.has(entries.map(hashOf)))
    throw usage("The fleet's log has changed meanwhile, and refuses this. Nothing was changed.");
  const atHubs = contact(deps, [...before.hubs, ...hubPins(deps)], { entries });
  await Promise.race([atHubs, sleep(HEAD_START_MS, 0, { ref: false })]);
  const devices = await contact(deps, toDevices ? [...before.devices, ...devicePins(deps)] : [], {});
  return { seq: deps.fleet.log.seq, hubs: await atHubs, isHub: isHub(deps), serving: !!deps.network, devices };
}

export type Published = Awaited<ReturnType<typeof publish>>;
export type FleetStatus = Awaited<ReturnType<typeof actions.fleetStatus>>;

export const actions = {
  /** The name of this machine, and the hubs for an entry: these peers, or else this machine. */
  async fleetHubs(
    deps: FleetDeps,
    { peers, listen }: { peers: string[]; listen?: string },
  ): Promise<{ name: string; hubs: FleetHub[] }> {
    // A machine that has no name but its host's goes by the one that its hub gave it.
    const knownAs =
      (deps.config.current.name ?? os.hostname()) === os.hostname() && deps.pins.find(peers[0] ?? "")?.knownAs;
    const name = knownAs ? plainName(knownAs) : ownName(deps);
    if (listen !== undefined) await listenAt(deps, listen);
    const hubs =
      peers.length > 0
        ? peers.map((peer) => deps.pins.named(peer))
        : [{ ...ownRoute(deps), name, key: deps.identity.jwk }];
    return {
      name,
      hubs: hubs.map(({ name, key, url, otherUrls, tls }) => {
        if (!url) throw usage(`${name} has no address of its own, so it cannot be a hub.`);
        return { name: plainName(name), key: key.x, url, otherUrls, tls };
      }),
    };
  },

  async fleetCreate(
    deps: FleetDeps,
    { first, secret }: { first: Entry; secret: string },
  ): Promise<{ serving: boolean }> {
    const { fleet, identity } = deps;
    if (fleet.place) throw usage(`This machine is already in the fleet ${fleet.log.state.name}.`);
    const id = hashOf(first);
    fleet.enter({ id, head: [id], member: { kind: "person", key: identity.jwk.x, secret }, obeys: false });
    await fleet.offer({ entries: [first] });
    return { serving: !!deps.network };
  },

  fleetCarry: (deps: FleetDeps, { first }: { first: Entry }): Promise<void> => carry(deps, first),

  async fleetJoin(deps: FleetDeps, input: JoinInput) {
    const joined = await joinFleet(deps, input);
    if (input.invitation.fleet?.role === "device")
      return { ...joined, devices: [], faults: [...faultsOf(deps), ...warningsOf(deps)] };
    await refresh(deps, CONTACT_TIMEOUT_MS);
    // A recovery removes keys, so it must not wait on the hubs' good will.
    const devices = input.invitation.fleet?.role === "recovery" ? await contact(deps, devicePins(deps), {}) : [];
    return { ...joined, devices, faults: [] };
  },

  /** Takes the newest entries and devices from the hubs that answer soon. */
  fleetSync: (deps: FleetDeps, _: object): Promise<Contact[]> => refresh(deps, REFRESH_TIMEOUT_MS),

  /** Refuses to drop hubs without which a device that answers now could not be reached. */
  async fleetKeepReach(deps: FleetDeps, { hubs }: { hubs: FleetHub[] }): Promise<void> {
    const { state } = deps.fleet.log;
    if (state.hubs.every(({ key }) => hubs.some((hub) => hub.key === key))) return;
    const kept = hubs.map(({ name: _, ...hub }) => hub);
    const pins = devicePins(deps).filter((peer) => !peer.fleet?.paired);
    const without = await contact(
      deps,
      pins.map((peer) => ({ ...peer, hubs: kept })),
      {},
    );
    const silent = new Set(without.flatMap(({ name, online }) => (online ? [] : name)));
    const cut = (
      await contact(
        deps,
        pins.filter(({ name }) => silent.has(name)),
        {},
      )
    ).filter(({ online }) => online);
    if (cut.length === 0) return;
    const both = [...new Set([...state.hubs, ...hubs].map(({ name }) => name))].join(",");
    const why = `${cut.map(({ name }) => name).join(",")} can be reached only through a hub that this drops, so nothing was changed.`;
    throw usage(`${why} First let them link to both: postern fleet hub ${both}`);
  },

  fleetOffer: async ({ fleet }: FleetDeps, records: Partial<Records>): Promise<void> =>
    void (await fleet.offer(records)),

  fleetPublish: (deps: FleetDeps, { entries, toDevices }: { entries: Entry[]; toDevices: boolean }) =>
    publish(deps, entries, toDevices),

  /** With `only`, no other devices are asked or listed. */
  async fleetStatus(deps: FleetDeps, { only }: { only?: string[] }) {
    const { id, member } = placeOf(deps);
    const hubs = await refresh(deps, CONTACT_TIMEOUT_MS);
    const asked = devicePins(deps).filter(({ name }) => only?.includes(name) ?? true);
    const contacts = await contact(deps, asked, {});
    const { log, devices } = deps.fleet;
    const { state } = log;
    const nameOf = (to: string): string =>
      to.startsWith("@") ? to : (devices.all.get(to)?.name ?? state.devices.get(to)?.name ?? to);
    const invitations = liveInvitations(state);
    const expired = deps.fleet.expired(deps.clock.now());
    const endOf = ({ valid }: (typeof invitations)[number]) => valid && new Date(valid.at + valid.ms).toISOString();
    const self = member && (devices.all.get(member.key) ?? state.present().find(({ key }) => key === member.key));
    return {
      name: state.name,
      id,
      seq: log.seq,
      /** A member without a name has been removed. */
      self: { kind: member?.kind ?? ("hub" as const), name: self?.name, isHub: isHub(deps), faults: faultsOf(deps) },
      hubs,
      devices: contacts,
      people: invitations.flatMap((one) => {
        if (one.kind !== "add") return [];
        const [person, grants] = [state.people.get(one.key), state.grants.filter((grant) => grant.person === one.key)];
        const latest = new Map(grants.map(({ to, flags }) => [to.map(nameOf).join(","), flags]));
        const fingerprint = person && jwkOf(person.key).kid;
        return {
          name: one.name,
          operator: one.operator,
          fingerprint,
          expires: person ? undefined : endOf(one),
          expired: expired.includes(one.key) || undefined,
          grants: [...latest].flatMap(([to, flags]) => (flags ? { to, flags } : [])),
        };
      }),
      invitations: invitations.flatMap((one) => {
        const left = one.kind === "invite" ? one.uses - devices.usesOf(one.key) : 0;
        return one.kind === "invite" && left > 0 && !expired.includes(one.key) && member?.kind !== "device"
          ? { name: invitationName(one.key), tags: one.tags, left, expires: endOf(one) }
          : [];
      }),
    };
  },

  async fleetLeave(deps: FleetDeps, _: object): Promise<string> {
    placeOf(deps);
    const pins = deps.pins.all();
    keepAnOperator(deps, ...pins.flatMap(({ name, fleet }) => (fleet && !fleet.paired ? name : [])));
    keepAWayIn(deps, { hubs: deps.config.current.hubs.filter((hub) => !deps.pins.find(hub)?.fleet?.linked) });
    return leaveFleet(deps);
  },
};
