// V8 lets some 32 MiB of dead buffers pile up before it looks for them, which is half of what a copy may add.
import v8 from "node:v8";
import vm from "node:vm";

const BETWEEN_BYTES = 4 * 1024 * 1024;

let passed = 0;
let collect: ((options?: { type: "minor" }) => void) | undefined;

/** Counts bytes that a copy has moved, and now and then has the young garbage collected. */
export function tidyAfter(bytes: number): void {
  passed += bytes;
  if (passed < BETWEEN_BYTES) return;
  passed = 0;
  collectGarbage({ type: "minor" });
}

export function collectGarbage(...options: [{ type: "minor" }?]): void {
  if (!collect) v8.setFlagsFromString("--expose-gc");
  collect ??= vm.runInNewContext("gc");
  collect?.(...options);
}
