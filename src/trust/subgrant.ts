// A sub-grant is a chain of links. The pinned key signs the first, and each holder may sign the next.
import * as z from "zod";
import { Failure } from "../lib/errors.ts";
import { fleetName } from "../protocol/fleet.ts";
import { LIMITS } from "../protocol/limits.ts";
import { type Permissions, permissionsSchema } from "./grant.ts";
import { checkedJwk, type Identity, type PublicJwk } from "./keys.ts";
import { isValidDocument, signDocument } from "./signed.ts";

/** For one link. Each folder's real path is looked up on every call. */
const MAX_FOLDERS = 32;

const linkSchema = z.strictObject({
  /** The `x` of the key that it is for. */
  subject: z.string(),
  /** What the signer calls that key's holder, for the journal. */
  name: fleetName.optional(),
  powers: permissionsSchema
    .omit({ env: true, toolFolders: true })
    .partial()
    .refine(({ read = [], write = [], sockets = [] }) => read.length + write.length + sockets.length <= MAX_FOLDERS),
  signature: z.string(),
});

const chainSchema = z.strictObject({
  version: z.literal(1),
  /** The id of the pinned key. */
  root: z.string(),
  links: z.array(linkSchema).min(1).max(LIMITS.subgrantDepth),
});

export type Chain = z.infer<typeof chainSchema>;

const invalid = (why: string): Failure => new Failure("signature_invalid", `The sub-grant does not hold: ${why}.`, 3);

/** A link is bound to one device and to the links before it, so it cannot be moved under a wider parent. */
const purposeOf = (device: string, { root, links }: Chain, index: number): string =>
  `sub-grant at ${device} under ${links[index - 1]?.signature ?? root}`;

/** The text that `Postern-Grant` carries. */
export const encodeChain = (chain: Chain): string => Buffer.from(JSON.stringify(chain)).toString("base64url");

export function decodeChain(text: string): Chain {
  try {
    return chainSchema.parse(JSON.parse(Buffer.from(text, "base64url").toString()));
  } catch {
    throw invalid(`it is damaged, or has more than ${LIMITS.subgrantDepth} links or ${MAX_FOLDERS} folders in one`);
  }
}

/** `parent` is the signer's own sub-grant, unless its key is the pinned one. */
export function extendChain(
  signer: Identity,
  device: string,
  parent: Chain | undefined,
  subject: PublicJwk,
  permissions: Partial<Permissions>,
  name?: string,
): Chain {
  const chain = parent ?? { version: 1, root: signer.jwk.kid, links: [] };
  if (chain.links.length >= LIMITS.subgrantDepth) {
    throw new Failure(
      "chain_too_long",
      `A chain has at most ${LIMITS.subgrantDepth} sub-grants. Have an earlier holder sign this one.`,
      2,
    );
  }
  const link = signDocument(signer, purposeOf(device, chain, chain.links.length), {
    subject: subject.x,
    name,
    powers: permissions,
  });
  return { ...chain, links: [...chain.links, link] };
}

/** Checks every link, and returns the keys after the pinned one. `device` has every key that the device has had. */
export function verifyChain(chain: Chain, pinned: PublicJwk, device: PublicJwk[]): PublicJwk[] {
  const keys: PublicJwk[] = [];
  for (const [index, link] of chain.links.entries()) {
    if (!device.some(({ kid }) => isValidDocument(keys.at(-1) ?? pinned, purposeOf(kid, chain, index), link))) {
      throw invalid(`link ${index + 1} was not signed for this device by the holder before it`);
    }
    try {
      keys.push(checkedJwk({ kty: "OKP", crv: "Ed25519", x: link.subject }));
    } catch {
      throw invalid(`link ${index + 1} is for a damaged or weak key`);
    }
  }
  return keys;
}
