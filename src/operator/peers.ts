import { httpUrl } from "../home/config-schema.ts";
import { checkedName } from "../home/home.ts";
import type { Peer } from "../home/pins.ts";
import { usage } from "../trust/errors.ts";
import type { Powers } from "../trust/grant.ts";
import { checkedJwk, type PublicJwk } from "../trust/keys.ts";
import { decodeChain } from "../trust/subgrant.ts";
import { refuseTakenName } from "./callers.ts";
import { changed, type Parts } from "./parts.ts";

export interface PeerSummary {
  name: string;
  kid: string;
  url?: string;
  grant?: Powers;
  expired: boolean;
}

function summary({ pins, clock }: Parts, { name, key, url }: Peer): PeerSummary {
  const grant = pins.powers(key.kid);
  return { name, kid: key.kid, url, grant, expired: (grant?.expires ?? Infinity) <= clock.now() };
}

/** Refuses a pin that would replace a key, or give one key two names. */
export function checkPin(parts: Parts, name: string, key: PublicJwk): void {
  const { pins } = parts;
  refuseTakenName(parts, checkedName("peer", name));
  const [sameName, sameKey] = [pins.find(name), pins.withKid(key.kid)];
  if (sameName && sameName !== sameKey) {
    throw usage(`${name} is pinned to another key. If it was really replaced, first run: postern peer remove ${name}`);
  }
  if (sameKey && sameName !== sameKey) throw usage(`That key is already pinned as ${sameKey.name}.`);
}

export const actions = {
  /** Pinning the same key again changes only the address and the sub-grant. */
  async peerAdd(parts: Parts, input: { name: string; key: unknown; url?: string }): Promise<PeerSummary> {
    const [name, key] = [input.name, checkedJwk(input.key)];
    checkPin(parts, name, key);
    // What `postern subgrant` prints is the peer's key, with its address and the chain.
    const { subgrant, url } = input.key as { subgrant?: string; url?: string };
    if (subgrant !== undefined && decodeChain(subgrant).links.at(-1)?.subject !== parts.identity.jwk.x) {
      throw usage("That sub-grant was signed for another key. Give its signer what `postern id` prints here.");
    }
    input.url ??= url;
    if (input.url !== undefined && !httpUrl.safeParse(input.url).success) {
      throw usage(`"${input.url}" is not an address. Give one like http://127.0.0.1:7717.`);
    }
    const before = parts.pins.find(name);
    const peer = { ...before, name, key, subgrant, url: input.url ? new URL(input.url).origin : before?.url };
    parts.pins.save(peer);
    await changed(parts, "peer add", { name, key: key.x, url: peer.url });
    return summary(parts, peer);
  },

  peerList: (parts: Parts, _: object): PeerSummary[] => parts.pins.all().map((peer) => summary(parts, peer)),

  /** The posture stays, so that removing and pinning a key again does not wash it. */
  async peerRemove(parts: Parts, { name }: { name: string }): Promise<void> {
    parts.pins.remove(parts.pins.named(name).name);
    await changed(parts, "peer remove", { name });
  },
};
