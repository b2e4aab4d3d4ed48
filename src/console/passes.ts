import { randomToken, sha256 } from "../trust/keys.ts";

const MAX_PASSES = 16;

/** Secrets that expire. Only digests are kept, so that looking one up tells nothing by its timing. */
export class Passes {
  readonly #expiries = new Map<string, number>();

  /** Beyond the bound, the oldest one ends. */
  issue(lifeMs: number): string {
    const secret = randomToken();
    this.#expiries.set(sha256(secret), performance.now() + lifeMs);
    for (const old of [...this.#expiries.keys()].slice(0, -MAX_PASSES)) this.#expiries.delete(old);
    return secret;
  }

  holds(secret: string): boolean {
    return (this.#expiries.get(sha256(secret)) ?? 0) > performance.now();
  }

  /** As `holds`, but only once. */
  spend(secret: string): boolean {
    return this.holds(secret) && this.#expiries.delete(sha256(secret));
  }
}
