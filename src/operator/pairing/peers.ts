import * as z from "zod";
import type { Gate } from "../../gate/gate.ts";
import type { Postures } from "../../gate/state/postures.ts";
import { httpUrl } from "../../home/config/schema.ts";
import { checkedName } from "../../home/home.ts";
import type { Invitations } from "../../home/invitations.ts";
import { type Peer, rootOf } from "../../home/pins.ts";
import type { Clock } from "../../lib/clock.ts";
import { usage } from "../../lib/errors.ts";
import { addressesOf, hasAddress, routeOf, routeSchema } from "../../protocol/route.ts";
import type { Permissions } from "../../trust/grant.ts";
import { checkedJwk, type Identity, type PublicJwk } from "../../trust/keys.ts";
import { decodeChain } from "../../trust/subgrant.ts";
import type { Changed } from "../action.ts";
import { type CallerStores, forgetApprovals, refuseTakenName } from "../grants/callers.ts";
import { approverOf } from "./approver.ts";

export interface PeerDeps extends CallerStores {
  identity: Identity;
  clock: Clock;
  gate: Gate;
  postures: Postures;
  invitations: Invitations;
  changed: Changed;
}

interface PeerSummary {
  name: string;
  kid: string;
  url?: string;
  /** Its direct addresses and hubs, for display. */
  addresses: string[];
  grant?: Permissions;
  expired: boolean;
}

function summary({ pins, clock }: PeerDeps, peer: Peer): PeerSummary {
  const { name, key, url } = peer;
  const grant = pins.powers(key.kid);
  return {
    name,
    kid: key.kid,
    url,
    addresses: addressesOf(peer),
    grant,
    expired: (grant?.expires ?? Infinity) <= clock.now(),
  };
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

const offeredSchema = routeSchema.extend({ subgrant: z.string().optional() });

export const actions = {
  /** Pinning the same key again changes only the address and the sub-grant. */
  async peerAdd(
    deps: PeerDeps,
    input: { name: string; key: unknown; url?: string },
  ): Promise<PeerSummary & { warnings: string[] }> {
    const [name, key] = [input.name, checkedJwk(input.key)];
    checkPin(deps, name, key);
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

  peerList: (deps: PeerDeps, _: object): PeerSummary[] => deps.pins.all().map((peer) => summary(deps, peer)),

  /** Also removes its invitation and approver key. Its posture stays, so that pinning it again does not clear that. */
  async peerRemove(deps: PeerDeps, { name }: { name: string }): Promise<void> {
    const { pins, postures, invitations } = deps;
    if (!invitations.withdraw(name) || pins.find(name)) {
      const peer = pins.named(name);
      const posture = postures.of(rootOf(peer));
      if (peer.former && posture.readings.length > 0) postures.set(peer.key.kid, posture);
      pins.remove(name);
    }
    const approver = approverOf(deps, name);
    if (approver) pins.remove(approver.name);
    await deps.changed("peer remove", { name, approver: approver?.name });
    forgetApprovals(deps.gate, name);
  },
};
