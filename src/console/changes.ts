// Tells the page when to reload its data. It carries no data, so a busy device or a slow reader queues nothing.
import { setTimeout as sleep } from "node:timers/promises";
import type { Channel } from "../operator/action.ts";
import type { FleetActions } from "./fleet/fleet.ts";

const MIN_INTERVAL_MS = 200;
/** Output, health and expiry change without a journal record, so the page also reloads at each "beat". */
const HEARTBEAT_MS = 2000;

export interface ActionDeps {
  /** `on` names the device, in a console for several. */
  perform(action: string, input: unknown, channel: Channel, on?: string): Promise<unknown>;
  /** Set on a remote operator's machine: what --on named, and the fleet's actions if that is several devices. */
  remote?: { target: string; fleet?: FleetActions };
  /** Journals an action of the operator's. */
  record(action: string, detail: Record<string, unknown>): Promise<void>;
}

export type Topic = "journal" | "approvals" | "fleet" | "beat";

/** Yields each topic that has changed, as a line. While it runs, the operator counts as watching for approvals. */
export async function* changes(deps: ActionDeps, isOpen: () => boolean): AsyncGenerator<Buffer> {
  const due = new Set<Topic>(["beat"]);
  const ended = new AbortController();
  const beat = setInterval(() => due.add("beat"), HEARTBEAT_MS);
  const end = (): void => ended.abort();
  deps.perform("changesWatch", {}, { emit: (topic) => due.add(topic as Topic), signal: ended.signal }).then(end, end);
  try {
    for (; isOpen() && !ended.signal.aborted; await sleep(MIN_INTERVAL_MS)) {
      const lines = [...due].map((topic) => `${topic}\n`).join("");
      due.clear();
      if (lines) yield Buffer.from(lines);
    }
  } finally {
    ended.abort();
    clearInterval(beat);
  }
}
