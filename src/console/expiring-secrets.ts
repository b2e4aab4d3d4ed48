import { randomToken, sha256 } from "../trust/keys.ts";

const MAX_SECRETS = 16;

/** Secrets that expire. Only digests are kept, so that looking one up tells nothing by its timing. */
export class ExpiringSecrets {
  readonly #expiries = new Map<string, number>();

  /** Past the limit, the oldest secret is dropped. */
  issue(ttlMs: number): string {
    const secret = randomToken();
    this.#expiries.set(sha256(secret), performance.now() + ttlMs);
    for (const old of [...this.#expiries.keys()].slice(0, -MAX_SECRETS)) this.#expiries.delete(old);
    return secret;
  }

  has(secret: string): boolean {
    return (this.#expiries.get(sha256(secret)) ?? 0) > performance.now();
  }

  /** Like `has`, but uses the secret up. */
  spend(secret: string): boolean {
    return this.has(secret) && this.#expiries.delete(sha256(secret));
  }
}
