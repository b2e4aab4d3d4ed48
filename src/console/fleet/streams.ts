// Holds one stream to each device, on which that device reports its summary.
import { setTimeout as sleep } from "node:timers/promises";
import { Failure, messageOf } from "../../lib/errors.ts";
import { type Summary, summarySchema } from "../../operator/service/summary.ts";
import { fanOut } from "../../peers/fan-out.ts";
import { isConnectionLost, type Operate } from "../../peers/operator.ts";

export const ANSWER_TIMEOUT_MS = 20_000;
/** The wait grows with the number of devices that are away, so that all together are tried 20 times a second at most. */
const RETRY_MS = { min: 2000, forEach: 50, refused: 30_000 };

export interface Followed {
  /** A device that is `refused` was reached, and would not report. */
  state: "connecting" | "connected" | "offline" | "refused";
  /** The last that it reported. */
  summary?: Summary;
  fault?: string;
  /** When its stream ended. Absent if it never had one. */
  lostAt?: string;
}

export class DeviceStreams {
  readonly devices = new Map<string, Followed>();
  readonly #stops = new Map<string, AbortController>();
  #away = 0;

  /** `onChange` is also told the device's state before the change. */
  constructor(
    private readonly operatorAt: (name: string) => Operate,
    private readonly onChange: (name: string, before: Followed["state"]) => void,
  ) {}

  /** Follows these devices, and no others. */
  follow(names: string[]): void {
    const wanted = new Set(names);
    for (const [name, stop] of this.#stops) {
      if (wanted.has(name)) continue;
      stop.abort();
      this.#stops.delete(name);
      this.devices.delete(name);
    }
    const added = new Map(
      names.flatMap((name) => (this.#stops.has(name) ? [] : [[name, new AbortController()] as const])),
    );
    for (const [name, stop] of added) {
      this.#stops.set(name, stop);
      this.devices.set(name, { state: "connecting" });
    }
    // A device counts as done with its first news, so that only so many handshakes run at once.
    void fanOut([...added.keys()], (name) => {
      const { signal } = added.get(name) as AbortController;
      return new Promise<void>((resolve) => void this.#keepOpen(name, signal, resolve).finally(resolve));
    });
  }

  async #keepOpen(name: string, stopped: AbortSignal, onNews: () => void): Promise<void> {
    let now: Followed = { state: "connecting" };
    const update = (next: Followed): void => {
      const before = now.state;
      now = next;
      onNews();
      if (stopped.aborted) return;
      this.devices.set(name, now);
      this.onChange(name, before);
    };
    while (!stopped.aborted) {
      const error = await this.#read(name, stopped, (summary) => update({ state: "connected", summary }));
      const state = !error || isConnectionLost(error) ? "offline" : "refused";
      const lostAt = now.state === "connected" ? new Date().toISOString() : now.lostAt;
      update({ state, summary: now.summary, lostAt, fault: state === "refused" ? messageOf(error) : undefined });
      const wait = Math.max(state === "refused" ? RETRY_MS.refused : RETRY_MS.min, ++this.#away * RETRY_MS.forEach);
      await sleep(wait * (1 + Math.random()), 0, { signal: stopped }).catch(() => {});
      this.#away--;
    }
  }

  /** Resolves when the stream has ended, with the error if it failed. */
  async #read(name: string, stopped: AbortSignal, onSummary: (summary: Summary) => void): Promise<unknown> {
    const silent = new AbortController();
    const timer = setTimeout(() => silent.abort(), ANSWER_TIMEOUT_MS);
    const end = (): void => silent.abort();
    function emit(event: unknown): void {
      clearTimeout(timer);
      const summary = summarySchema.safeParse(event).data;
      if (!summary)
        throw new Failure("peer_newer", `What ${name} reports cannot be read. Upgrade postern on both sides.`);
      onSummary(summary);
    }
    stopped.addEventListener("abort", end);
    try {
      await this.operatorAt(name)("summaryWatch", {}, { emit, signal: silent.signal, via: "console" });
    } catch (error) {
      if (!silent.signal.aborted) return error;
    } finally {
      clearTimeout(timer);
      stopped.removeEventListener("abort", end);
      end();
    }
    return undefined;
  }
}
