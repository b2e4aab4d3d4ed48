// A succession records a key rotation. Both keys sign it, so it needs no trusted channel.
import * as z from "zod";
import { checkedJwk, type Identity, type PublicJwk } from "../trust/keys.ts";
import { isValidDocument, signDocument } from "../trust/signed.ts";

/** A peer that has missed more rotations than this must pair again. */
export const MAX_SUCCESSIONS = 32;

/** Where a device publishes its own successions, and takes those of its peers. */
export const SUCCESSION_ROUTE = "/succession";

const successionSchema = z.object({
  version: z.literal(1),
  /** The `x` of the old key, and of the new one. */
  from: z.string().length(43),
  to: z.string().length(43),
  /** By the old key. */
  signature: z.string(),
  /** By the new key, so that nobody can claim a key that is not theirs. */
  accepted: z.string(),
});

export type Succession = z.infer<typeof successionSchema>;

/** Oldest first. */
export const successionsSchema = z.object({ successions: z.array(successionSchema).max(MAX_SUCCESSIONS) });

export function signSuccession(old: Identity, next: Identity): Succession {
  const body = { version: 1 as const, from: old.jwk.x, to: next.jwk.x };
  return { ...signDocument(old, "succession", body), accepted: signDocument(next, "accession", body).signature };
}

function successor(key: PublicJwk, { accepted, ...signed }: Succession): PublicJwk | undefined {
  if (!isValidDocument(key, "succession", signed)) return undefined;
  try {
    const next = checkedJwk({ kty: "OKP", crv: "Ed25519", x: signed.to });
    return isValidDocument(next, "accession", { ...signed, signature: accepted }) ? next : undefined;
  } catch {
    return undefined;
  }
}

/** The keys that have followed `key`, oldest first. It stops at the first succession that does not verify. */
export function keysAfter(key: PublicJwk, successions: Succession[]): PublicJwk[] {
  const keys: PublicJwk[] = [];
  for (const succession of successions) {
    const last = keys.at(-1) ?? key;
    if (succession.from !== last.x) continue;
    const next = successor(last, succession);
    if (!next) break;
    keys.push(next);
  }
  return keys;
}
