import * as z from "zod";
import { usage } from "../lib/errors.ts";
import { grantSchema } from "../trust/grant.ts";
import { type Identity, randomToken, sha256 } from "../trust/keys.ts";
import { CallerStore, callerFile } from "./caller-store.ts";
import { checkedName, type Home } from "./home.ts";
import { readStored } from "./stored.ts";

/** Distinguishes a token from a placeholder API key, and lets secret scanners find one. */
export const TOKEN_PREFIX = "postern_";
const MAX_TOKENS = 256;

/** A subject is unique only at its issuer, so it is named with it. */
const subjectSchema = z.object({ issuer: z.string(), subject: z.string() });

type Subject = z.infer<typeof subjectSchema>;

const idOf = ({ issuer, subject }: Subject): string => JSON.stringify([issuer, subject]);

/**
 * `root` is the SHA-256 of the secret, used as a key id is for a peer. The secret is random, so it needs no salt.
 * The secret of a caller that signs in with `oauth` is given to nobody.
 */
const tokenSchema = z.object({
  root: z.string().length(43),
  oauth: subjectSchema.optional(),
  /** The root of the remote operator who let it in. It works only while that key is an operator. */
  admittedBy: z.string().optional(),
  grant: grantSchema.optional(),
});

/** A caller that cannot sign. */
export type Token = z.infer<typeof tokenSchema> & { name: string };

function readToken(home: Home, name: string): Token | undefined {
  const stored = readStored(callerFile(home, "token", name), tokenSchema);
  return stored && { name, ...stored };
}

export function newToken(name: string): { token: Token; secret: string } {
  const secret = TOKEN_PREFIX + randomToken(32);
  return { secret, token: { name: checkedName("token", name), root: sha256(secret) } };
}

export class Tokens extends CallerStore<Token> {
  constructor(home: Home, device: Identity) {
    super(home, device, "token", readToken, ({ root, oauth }) => (oauth ? [root, idOf(oauth)] : [root]));
  }

  withSecret(secret: string): Token | undefined {
    return this.withId(sha256(secret));
  }

  withSubject(subject: Subject): Token | undefined {
    return this.withId(idOf(subject));
  }

  override save(token: Token): void {
    if (!this.withId(token.root) && this.all().length >= MAX_TOKENS)
      throw usage(`There are ${MAX_TOKENS} tokens already. Remove one with: postern token remove NAME`);
    super.save(token);
  }
}
