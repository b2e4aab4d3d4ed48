import * as z from "zod";
import { httpUrl } from "../../home/config/schema.ts";
import { checkedName } from "../../home/home.ts";
import { type Peer, rootOf } from "../../home/pins.ts";
import { usage } from "../../lib/errors.ts";
import { addressesOf, hasAddress, routeOf, routeSchema } from "../../protocol/route.ts";
import type { Permissions } from "../../trust/grant.ts";
import { checkedJwk, type PublicJwk } from "../../trust/keys.ts";
import { decodeChain } from "../../trust/subgrant.ts";
import { forgetApprovals, refuseTakenName } from "../grants/callers.ts";
import { changed, type Parts } from "../parts.ts";
import { approverOf } from "./approver.ts";

interface PeerSummary {
  name: string;
  kid: string;
  url?: string;
  /** Every way to it, for people. */
  addresses: string[];
  grant?: Permissions;
  expired: boolean;
}

function summary({ pins, clock }: Parts, peer: Peer): PeerSummary {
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

export const checkName = (parts: Parts, name: string): void => refuseTakenName(parts, checkedName("peer", name));

/** Refuses a pin that would replace a key, give one key two names, or bring back one that was rotated away. */
export function checkPin(parts: Parts, name: string, key: PublicJwk): void {
  checkName(parts, name);
  const [sameName, sameKey] = [parts.pins.find(name), parts.pins.withId(key.kid)];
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
    parts: Parts,
    input: { name: string; key: unknown; url?: string },
  ): Promise<PeerSummary & { warnings: string[] }> {
    const [name, key] = [input.name, checkedJwk(input.key)];
    checkPin(parts, name, key);
    // What `postern subgrant` prints is the peer's key, with its address and the chain.
    const { subgrant, ...route } = offeredSchema.safeParse(input.key).data ?? {};
    if (subgrant !== undefined && decodeChain(subgrant).links.at(-1)?.subject !== parts.identity.jwk.x) {
      throw usage("That sub-grant was signed for another key. Give its signer what `postern id` prints here.");
    }
    const url = input.url ?? route.url;
    if (url !== undefined && !httpUrl.safeParse(url).success) {
      throw usage(`"${url}" is not an address. Give one like http://127.0.0.1:7717.`);
    }
    const before = parts.pins.find(name);
    const known = routeOf(hasAddress(route) ? route : (before ?? {}));
    // A typed address takes the place of all direct ones. The hubs stay.
    const typed = input.url && { url: new URL(input.url).origin, otherUrls: undefined, tls: undefined };
    const peer = { ...before, name, key, subgrant, ...known, ...typed };
    parts.pins.save(peer);
    await changed(parts, "peer add", { name, key: key.x, url: peer.url });
    const warnings = [
      before?.subgrant && !subgrant && `The sub-grant at ${name} is dropped. To keep it, give its file to --key.`,
      typed && new URL(url ?? "").href !== `${typed.url}/` && `Of the address, only ${typed.url} is used.`,
    ].filter((warning) => typeof warning === "string" && warning !== "") as string[];
    return { ...summary(parts, peer), warnings };
  },

  peerList: (parts: Parts, _: object): PeerSummary[] => parts.pins.all().map((peer) => summary(parts, peer)),

  /** The posture stays, so that removing and pinning a key again does not wash it. Its open invitation and its approver key go too. */
  async peerRemove(parts: Parts, { name }: { name: string }): Promise<void> {
    const { pins, postures, invitations } = parts;
    if (!invitations.withdraw(name) || pins.find(name)) {
      const peer = pins.named(name);
      const posture = postures.of(rootOf(peer));
      if (peer.former && posture.readings.length > 0) postures.set(peer.key.kid, posture);
      pins.remove(name);
    }
    const approver = approverOf(parts, name);
    if (approver) pins.remove(approver.name);
    await changed(parts, "peer remove", { name, approver: approver?.name });
    forgetApprovals(parts, name);
  },
};
