import * as z from "zod";
import type { RateLimit } from "../../home/config/schema.ts";
import type { Home } from "../../home/home.ts";
import { Ledger } from "../../home/ledger.ts";
import { milliseconds } from "../../lib/duration.ts";
import { listed } from "../../trust/grant.ts";
import type { Caller } from "../../trust/scope.ts";

const windowSchema = z.object({ ends: z.number(), calls: z.number() });
type Window = z.infer<typeof windowSchema>;
type Counter = { key: string; limit: RateLimit; window: Window };
export type ExceededLimit = RateLimit & { waitMs: number };

/** Counts each pinned key's calls against the policy's limits, in windows that open with the first call. */
export class Rates {
  readonly #ledger: Ledger<Window>;

  constructor(home: Home) {
    this.#ledger = new Ledger(home.state("rates.json"), windowSchema, 5000);
  }

  /** The exceeded limit with the longest wait, if any. `names` are the tool's, from `namesOf`. */
  exceeded(limits: RateLimit[], caller: Caller, names: string[], now: number): ExceededLimit | undefined {
    return this.#windows(limits, caller, names, now)
      .filter(({ limit, window }) => window.calls >= limit.calls)
      .map(({ limit, window }) => ({ ...limit, waitMs: window.ends - now }))
      .sort((a, b) => b.waitMs - a.waitMs)[0];
  }

  count(limits: RateLimit[], caller: Caller, names: string[], now: number): void {
    for (const { key, limit, window } of this.#windows(limits, caller, names, now)) {
      this.#ledger.set(key, { ...window, calls: window.calls + 1 });
      // A full window is saved at once, so that not even a crash reopens it.
      if (window.calls + 1 === limit.calls) this.flush(now);
    }
  }

  flush(now: number): void {
    for (const [key, { ends }] of this.#ledger.entries) if (ends <= now) this.#ledger.entries.delete(key);
    this.#ledger.flush();
  }

  #windows(limits: RateLimit[], caller: Caller, names: string[], now: number): Counter[] {
    return limits
      .filter(({ tools, callers }) => listed(callers, caller.name) && names.some((name) => listed(tools, name)))
      .map((limit) => {
        const key = `${caller.root} ${limit.tools} ${limit.per}`;
        const open = this.#ledger.entries.get(key);
        const window = open && open.ends > now ? open : { ends: now + milliseconds(limit.per), calls: 0 };
        return { key, limit, window };
      });
  }
}
