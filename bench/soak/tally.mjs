import crypto from "node:crypto";

const MAX_SHOWN = 20;

/** What one part of the soak draws, counts and finds. */
export class Tally {
  broken = [];
  #counts = new Map();
  #draws = 0;

  #started = performance.now();

  constructor(seed, short, mostMs) {
    Object.assign(this, { seed, short, mostMs });
  }

  /** Whether less than this share of the part's time has passed. The report says so if a loop ran out of it. */
  hasTime(share = 1) {
    if (performance.now() - this.#started < this.mostMs * share) return true;
    this.note("cut short by --minutes", "yes");
    return false;
  }

  /** A seeded whole number from 0 up to `limit`. */
  below(limit) {
    return Number.parseInt(crypto.hash("sha256", `${this.seed} ${this.#draws++}`).slice(0, 8), 16) % limit;
  }

  count(what, more = 1) {
    this.#counts.set(what, (this.#counts.get(what) ?? 0) + more);
  }

  note(what, figure) {
    this.#counts.set(what, figure);
  }

  /** `seen` is shown if the promise does not hold. */
  holds(condition, promise, seen) {
    if (!condition)
      this.broken.push(seen === undefined ? promise : `${promise}: ${JSON.stringify(seen).slice(0, 600)}`);
  }

  lines() {
    return [
      ...[...this.#counts].map(([what, figure]) => `${what}: ${figure}`),
      ...this.broken.slice(0, MAX_SHOWN).map((promise) => `BROKEN: ${promise}`),
    ];
  }
}
