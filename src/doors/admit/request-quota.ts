// What one pinned key, with its sub-grants, may have under way at once.
import { LIMITS } from "../../protocol/limits.ts";

/** One request's part of its key's share. */
export interface Share {
  /** Whether the key has room for this many more. */
  fits(bytes: number): boolean;
  /** Counts bytes that are in memory for the request: its body, and its answer until that is read. */
  hold(bytes: number): void;
  release(): void;
}

export class RequestQuota {
  readonly #held = new Map<string, { requests: number; bytes: number }>();

  /** Undefined if the key has all the requests under way that it may. */
  take(root: string): Share | undefined {
    const held = this.#held.get(root) ?? { requests: 0, bytes: 0 };
    if (held.requests >= LIMITS.requestsPerKey) return undefined;
    held.requests++;
    this.#held.set(root, held);
    let own = 0;
    return {
      fits: (bytes) =>
        held.bytes + bytes <= LIMITS.bytesAssured ||
        (held.bytes + bytes <= LIMITS.bytesPerKey && this.#bytesInAll() + bytes <= LIMITS.bytesInAll),
      hold(bytes) {
        own += bytes;
        held.bytes += bytes;
      },
      release: () => {
        held.bytes -= own;
        if (--held.requests === 0) this.#held.delete(root);
      },
    };
  }

  /** Answers can take a key past its share. That must not cost the others their room. */
  #bytesInAll(): number {
    let sum = 0;
    for (const { bytes } of this.#held.values()) sum += Math.min(bytes, LIMITS.bytesPerKey);
    return sum;
  }
}
