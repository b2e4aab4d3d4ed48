// Requests that admission refuses are counted, so that a flood of them costs one record a period.
import type { Counts, Entry } from "./record.ts";

const PERIOD_MS = 60_000;
const MAX_CALLERS = 100;
/** No caller can have this name. */
const OTHERS = "(others)";

class Tally {
  readonly #codes: Counts = {};
  readonly #callers = new Map<string, Counts>();

  add(code: string, caller: string | undefined): void {
    this.#codes[code] = (this.#codes[code] ?? 0) + 1;
    if (caller === undefined) return;
    const name = this.#callers.has(caller) || this.#callers.size < MAX_CALLERS ? caller : OTHERS;
    const counts = this.#callers.get(name);
    this.#callers.set(name, { ...counts, [code]: (counts?.[code] ?? 0) + 1 });
  }

  get counts(): { codes: Counts; callers: Record<string, Counts> } {
    return { codes: { ...this.#codes }, callers: Object.fromEntries(this.#callers) };
  }
}

export class Refusals {
  readonly #total = new Tally();
  #period: { tally: Tally; timer: NodeJS.Timeout } | undefined;

  constructor(private readonly write: (entry: Entry) => void) {}

  /** `code` is one of the device's own. `caller` is given only once a signature has shown who it is. */
  count(code: string, caller?: string): void {
    this.#period ??= { tally: new Tally(), timer: setTimeout(() => this.flush(), PERIOD_MS).unref() };
    this.#period.tally.add(code, caller);
    this.#total.add(code, caller);
  }

  /** Since the start: all refusals by code, and the signed ones by caller and code. */
  get totals(): Tally["counts"] {
    return this.#total.counts;
  }

  flush(): void {
    if (!this.#period) return;
    clearTimeout(this.#period.timer);
    this.write({ kind: "refusals", ...this.#period.tally.counts });
    this.#period = undefined;
  }
}
