// V8 sizes its heap for a machine that has memory to spare, and a service cannot choose the flags that it starts with.
import { constants, type NodeGCPerformanceDetail, PerformanceObserver } from "node:perf_hooks";
import v8 from "node:v8";
import { collectGarbage } from "../lib/garbage.ts";

const IDLE_MS = 15_000;
/** Both halves. V8 would go on to 32 MiB, which makes no call faster. */
const YOUNG_BYTES = 8 * 1024 * 1024;

/** Under load V8's frugal mode would cost a third of the calls. */
function shrink(): void {
  v8.setFlagsFromString("--optimize-for-size");
  // The second pass moves what the first left scattered.
  collectGarbage();
  collectGarbage();
  v8.setFlagsFromString("--no-optimize-for-size");
}

/** Caps the young generation, and hands memory back once the service has stopped making garbage. */
export function keepHeapSmall(): void {
  const idle = setTimeout(shrink, IDLE_MS).unref();
  v8.setFlagsFromString("--heap-growing-percent=50");
  new PerformanceObserver((list) => {
    const young = v8.getHeapSpaceStatistics().find((space) => space.space_name === "new_space");
    v8.setFlagsFromString(`--semi-space-growth-factor=${(young?.space_size ?? 0) < YOUNG_BYTES ? 2 : 1}`);
    const collections = list.getEntries() as unknown as { detail: NodeGCPerformanceDetail }[];
    if (collections.some(({ detail }) => !(detail.flags & constants.NODE_PERFORMANCE_GC_FLAGS_FORCED))) idle.refresh();
  }).observe({ type: "gc" });
}
