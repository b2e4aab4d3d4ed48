// Divides the journal among callers, so that a day's records always fit under its size cap.
import * as z from "zod";
import type { Home } from "../home/home.ts";
import { Ledger } from "../home/ledger.ts";
import type { Clock } from "../lib/clock.ts";

const HOUR_MS = 3_600_000;
const DAY_HOURS = 24;
/** The fraction of the size cap that always holds records. The rest is slack, since whole files are removed. */
const KEPT = 3 / 4;
/** A caller is not throttled until it has written this many times the space that is still free. */
const BURST = 3;
/** This fraction of the cap always counts as free, so that busy callers cannot lock out a quiet one. */
const MIN_FREE = 1 / 128;
/** The usage that a crash may lose, as a fraction of the cap. */
const MAX_UNSAVED = 1 / 32;
const SAVE_MS = 60_000;

/**
 * Past its burst, a caller is throttled to the rate at which the free space would last a day. Anyone's writes reduce
 * that space, and so the rate.
 */
export class JournalQuota {
  /** Bytes by `HOUR CALLER`, where the hour counts from 1970. */
  readonly #ledger: Ledger<number>;
  /** Totals for the last 24 hours, recomputed each hour. */
  #day = { hour: Number.NaN, total: 0, callers: new Map<string, number>() };
  /** When each throttled caller may continue, by the monotonic clock. */
  readonly #due = new Map<string, number>();
  #unsaved = 0;

  constructor(
    home: Home,
    private readonly clock: Clock,
    private readonly cap: () => number,
  ) {
    this.#ledger = new Ledger(home.state("journal-quota.json"), z.number(), SAVE_MS);
  }

  /** How long a caller must wait before it causes another record. */
  waitMs(caller: string): number {
    const due = this.#due.get(caller);
    if (due === undefined) return 0;
    if (due > performance.now() && this.#isOver(caller)) return due - performance.now();
    this.#due.delete(caller);
    return 0;
  }

  charge(caller: string, bytes: number): void {
    const day = this.#today();
    const key = `${day.hour} ${caller}`;
    this.#ledger.set(key, (this.#ledger.entries.get(key) ?? 0) + bytes);
    day.callers.set(caller, (day.callers.get(caller) ?? 0) + bytes);
    day.total += bytes;
    this.#unsaved += bytes;
    if (this.#unsaved > this.cap() * MAX_UNSAVED) this.save();
    if (!this.#isOver(caller)) return;
    const from = Math.max(performance.now(), this.#due.get(caller) ?? 0);
    this.#due.set(caller, from + (bytes / this.#free()) * DAY_HOURS * HOUR_MS);
  }

  save(): void {
    this.#unsaved = 0;
    this.#ledger.flush();
  }

  #isOver(caller: string): boolean {
    return (this.#today().callers.get(caller) ?? 0) > BURST * this.#free();
  }

  #free(): number {
    return Math.max(this.cap() * KEPT - this.#today().total, this.cap() * MIN_FREE);
  }

  #today(): { hour: number; total: number; callers: Map<string, number> } {
    const hour = Math.floor(this.clock.now() / HOUR_MS);
    if (hour === this.#day.hour) return this.#day;
    const day = { hour, total: 0, callers: new Map<string, number>() };
    for (const [key, bytes] of this.#ledger.entries) {
      const [age, caller] = [hour - Number.parseInt(key, 10), key.slice(key.indexOf(" ") + 1)];
      // The age is negative if the operator has set the clock back.
      if (!(age >= 0 && age <= DAY_HOURS)) this.#ledger.entries.delete(key);
      else {
        day.callers.set(caller, (day.callers.get(caller) ?? 0) + bytes);
        day.total += bytes;
      }
    }
    this.#day = day;
    return day;
  }
}
