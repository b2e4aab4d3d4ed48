// Bounds the requests that one pinned key, with its sub-grants, has running, and the memory that they hold.
import { LIMITS } from "../../protocol/limits.ts";

/** One request's part of its key's quota. */
export interface Reservation {
  /** Whether the key has room for this many more bytes. */
  fits(bytes: number): boolean;
  /** Counts bytes that are in memory for the request: its body, and its answer until that is read. */
  add(bytes: number): void;
  release(): void;
}

export class RequestQuota {
  readonly #held = new Map<string, { requests: number; bytes: number }>();

  /** Undefined if the key is at its limit of requests. */
  reserve(root: string): Reservation | undefined {
    const held = this.#held.get(root) ?? { requests: 0, bytes: 0 };
    if (held.requests >= LIMITS.requestsPerKey) return undefined;
    held.requests++;
    this.#held.set(root, held);
    let own = 0;
    return {
      fits: (bytes) =>
        held.bytes + bytes <= LIMITS.bytesAssured ||
        (held.bytes + bytes <= LIMITS.bytesPerKey && this.#bytesInAll() + bytes <= LIMITS.bytesInAll),
      add(bytes) {
        own += bytes;
        held.bytes += bytes;
      },
      release: () => {
        held.bytes -= own;
        if (--held.requests === 0) this.#held.delete(root);
      },
    };
  }

  /** Answers can take a key past its quota. The excess is not counted, so that it takes no room from other keys. */
  #bytesInAll(): number {
    let sum = 0;
    for (const { bytes } of this.#held.values()) sum += Math.min(bytes, LIMITS.bytesPerKey);
    return sum;
  }
}
