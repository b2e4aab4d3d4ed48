import { setImmediate as turn } from "node:timers/promises";

/** How long synchronous work may keep other callers waiting. */
const SLICE_MS = 8;

/** For a long loop: `if (slice.isOver) await slice.pause()`. */
export class TimeSlice {
  #started = performance.now();

  get isOver(): boolean {
    return performance.now() - this.#started >= SLICE_MS;
  }

  /** Lets the event loop turn, and starts the next slice. */
  async pause(signal?: AbortSignal): Promise<void> {
    await turn(undefined, { signal });
    this.#started = performance.now();
  }
}

/** As `items.map`, with pauses for other callers. */
export async function mapInSlices<T, R>(items: readonly T[], work: (item: T) => R): Promise<R[]> {
  const [slice, results] = [new TimeSlice(), [] as R[]];
  for (const item of items) {
    if (slice.isOver) await slice.pause();
    results.push(work(item));
  }
  return results;
}

/** Runs `work` on each item, at most `atOnce` at a time. After a failure it starts no more, and waits for the rest. */
export async function forEachAtOnce<T>(
  items: readonly T[],
  atOnce: number,
  work: (item: T, index: number) => Promise<void>,
): Promise<void> {
  let next = 0;
  const lane = async (): Promise<void> => {
    try {
      for (const slice = new TimeSlice(); next < items.length; ) {
        await work(items[next] as T, next++);
        if (slice.isOver) await slice.pause();
      }
    } finally {
      next = items.length;
    }
  };
  for (const ended of await Promise.allSettled(Array.from({ length: atOnce }, lane)))
    if (ended.status === "rejected") throw ended.reason;
}
