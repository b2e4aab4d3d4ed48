import { type Peer, rootOf } from "../home/pins.ts";
import type { Permissions } from "../trust/grant.ts";
import { derivedIdentity, type Identity, type PublicJwk } from "../trust/keys.ts";
import { canonical } from "../trust/signed.ts";
import { decodeChain, encodeChain, extendChain } from "../trust/subgrant.ts";

/** Signs a sub-grant of what this key holds at a peer. The peer is not asked. */
export function subgrantAt(
  self: Identity,
  peer: Peer,
  subject: PublicJwk,
  permissions: Partial<Permissions>,
  name?: string,
): string {
  const held = peer.subgrant === undefined ? undefined : decodeChain(peer.subgrant);
  return encodeChain(extendChain(self, peer.key.kid, held, subject, permissions, name));
}

/**
 * A separate key for a client with fewer permissions. The same permissions give the same key, so an editor that
 * restarts finds its jobs again, and one with other permissions never sees them.
 */
export function narrowed(self: Identity, peer: Peer, permissions: Partial<Permissions>): [Identity, Peer] {
  const identity = derivedIdentity(self, canonical([rootOf(peer), { ...permissions, expires: undefined }]));
  return [identity, { ...peer, subgrant: subgrantAt(self, peer, identity.jwk, permissions) }];
}
