// Keeps a message from being used twice, without trusting any wall clock.
import crypto from "node:crypto";
import { LIMITS } from "../../protocol/limits.ts";
import { randomToken } from "../../trust/keys.ts";

/** A set of 48-bit numbers in one flat array: a tenth of the memory that a Set of nonces would hold. */
class Fingerprints {
  size = 0;
  #slots = new Float64Array(16);

  has(print: number): boolean {
    return this.#slots[this.#slotOf(print)] === print;
  }

  add(print: number): void {
    if (++this.size > this.#slots.length * 0.75) {
      const old = this.#slots;
      this.#slots = new Float64Array(old.length * 2);
      for (const kept of old) if (kept !== 0) this.#slots[this.#slotOf(kept)] = kept;
    }
    this.#slots[this.#slotOf(print)] = print;
  }

  #slotOf(print: number): number {
    let slot = print % this.#slots.length;
    while (this.#slots[slot] !== 0 && this.#slots[slot] !== print) slot = (slot + 1) % this.#slots.length;
    return slot;
  }
}

interface Epoch {
  token: string;
  /** The nonces accepted during it, by pinned key. */
  nonces: Map<string, Fingerprints>;
}

const newEpoch = (): Epoch => ({ token: randomToken(12), nonces: new Map() });

type Age = "fresh" | "epoch_stale" | "replayed" | "full";

export class Freshness {
  /** The current epoch and the one before, which are accepted, and one more whose nonces are still remembered. */
  #epochs: [Epoch, ...Epoch[]] = [newEpoch()];
  #started: number;
  /** Keeps a sender from choosing nonces that collide. */
  readonly #salt = randomToken();

  constructor(
    private readonly share: number = LIMITS.noncesPerEpoch,
    private readonly monotonic = (): number => performance.now(),
  ) {
    this.#started = monotonic();
  }

  get epoch(): string {
    const passed = Math.floor((this.monotonic() - this.#started) / LIMITS.epochMs);
    for (let turn = 0; turn < Math.min(passed, 3); turn++) this.#epochs = [newEpoch(), ...this.#epochs.slice(0, 2)];
    this.#started += passed * LIMITS.epochMs;
    return this.#epochs[0].token;
  }

  get secondsLeft(): number {
    return Math.max(1, Math.ceil((this.#started + LIMITS.epochMs - this.monotonic()) / 1000));
  }

  /** Spends the nonce only when it returns `fresh`. `root` is the pinned key whose share it counts against. */
  spend(root: string, epoch: string, nonce: string, { dryRun = false } = {}): Age {
    if (epoch !== this.epoch && epoch !== this.#epochs[1]?.token) return "epoch_stale";
    const print = 1 + Number.parseInt(crypto.hash("sha256", this.#salt + nonce).slice(0, 12), 16);
    if (this.#epochs.some(({ nonces }) => nonces.get(root)?.has(print))) return "replayed";
    const { nonces } = this.#epochs[0];
    const spent = nonces.get(root) ?? new Fingerprints();
    if (spent.size >= this.share) return "full";
    if (dryRun) return "fresh";
    spent.add(print);
    nonces.set(root, spent);
    return "fresh";
  }
}
