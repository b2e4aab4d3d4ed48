// V8's defaults spend memory to save time. On a small device that is the wrong way round.
import v8 from "node:v8";
import { collectGarbage } from "../home/garbage.ts";
import type { Journal } from "../journal/journal.ts";

/** Changing a flag makes Node compile its own modules afresh, so it waits until the first of them are loaded. */
const SETTLE_MS = 500;
const IDLE_MS = 15_000;

/** Keeps the heap small under load, and hands back what is left over once the service falls idle. */
export function keepMemorySmall(journal: Journal): void {
  setTimeout(() => {
    for (const flag of ["--semi-space-growth-factor=1", "--optimize-for-size"]) v8.setFlagsFromString(flag);
    const idle = setTimeout(() => {
      // The second pass moves what the first left scattered.
      collectGarbage();
      collectGarbage();
    }, IDLE_MS).unref();
    journal.subscribe(() => idle.refresh());
  }, SETTLE_MS).unref();
}
