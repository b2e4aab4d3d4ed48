// Replay protection that needs no wall clock. A request names an epoch, a random token that the device replaces each
// minute, and a nonce. Only recent epochs are accepted, so only their nonces need to be remembered.
import crypto from "node:crypto";
import type { Duplex } from "node:stream";
import { CONNECTION_EPOCH_PREFIX, connectionEpoch } from "../../protocol/connection-epoch.ts";
import { LIMITS } from "../../protocol/limits.ts";
import { randomToken } from "../../trust/keys.ts";

/** An open-addressing set of 48-bit hashes, which takes a tenth of the memory of a Set of nonces. */
class HashSet {
  size = 0;
  #slots = new Float64Array(16);

  has(hash: number): boolean {
    return this.#slots[this.#slotOf(hash)] === hash;
  }

  add(hash: number): void {
    if (++this.size > this.#slots.length * 0.75) {
      const old = this.#slots;
      this.#slots = new Float64Array(old.length * 2);
      for (const kept of old) if (kept !== 0) this.#slots[this.#slotOf(kept)] = kept;
    }
    this.#slots[this.#slotOf(hash)] = hash;
  }

  #slotOf(hash: number): number {
    let slot = hash % this.#slots.length;
    while (this.#slots[slot] !== 0 && this.#slots[slot] !== hash) slot = (slot + 1) % this.#slots.length;
    return slot;
  }
}

interface Epoch {
  token: string;
  /** The nonces accepted during it, by pinned key. */
  nonces: Map<string, HashSet>;
}

const newEpoch = (): Epoch => ({ token: randomToken(12), nonces: new Map() });

type NonceCheck = "fresh" | "epoch_stale" | "replayed" | "full";

export class Freshness {
  /** The current epoch and the one before, which are accepted, and one more whose nonces are still remembered. */
  #epochs: [Epoch, ...Epoch[]] = [newEpoch()];
  #started: number;
  readonly #connectedAt = new WeakMap<Duplex, number>();
  /** Keeps a sender from choosing nonces that collide. */
  readonly #salt = randomToken();

  constructor(
    private readonly noncesPerKey: number = LIMITS.noncesPerEpoch,
    private readonly monotonic = (): number => performance.now(),
  ) {
    this.#started = monotonic();
  }

  get epoch(): string {
    const passed = Math.floor((this.monotonic() - this.#started) / LIMITS.epochMs);
    for (let i = 0; i < Math.min(passed, 3); i++) this.#epochs = [newEpoch(), ...this.#epochs.slice(0, 2)];
    this.#started += passed * LIMITS.epochMs;
    return this.#epochs[0].token;
  }

  /** Call it when a TLS connection has been made. */
  connected(socket: Duplex): void {
    this.#connectedAt.set(socket, this.monotonic());
  }

  /** A connection's own epoch stands for the current one, but for no longer than a nonce is sure to be remembered. */
  epochOf(named: string, socket: Duplex): string {
    if (!named.startsWith(CONNECTION_EPOCH_PREFIX)) return named;
    const age = this.monotonic() - (this.#connectedAt.get(socket) ?? Number.NEGATIVE_INFINITY);
    return age < 2 * LIMITS.epochMs && named === connectionEpoch(socket) ? this.epoch : named;
  }

  get secondsLeft(): number {
    return Math.max(1, Math.ceil((this.#started + LIMITS.epochMs - this.monotonic()) / 1000));
  }

  /** Spends the nonce only when it returns `fresh`. `root` is the pinned key whose quota it counts against. */
  spend(root: string, epoch: string, nonce: string, { dryRun = false } = {}): NonceCheck {
    if (epoch !== this.epoch && epoch !== this.#epochs[1]?.token) return "epoch_stale";
    const hash = 1 + Number.parseInt(crypto.hash("sha256", this.#salt + nonce).slice(0, 12), 16);
    if (this.#epochs.some(({ nonces }) => nonces.get(root)?.has(hash))) return "replayed";
    const { nonces } = this.#epochs[0];
    const spent = nonces.get(root) ?? new HashSet();
    if (spent.size >= this.noncesPerKey) return "full";
    if (dryRun) return "fresh";
    spent.add(hash);
    nonces.set(root, spent);
    return "fresh";
  }
}
