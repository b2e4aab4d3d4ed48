import * as z from "zod";
import { messageOf, usage } from "../lib/errors.ts";
import { removeFile } from "../lib/fs/files.ts";
import { log } from "../lib/log.ts";
import { type Grant, grantSchema, type Permissions } from "../trust/grant.ts";
import { type Identity, randomToken, sha256 } from "../trust/keys.ts";
import { checkedName, type Home } from "./home.ts";
import { readStored, storedNames, writeCaller } from "./stored.ts";
import { isOwnGrant } from "./successions.ts";

/** Distinguishes a token from a placeholder API key, and lets secret scanners find one. */
export const TOKEN_PREFIX = "postern_";
const MAX_TOKENS = 256;

/** A caller that cannot sign. */
interface Token {
  name: string;
  /** The SHA-256 of its secret, used as a key id is for a peer. The secret is random, so it needs no salt. */
  root: string;
  grant?: Grant;
}

const tokenSchema = z.object({ root: z.string().length(43), grant: grantSchema.optional() });

export function newToken(name: string): { token: Token; secret: string } {
  const secret = TOKEN_PREFIX + randomToken(32);
  return { secret, token: { name: checkedName("token", name), root: sha256(secret) } };
}

/** The bearer tokens. Only the holder of the home's lock uses this. */
export class Tokens {
  readonly #byRoot = new Map<string, { token: Token; isValidGrant?: boolean }>();

  constructor(
    private readonly home: Home,
    private readonly device: Identity,
  ) {
    for (const name of storedNames(home.config("tokens"))) {
      try {
        const stored = readStored(this.#fileOf(name), tokenSchema);
        if (stored) this.#byRoot.set(stored.root, { token: { name, ...stored } });
      } catch (error) {
        log("warn", `The token ${name} is not admitted. ${messageOf(error)}`);
      }
    }
  }

  all(): Token[] {
    return [...this.#byRoot.values()].map(({ token }) => token).sort((a, b) => a.name.localeCompare(b.name));
  }

  find(name: string): Token | undefined {
    return this.all().find((token) => token.name === name);
  }

  withSecret(secret: string): Token | undefined {
    return this.#byRoot.get(sha256(secret))?.token;
  }

  /** The permissions in a token's grant, if this device signed it. The grant may have expired. */
  powers(root: string): Permissions | undefined {
    const entry = this.#byRoot.get(root);
    if (!entry?.token.grant) return undefined;
    entry.isValidGrant ??= isOwnGrant(this.home, this.device.jwk, root, entry.token.grant);
    return entry.isValidGrant ? entry.token.grant.powers : undefined;
  }

  save(token: Token): void {
    const { name, ...stored } = token;
    if (!this.#byRoot.has(token.root) && this.#byRoot.size >= MAX_TOKENS)
      throw usage(`There are ${MAX_TOKENS} tokens already. Remove one with: postern token remove NAME`);
    writeCaller(this.#fileOf(name), stored);
    this.#byRoot.set(token.root, { token });
  }

  remove({ name, root }: Token): void {
    removeFile(this.#fileOf(name));
    this.#byRoot.delete(root);
  }

  #fileOf(name: string): string {
    return this.home.config("tokens", `${checkedName("token", name)}.json`);
  }
}
