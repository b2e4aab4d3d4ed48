// Counts repeated denials and refusals, so that a flood of them costs only a few records a minute.
import type { Counts, Entry } from "./record.ts";

const PERIOD_MS = 60_000;
/** For each caller, tool and code in one period. */
const MAX_RECORDED = 10;
/** Counted calls that stay in memory for `postern why`. */
const MAX_REMEMBERED = 200;
const MAX_CALLERS = 100;
/** No caller can have this name. */
const OTHERS = "(others)";

type Count = Extract<Entry, { kind: "denials" }>["counts"][number];
type Period = { kinds: Map<string, Count & { recorded: number }>; timer: NodeJS.Timeout };

/** Calls that the gate denied. A caller's first few of each kind in a period get a record, and the rest a count. */
export class Denials {
  readonly #periods = new Map<string, Period>();
  readonly #remembered = new Map<string, Entry>();

  /** While a caller is throttled, its denials get no records, and the record of their count is postponed. */
  constructor(
    private readonly write: (entry: Entry) => void,
    private readonly isThrottled: (caller: string) => boolean,
  ) {}

  /** Returns true if the entry is a denial that was counted, and so must not be written. */
  count(entry: Entry): boolean {
    if (entry.kind !== "call" && entry.kind !== "effect") return false;
    const { caller } = entry;
    const isCall = entry.kind === "call";
    // A denial without `effect` says how a call ended, and is always recorded.
    const denial = isCall
      ? entry.objections?.find(({ decision }) => decision === "deny")
      : entry.effect && entry.denial;
    if (!denial || (!isCall && !this.isThrottled(caller))) return false;
    const { layer, code } = denial;
    // A caller can invent any number of tool names, so those share one counter.
    const tool = isCall && code !== "tool_not_granted" ? entry.tool : undefined;
    const { kinds } = this.#periodOf(caller);
    const kind = kinds.get(`${tool} ${code}`) ?? { tool, layer, code, count: 0, recorded: 0 };
    kinds.set(`${tool} ${code}`, kind);
    if (kind.recorded < MAX_RECORDED && !this.isThrottled(caller)) {
      kind.recorded++;
      return false;
    }
    kind.count++;
    if (isCall) this.#remembered.set(entry.id, entry);
    if (this.#remembered.size > MAX_REMEMBERED) this.#remembered.delete(this.#remembered.keys().next().value ?? "");
    return true;
  }

  /** The verdict on a call that was only counted, if it is one of the latest. */
  remembered(id: string): Entry | undefined {
    return this.#remembered.get(id);
  }

  flush(): void {
    for (const caller of this.#periods.keys()) this.#end(caller);
  }

  #periodOf(caller: string): Period {
    const onTimer = (): void => (this.isThrottled(caller) ? void period.timer.refresh() : this.#end(caller));
    const period: Period = this.#periods.get(caller) ?? {
      kinds: new Map(),
      timer: setTimeout(onTimer, PERIOD_MS).unref(),
    };
    this.#periods.set(caller, period);
    return period;
  }

  #end(caller: string): void {
    const { kinds, timer } = this.#periods.get(caller) as Period;
    clearTimeout(timer);
    this.#periods.delete(caller);
    const counts = [...kinds.values()].flatMap(({ recorded: _, ...kind }) => (kind.count > 0 ? [kind] : []));
    if (counts.length > 0) this.write({ kind: "denials", caller, counts: counts.sort((a, b) => b.count - a.count) });
  }
}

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

/** Requests that were refused before the gate, such as for a bad signature. They are only ever counted. */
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
