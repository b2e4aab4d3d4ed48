// Pins and removes peers: by hand, or by joining with their invitation.

import * as z from "zod";
import type { Gate } from "../../gate/gate.ts";
import type { Postures } from "../../gate/state/postures.ts";
import type { ConfigFile } from "../../home/config/config.ts";
import { httpUrl } from "../../home/config/schema.ts";
import type { FleetStore } from "../../home/fleet.ts";
import { checkedName } from "../../home/home.ts";
import { type Peer, rootOf } from "../../home/pins.ts";
import { messageOf, usage } from "../../lib/errors.ts";
import { join } from "../../peers/pairing.ts";
import type { Invitation } from "../../protocol/invitation.ts";
import { addressesOf, hasAddress, MAX_HUBS, type Route, routeOf, routeSchema } from "../../protocol/route.ts";
import { checkedJwk, type Identity, jwkOf, type PublicJwk } from "../../trust/keys.ts";
import { decodeChain } from "../../trust/subgrant.ts";
import type { Changed, Network } from "../action.ts";
import { type CallerStores, forgetApprovals, refuseTakenName, type SigningDeps } from "../grants/callers.ts";
import { keepAnOperator, keepAWayWithout, type LockoutDeps } from "../remote/lockout.ts";
import { approverOf } from "./approver.ts";

export interface PeerDeps extends SigningDeps, LockoutDeps {
  gate: Gate;
  fleet: FleetStore;
  postures: Postures;
}

interface JoinDeps extends CallerStores {
  config: ConfigFile;
  identity: Identity;
  changed: Changed;
  network?: Network;
}

function summary({ pins, clock, gate }: PeerDeps, peer: Peer) {
  const { name, key, url } = peer;
  const grant = pins.powers(key.kid);
  const expired = (grant?.expires ?? Infinity) <= clock.now();
  const operator = (peer.operator !== undefined && gate.deps.isOperator(rootOf(peer))) || undefined;
  return { name, kid: key.kid, url, addresses: addressesOf(peer), operator, grant, expired };
}

export const checkName = (deps: CallerStores, name: string): void => refuseTakenName(deps, checkedName("peer", name));

/** Refuses a pin that would replace a key, give one key two names, or bring back one that was rotated away. */
export function checkPin(deps: CallerStores, name: string, key: PublicJwk): void {
  checkName(deps, name);
  const [sameName, sameKey] = [deps.pins.find(name), deps.pins.withId(key.kid)];
  if (sameKey && sameKey.key.kid !== key.kid)
    throw usage(`${sameKey.name} has rotated that key away. Use its new one.`);
  if (sameName && sameName !== sameKey) {
    throw usage(`${name} is pinned to another key. If it was really replaced, first run: postern peer remove ${name}`);
  }
  if (sameKey && sameName !== sameKey) throw usage(`That key is already pinned as ${sameKey.name}.`);
}

/** The log would take such a pin away again. */
export function refuseRemoved({ fleet }: { fleet: FleetStore }, ...keys: (PublicJwk | undefined)[]): void {
  if (!keys.some((key) => key && fleet.removedKeys.has(key.kid))) return;
  const next = "That machine needs new ones: there, run `postern key rotate`, and move any certs/approver.json away.";
  throw usage(`That key was removed from the fleet ${fleet.log.state.name}. ${next}`);
}

/** The pins of the machines that have or had these keys (JWK `x`). A machine's two keys go together. */
export function pinsOf({ pins, fleet }: PeerDeps, keys: string[]): Set<Peer> {
  if (keys.length === 0) return new Set();
  const named = new Set(keys);
  const found = [
    ...keys.flatMap((key) => pins.withId(jwkOf(key).kid) ?? []),
    // A pin remembers only so many of its earlier keys.
    ...pins.all().filter((peer) => named.has(peer.fleet?.key ?? "")),
  ];
  // A person whose passphrase key was replaced stays in the fleet.
  const staying = fleet.log.state.present().map(({ key }) => pins.withId(jwkOf(key).kid));
  const owners = found.flatMap(({ approverOf: name }) => (name && pins.find(name)) || []);
  return new Set([...owners.filter((owner) => !staying.includes(owner)), ...found]);
}

/** Unpins a peer and its approver key, whose name it returns. Its posture stays, so that pinning it again does not clear that. */
export function forgetPeer(deps: PeerDeps, peer: Peer): string | undefined {
  const { pins, postures } = deps;
  const posture = postures.of(rootOf(peer));
  if (peer.former && posture.readings.length > 0) postures.set(peer.key.kid, posture);
  pins.remove(peer.name);
  const approver = approverOf(deps, peer.name);
  if (approver) pins.remove(approver.name);
  return approver?.name;
}

const offeredSchema = routeSchema.extend({ subgrant: z.string().optional() });

export const actions = {
  /** Pinning the same key again changes only the address and the sub-grant. */
  async peerAdd(deps: PeerDeps, input: { name: string; key: unknown; url?: string }) {
    const [name, key] = [input.name, checkedJwk(input.key)];
    checkPin(deps, name, key);
    refuseRemoved(deps, key);
    // What `postern subgrant` prints is the peer's key, with its address and the chain.
    const { subgrant, ...route } = offeredSchema.safeParse(input.key).data ?? {};
    if (subgrant !== undefined && decodeChain(subgrant).links.at(-1)?.subject !== deps.identity.jwk.x) {
      throw usage("That sub-grant was signed for another key. Give its signer what `postern id` prints here.");
    }
    const url = input.url ?? route.url;
    if (url !== undefined && !httpUrl.safeParse(url).success) {
      throw usage(`"${url}" is not an address. Give one like http://127.0.0.1:7717.`);
    }
    const before = deps.pins.find(name);
    keepAWayWithout(deps, name);
    const known = routeOf(hasAddress(route) ? route : (before ?? {}));
    // A typed address takes the place of all direct ones. The hubs stay.
    const typed = input.url && { url: new URL(input.url).origin, otherUrls: undefined, tls: undefined };
    const peer = { ...before, name, key, subgrant, ...known, ...typed };
    deps.pins.save(peer);
    await deps.changed("peer add", { name, key: key.x, url: peer.url });
    const warnings = [
      before?.subgrant && !subgrant && `The sub-grant at ${name} is dropped. To keep it, give its file to --key.`,
      typed && new URL(url ?? "").href !== `${typed.url}/` && `Of the address, only ${typed.url} is used.`,
    ].filter((warning) => typeof warning === "string" && warning !== "") as string[];
    return { ...summary(deps, peer), warnings };
  },

  peerList: (deps: PeerDeps, _: object) => deps.pins.all().map((peer) => summary(deps, peer)),

  /** Also withdraws its invitation. */
  async peerRemove(deps: PeerDeps, { name }: { name: string }): Promise<void> {
    const { pins, invitations } = deps;
    const { fleet, approverOf: owner = name } = pins.find(name) ?? {};
    if (fleet) {
      const member = pins.find(owner)?.fleet?.name ?? owner;
      const next = `Remove it everywhere with \`postern fleet remove ${member}\`, or shut it out here with \`postern revoke ${name}\`.`;
      throw usage(`The fleet's log names ${name}, so it would be pinned again. ${next}`);
    }
    keepAnOperator(deps, name, approverOf(deps, name)?.name);
    keepAWayWithout(deps, name);
    const approver = !invitations.withdraw(name) || pins.find(name) ? forgetPeer(deps, pins.named(name)) : undefined;
    await deps.changed("peer remove", { name, approver });
    forgetApprovals(deps.gate, name);
  },

  /** Removes a machine that a fleet has removed, on a device that does not follow its log. Returns the names that it had. */
  async peerRemoveKeys(deps: PeerDeps, { keys }: { keys: string[] }): Promise<string[]> {
    const found = [...pinsOf(deps, keys)].filter(({ fleet }) => !fleet);
    const sponsor = found.find((peer) => rootOf(peer) === deps.fleet.place?.sponsor);
    if (sponsor) {
      const hubs = deps.fleet.log.state.hubs.map(({ name }) => name).join(",");
      throw usage(
        `It carries the fleet under the grant of ${sponsor.name}. Take that over with: postern fleet hub ${hubs}`,
      );
    }
    for (const { name } of found) if (deps.pins.find(name)) await actions.peerRemove(deps, { name });
    return found.map(({ name }) => name);
  },

  /** The name that an inviting device will get here. It is checked before joining, so a clash uses up no invitation. */
  joinName(deps: JoinDeps, input: { name?: string; offered: string; key: string; hub?: boolean }): string {
    const key = checkedJwk(jwkOf(input.key));
    if (key.kid === deps.identity.jwk.kid) throw usage("This device made the invitation. Run join on the other one.");
    const known = deps.pins.withId(key.kid);
    const plain = input.offered.replace(/[^\p{L}\p{N}_.-]+/gu, "-").replace(/^[_.-]+/, "");
    const name = input.name ?? known?.name ?? (plain.slice(0, 64) || "device");
    try {
      checkPin(deps, name, known?.key ?? key);
    } catch (error) {
      throw usage(`${messageOf(error)}\nTo give the inviting device another name here, add --name NAME.`);
    }
    if (input.hub && deps.config.current.hubs.filter((hub) => hub !== name).length >= MAX_HUBS) {
      throw usage(`A device has at most ${MAX_HUBS} hubs. Remove one from "hubs" in the config.`);
    }
    return name;
  },

  /** Sends a join request for a remote operator. At the device, the command line sends it without the lock. */
  joinSend: ({ identity }: JoinDeps, { invitation }: { invitation: Invitation }) => join(identity, invitation),

  /** Pins the inviting device. Returns whether a service is running here. */
  async joined(
    deps: JoinDeps,
    input: {
      name: string;
      knownAs: string;
      key: PublicJwk;
      route: Route;
      hub?: boolean;
      approver?: true;
      operator?: true;
    },
  ): Promise<boolean> {
    const { pins, config } = deps;
    const { name, key, route } = input;
    checkPin(deps, name, key);
    const before = pins.find(name);
    const fleet = before?.fleet && { ...before.fleet, paired: true as const };
    const peer = { ...before, name, key, fleet, knownAs: input.knownAs, subgrant: undefined, ...routeOf(route) };
    pins.save(input.approver ? { ...peer, answeredFor: true, operated: input.operator } : peer);
    if (input.hub) config.edit([["hubs"], [...new Set([...config.current.hubs, name])]]);
    await deps.changed("join", { name, key: key.x, url: route.url });
    return deps.network !== undefined;
  },
};
