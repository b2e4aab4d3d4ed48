// Joins a fleet: as a device, as a person, or as a new operator with the recovery key.
import os from "node:os";
import { isDeepStrictEqual } from "node:util";
import type { Place } from "../../home/fleet.ts";
import { attempt, codeOf, Failure, messageOf, usage } from "../../lib/errors.ts";
import { exchangeLog, syncLog } from "../../peers/fleet.ts";
import type { Target } from "../../peers/reach.ts";
import {
  type Address,
  type Change,
  type ChangeOf,
  checkedFleetName,
  memberSecret,
  personChange,
  plainName,
  type Records,
  signAs,
  signEnrolment,
  signerOf,
} from "../../protocol/fleet.ts";
import { type Invitation, invitationKey } from "../../protocol/invitation.ts";
import { LIMITS } from "../../protocol/limits.ts";
import { type HubRoute, urlsOf } from "../../protocol/route.ts";
import { suffixed } from "../../trust/fleet-devices.ts";
import { isLoopback } from "../../trust/hosts.ts";
import { type Identity, jwkOf, randomToken } from "../../trust/keys.ts";
import { MembershipLog, signEntry } from "../../trust/membership.ts";
import { listenAt, ownRoute } from "../pairing/addresses.ts";
import { applyLog, type FleetDeps } from "./apply.ts";

export interface JoinInput {
  invitation: Invitation;
  name?: string;
  listen?: string;
  /** This machine's passphrase key, if the invitation makes it an operator's. */
  operator?: ChangeOf<"person">["operator"];
}

export const ownName = ({ config }: Pick<FleetDeps, "config">): string =>
  plainName(config.current.name ?? os.hostname());

/** Where callers reach this device without a hub. */
function ownAddress(deps: FleetDeps): Address {
  const route = attempt(() => ownRoute(deps)) ?? {};
  const isPublic = (url: string): boolean =>
    !isLoopback(new URL(url).hostname) || deps.config.current.publicUrl !== undefined;
  const [url, ...otherUrls] = urlsOf(route).filter(isPublic);
  return JSON.parse(JSON.stringify(url ? { url, otherUrls, tls: route.tls } : {}));
}

/** What a device does before it serves callers through a hub: tells it its addresses, and takes the entries that it has missed. */
export async function catchUp(deps: FleetDeps, hub: string, via?: HubRoute): Promise<void> {
  const { fleet, pins } = deps;
  const [member, peer] = [fleet.place?.member, pins.find(hub)];
  if (member?.kind !== "device" || !peer?.fleet) return;
  const [own, address] = [fleet.devices.enrolments.get(member.key), ownAddress(deps)];
  if (own && !isDeepStrictEqual(own.address, address)) {
    const { signature: _, ...body } = { ...own, address, serial: own.serial + 1 };
    await fleet.offer({ enrolments: [signAs(signerOf(member.secret), "enrolment", body)] });
  }
  const { version } = await syncLog(fleet, via ? { ...via, name: hub, key: jwkOf(via.key) } : peer, {
    timeoutMs: 2 * LIMITS.connectMs,
  });
  if (version === undefined)
    throw new Failure(
      "fleet_unknown",
      "The hub does not know this device. Its invitation was used up, withdrawn or expired.",
    );
}

/** Does something with the first of the hubs that can be reached. */
async function atAnyHub<T>(hubs: Target[], use: (hub: Target) => Promise<T>): Promise<T> {
  const faults: string[] = [];
  for (const hub of hubs) {
    try {
      return await use(hub);
    } catch (error) {
      if (!["peer_unreachable", "key_changed", "fleet_unknown", "fleet_behind"].includes(codeOf(error) ?? ""))
        throw error;
      faults.push(messageOf(error));
    }
  }
  throw new Failure(
    "peer_unreachable",
    `${faults.join("\n")}\nThe invitation was not used up. Run the same command again.`,
    3,
  );
}

/** The changes with which the recovery key puts one operator in the place of all others. */
function replaceOperators(log: MembershipLog, name: string, person: ChangeOf<"person">): Change[] {
  const { state } = log;
  const lost = [...state.people.values()].filter(({ operator, key }) => operator && key !== person.key);
  const earlier = state.present().filter(({ key }) => key === person.key);
  const keys = [
    ...lost.flatMap(({ id, key }) => [id, key]),
    ...earlier.map(({ id }) => id),
    ...[...state.operators].filter((key) => key !== state.recovery && key !== person.operator?.key),
    ...state.open().flatMap(({ kind, key }) => (kind === "add" ? key : [])),
  ];
  const isTaken = state.present().some((other) => other.name === name && !keys.includes(other.id));
  const free = isTaken ? suffixed(name.slice(0, 31), person.key) : name;
  return [{ kind: "remove", keys }, { kind: "add", key: person.id, name: free, operator: true }, person];
}

const REMOVED = "If this machine was removed from the fleet, it needs a new key first: postern key rotate";

export async function joinFleet(deps: FleetDeps, { invitation, name, listen, operator }: JoinInput) {
  const { fleet, identity } = deps;
  const { key: id, fleet: { head, role } = { head: [], role: "device" } } = invitation;
  const invited = invitationKey(invitation.secret);
  const memberId = role === "recovery" ? randomToken(32) : invited.jwk.x;
  const secret = memberSecret(identity, memberId);
  const member: Place["member"] = { kind: role === "device" ? role : "person", key: identity.jwk.x, secret };
  const held = fleet.place?.viaCluster ? undefined : fleet.place;
  const mayRejoin = held?.member?.secret === secret || (role === "recovery" && held?.member?.kind === "person");
  if (held && (held.id !== id || (held.member && !mayRejoin)))
    throw usage(`This machine is already in the fleet ${fleet.log.state.name}. To end that first: postern fleet leave`);
  const chosen = checkedFleetName(member.kind, name ?? ownName(deps));
  if (listen !== undefined) await listenAt(deps, listen);

  const log = new MembershipLog(id, held ? fleet.log.entries : []);
  const signer = signerOf(secret);
  const enrolments = role === "device" ? [signEnrolment(identity, signer, invited, chosen, ownAddress(deps))] : [];
  const refused = (): Failure => {
    const next = `An operator can make another with: postern fleet ${role === "device" ? "invite" : "add NAME"}`;
    return new Failure(
      "invitation_used",
      `The invitation is used up, has expired or was withdrawn. ${next}\n${REMOVED}`,
    );
  };

  async function enrolAt(hub: Target): Promise<string | undefined> {
    const pull = async (sender: Identity, sent: Partial<Records> = { enrolments }) => {
      const { records, status } = await exchangeLog(hub, log, sender, sent);
      log.accept(records?.entries ?? []);
      if (records && !log.has(head)) throw new Failure("fleet_behind", `${hub.name} lacks a part of the fleet's log.`);
      return records && status;
    };
    const known = await pull(signer);
    if (known) return role === "device" ? known.knownAs : log.state.present().find((one) => one.id === memberId)?.name;
    if (role === "device" || !(await pull(invited))) return undefined;
    if (operator && log.state.removed.has(operator.key))
      throw usage(
        "This machine's passphrase key was removed from the fleet. Move certs/approver.json away, and try again.",
      );
    if (role !== "recovery" && log.state.present().some(({ key }) => key === member?.key))
      throw usage("This key is already in the fleet under another name.");
    const person = personChange(identity, memberId, operator);
    const changes = role === "recovery" ? replaceOperators(log, chosen, person) : [person];
    if (log.state.removed.has(person.key) || log.accept([signEntry(invited, log, changes)]).length === 0)
      return undefined;
    return (await pull(signer)) && log.state.people.get(memberId)?.name;
  }

  // The invitation's hubs may have been replaced since, which a log that is already here knows.
  const hubs = [...log.state.hubs, ...(invitation.hubs ?? [])];
  const knownAs = await atAnyHub(
    hubs.map((hub) => ({ ...hub, name: "The fleet's hub", key: jwkOf(hub.key) })),
    enrolAt,
  );
  if (!knownAs) throw refused();
  if (fleet.place?.viaCluster) fleet.leave();
  fleet.enter({
    id,
    head: log.head,
    member,
    obeys: role === "device" || held?.obeys === true,
    sponsor: role === "device" ? undefined : held?.sponsor,
    unapplied: true,
  });
  await fleet.offer({ entries: log.entries, enrolments });
  await applyLog(deps);
  await deps.changed("fleet join", { name: log.state.name, as: knownAs });
  const tags = fleet.devices.all.get(member.key)?.tags;
  return { fleet: log.state.name, id, knownAs, tags, serving: deps.network !== undefined };
}
