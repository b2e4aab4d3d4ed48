import v8 from "node:v8";
import { collectGarbage } from "../home/garbage.ts";
import type { Journal } from "../journal/journal.ts";

const IDLE_MS = 15_000;

/** Hands memory back once the service falls idle. Under load V8's frugal mode would cost a third of the calls. */
export function shrinkWhenIdle(journal: Journal): void {
  const idle = setTimeout(() => {
    v8.setFlagsFromString("--optimize-for-size");
    // The second pass moves what the first left scattered.
    collectGarbage();
    collectGarbage();
    v8.setFlagsFromString("--no-optimize-for-size");
  }, IDLE_MS).unref();
  journal.subscribe(() => idle.refresh());
}
