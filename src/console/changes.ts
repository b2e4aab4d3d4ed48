// Tells a page when to ask again. It carries no data, so a busy device or a slow reader queues nothing.
import { setTimeout as sleep } from "node:timers/promises";
import type { Perform } from "../doors/control.ts";
import type { Journal } from "../journal/journal.ts";

const PACE_MS = 200;
/** Output, health and expiry change without a record. */
const BEAT_MS = 2000;

export interface ActionDeps {
  journal: Journal;
  perform: Perform;
}

export type Topic = "journal" | "approvals" | "beat";

/** Yields each topic that has changed, as a line. Meanwhile a new call waits for its answer. */
export async function* changes(deps: ActionDeps, lasts: () => boolean): AsyncGenerator<Buffer> {
  const due = new Set<Topic>(["beat"]);
  const ended = new AbortController();
  const unsubscribe = deps.journal.subscribe(() => due.add("journal"));
  const beat = setInterval(() => due.add("beat"), BEAT_MS);
  const watching = deps.perform("approvalsWatch", {}, { emit: () => due.add("approvals"), signal: ended.signal });
  watching.catch(() => ended.abort());
  try {
    for (; lasts() && !ended.signal.aborted; await sleep(PACE_MS)) {
      const lines = [...due].map((topic) => `${topic}\n`).join("");
      due.clear();
      if (lines) yield Buffer.from(lines);
    }
  } finally {
    ended.abort();
    unsubscribe();
    clearInterval(beat);
  }
}
