// A caller's repeated denials are counted, so that a flood of them costs a few records a period.
import type { Entry } from "./record.ts";

const PERIOD_MS = 60_000;
/** For each caller, tool and code in one period. */
const MAX_RECORDED = 10;
/** Counted calls that stay in memory for `postern why`. */
const MAX_REMEMBERED = 200;

type Count = Extract<Entry, { kind: "denials" }>["counts"][number];
type Period = { kinds: Map<string, Count & { recorded: number }>; timer: NodeJS.Timeout };

export class Denials {
  readonly #periods = new Map<string, Period>();
  readonly #remembered = new Map<string, Entry>();

  /** While a caller `isHeldBack`, none of its denials gets a record, and their count waits too. */
  constructor(
    private readonly write: (entry: Entry) => void,
    private readonly isHeldBack: (caller: string) => boolean,
  ) {}

  /** Counts a denial in place of its record, if it is one too many. Says whether it did. */
  count(entry: Entry): boolean {
    if (entry.kind !== "call" && entry.kind !== "effect") return false;
    const { caller } = entry;
    const isCall = entry.kind === "call";
    // A denial with no effect is how a call ended, which is always recorded.
    const denial = isCall
      ? entry.objections?.find(({ decision }) => decision === "deny")
      : entry.effect && entry.denial;
    if (!denial || (!isCall && !this.isHeldBack(caller))) return false;
    const { layer, code } = denial;
    // A caller can make up any number of tools' names.
    const tool = isCall && code !== "tool_not_granted" ? entry.tool : undefined;
    const { kinds } = this.#periodOf(caller);
    const kind = kinds.get(`${tool} ${code}`) ?? { tool, layer, code, count: 0, recorded: 0 };
    kinds.set(`${tool} ${code}`, kind);
    if (kind.recorded < MAX_RECORDED && !this.isHeldBack(caller)) {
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
    const onTimer = (): void => (this.isHeldBack(caller) ? void period.timer.refresh() : this.#end(caller));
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
