// V8 lets some 32 MiB of dead buffers pile up before it looks for them, which is half of what a copy may add.
import v8 from "node:v8";
import vm from "node:vm";

const MIB = 1024 * 1024;
/** Over what one copy has in flight: a buffer that outlives two collections is kept far longer. */
const BETWEEN_BYTES = 8 * MIB;
/** Some are promoted all the same. A whole collection frees them, and takes fifty times as long. */
const MOST_KEPT_BYTES = 20 * MIB;

let passed = 0;
/** The least that buffers have held since the last whole collection. */
let least = Number.POSITIVE_INFINITY;
let collect: ((options?: { type: "minor" }) => void) | undefined;

/** Counts bytes that a copy has moved, and now and then has the garbage collected. */
export function tidyAfter(bytes: number): void {
  passed += bytes;
  if (passed < BETWEEN_BYTES) return;
  passed = 0;
  const held = v8.getHeapStatistics().external_memory;
  least = Math.min(least, held);
  if (held - least < MOST_KEPT_BYTES) collectGarbage({ type: "minor" });
  else {
    least = Number.POSITIVE_INFINITY;
    collectGarbage();
  }
}

export function collectGarbage(...options: [{ type: "minor" }?]): void {
  if (!collect) v8.setFlagsFromString("--expose-gc");
  collect ??= vm.runInNewContext("gc");
  collect?.(...options);
}
