import canonicalize from "canonicalize";
import { attempt } from "../lib/errors.ts";
import { type Identity, type PublicJwk, signText, verifyText } from "./keys.ts";

/** A JSON object with a signature over the RFC 8785 form of its other members. */
export type Signed<T> = T & { signature: string };

/** RFC 8785. */
export const canonical = (value: unknown): string => canonicalize(value) ?? "";

/** The purpose is signed too, so that a signature on one kind of document is worthless on another. */
const input = (purpose: string, body: object): string => `postern ${purpose}\n${canonical(body)}`;

export const signDocument = <T extends object>(
  signer: Identity,
  purpose: string,
  body: T,
  sign = signText,
): Signed<T> => ({
  ...body,
  signature: sign(signer, input(purpose, body)),
});

export function isValidDocument(
  signer: PublicJwk,
  purpose: string,
  { signature, ...body }: Signed<object>,
  verify = verifyText,
): boolean {
  // What has no canonical form, such as half a surrogate pair, was never signed.
  return attempt(() => verify(signer, input(purpose, body), signature)) ?? false;
}
