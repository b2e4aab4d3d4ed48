// Answers another holder of the fleet's log, and a peer that wants this device as its fleet's hub.
import { Failure } from "../../lib/errors.ts";
import { encodeHubs } from "../../protocol/cluster.ts";
import { type Entry, hashOf, isSignedBy, signAs } from "../../protocol/fleet.ts";
import { answerTo, type SyncAnswer, type SyncRequest, syncTo } from "../../protocol/fleet-sync.ts";
import { VERSION } from "../../protocol/version.ts";
import { MembershipLog } from "../../trust/membership.ts";
import { applyLog, type FleetDeps, isHub, leaveFleet } from "./apply.ts";

/** Who may read the log. `removal` is the entry that removed it, which is the last that it may read. */
interface Reader {
  kind: "person" | "device" | "invitation";
  key: string;
  removal?: string;
}

function readerOf({ fleet, clock }: FleetDeps, { from, enrolments: [own] }: SyncRequest): Reader | undefined {
  const { state } = fleet.log;
  const reader = (kind: Reader["kind"], key: string): Reader => ({ kind, key, removal: state.removed.get(key) });
  if (from === state.recovery) return reader("person", from);
  if (own && fleet.devices.enrolments.get(own.key)?.signer === from) return reader("device", own.key);
  const person = [...state.people.values()].find(({ signer }) => signer === from);
  if (person) return reader("person", person.key);
  const isOpen = state.invitations.get(from)?.kind === "add" && !state.people.has(from) && !state.removed.has(from);
  return isOpen && !fleet.expired(clock.now()).includes(from) ? reader("invitation", from) : undefined;
}

/** What keeps this device from doing as the log says. */
export const faultsOf = ({ fleet, pins }: Pick<FleetDeps, "fleet" | "pins">): string[] => [
  ...(fleet.fault ? [fleet.fault] : []),
  ...(fleet.place?.unapplied ? ["A part of the fleet's log is not applied. The service's log has the cause."] : []),
  ...(fleet.place?.member?.kind === "device" ? pins.all() : []).flatMap(({ name, fleet: mark }) =>
    mark?.fault ? `${mark.name ?? name} holds nothing: ${mark.fault}` : [],
  ),
];

/** What the grants of the log's newest entry have dropped here. */
export const warningsOf = ({ fleet, pins }: Pick<FleetDeps, "fleet" | "pins">): string[] =>
  (fleet.place?.member?.kind === "device" ? pins.all() : []).flatMap(({ name, fleet: mark }) =>
    mark?.dropped?.seq === fleet.log.seq ? mark.dropped.warnings.map((text) => `${mark.name ?? name}: ${text}`) : [],
  );

/** Records prove themselves, so they are taken from anyone. The sender may be known only from them. */
export async function answerSync(deps: FleetDeps, request: SyncRequest): Promise<SyncAnswer> {
  const { fleet, identity } = deps;
  const elsewhere = new Failure("fleet_unknown", "This device does not hold that fleet's log.");
  if (request.fleet !== fleet.place?.id) throw elsewhere;
  let isSigned: boolean | undefined;
  const provenReader = (): Reader | undefined => {
    const named = readerOf(deps, request);
    if (!named) return undefined;
    isSigned ??= isSignedBy(request.from, syncTo(identity.jwk.kid, request.nonce), { signature: request.signature });
    return isSigned ? named : undefined;
  };
  const [sender, expired] = [provenReader(), fleet.expired(deps.clock.now())];
  // A device needs no other device's enrolment, and takes none.
  const enrolments = (isHub(deps) ? request.enrolments.slice(0, 1) : []).filter(
    ({ key, invitation }) => fleet.devices.all.has(key) || !expired.includes(invitation),
  );
  // A member may bring, late, the entry of a person who joined in time elsewhere.
  const isMember = sender && sender.kind !== "invitation" && !sender.removal;
  await fleet.offer({ entries: request.entries, enrolments }, isMember ? [] : expired);
  if (request.fleet !== fleet.place?.id) throw elsewhere;
  const { log, devices } = fleet;
  const reader = provenReader();
  const isPerson = reader?.kind === "person" && !reader.removal;
  const status = signAs(identity, answerTo(request.nonce), {
    head: log.head,
    seq: log.seq,
    version: reader && VERSION,
    knownAs: reader && devices.all.get(reader.key)?.name,
    cluster: reader && deps.cluster && encodeHubs(deps.cluster.hubs),
    faults: isPerson ? faultsOf(deps) : undefined,
    warnings: isPerson ? warningsOf(deps) : undefined,
  });
  if (!reader || !log.has(request.head)) return { status };
  const entries = log.after(request.head, reader.removal ? [reader.removal] : log.head);
  const differs = isPerson && request.digest !== undefined && request.digest !== devices.digest;
  return { status, records: { entries, enrolments: differs ? [...devices.enrolments.values()] : [] } };
}

/**
 * Starts to hold the log that begins with `first`, as its hub. An operator's fleet is obeyed too. One that a `sponsor`
 * asks for is only carried, and only while that peer holds `hub_link`.
 */
export async function carry(deps: FleetDeps, first: Entry, sponsor?: string): Promise<void> {
  const { fleet } = deps;
  const id = hashOf(first);
  if (new MembershipLog(id).accept([first]).length === 0)
    throw new Failure("fleet_invalid", "That is no fleet's first entry.");
  if (fleet.place?.viaCluster && fleet.place.id !== id && !sponsor) fleet.leave();
  if (fleet.place && fleet.place.id !== id) {
    // A `fleet create` that failed at another hub has left a fleet that nobody uses.
    const isUnused = !fleet.place.member && fleet.log.seq <= 1 && (!sponsor || sponsor === fleet.place.sponsor);
    const next = "A device holds one fleet. To end that one here: postern fleet leave";
    if (!isUnused) throw new Failure("fleet_taken", `This device holds the fleet ${fleet.log.state.name}. ${next}`);
    await leaveFleet(deps);
  }
  const { place } = fleet;
  if (!place || !sponsor || place.sponsor || place.viaCluster)
    fleet.enter({ head: [id], ...place, id, obeys: !sponsor, sponsor, viaCluster: undefined });
  await fleet.offer({ entries: [first] });
  await applyLog(deps);
  await deps.changed("fleet hub", { name: fleet.log.state.name, obeys: fleet.place?.obeys });
}
