import { setImmediate as turn } from "node:timers/promises";

/** How long the work may keep others waiting. */
const SLICE_MS = 8;

/** Runs `work` on each item, at most `atOnce` at a time. After a failure it starts no more, and waits for the rest. */
export async function forEachAtOnce<T>(
  items: readonly T[],
  atOnce: number,
  work: (item: T, index: number) => Promise<void>,
): Promise<void> {
  let next = 0;
  const lane = async (): Promise<void> => {
    try {
      for (let resumed = performance.now(); next < items.length; ) {
        await work(items[next] as T, next++);
        if (performance.now() - resumed < SLICE_MS) continue;
        await turn();
        resumed = performance.now();
      }
    } finally {
      next = items.length;
    }
  };
  for (const ended of await Promise.allSettled(Array.from({ length: atOnce }, lane)))
    if (ended.status === "rejected") throw ended.reason;
}
