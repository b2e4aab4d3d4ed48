// A pool for the buffers of a copy's chunks, which all have one size. Without it, page faults and garbage collection
// nearly double the device's CPU time for a download.
import type { IncomingMessage } from "node:http";
import { finished } from "node:stream/promises";

const MAX_SPARE = 4;
const MIN_BYTES = 1024 * 1024;

/** Weak references, so that the memory is freed once the copy is over. */
let spare: WeakRef<ArrayBuffer>[] = [];

/** Like `Buffer.allocUnsafe`: it may hold another caller's old bytes, so use only the part that you have filled. */
export function bufferOf(length: number): Buffer<ArrayBuffer> {
  const found = length >= MIN_BYTES && spare.find((one) => one.deref()?.byteLength === length);
  if (!found) return Buffer.allocUnsafe(length);
  spare = spare.filter((one) => one !== found);
  return Buffer.from(found.deref() as ArrayBuffer);
}

/** Returns a buffer to the pool. Call it once, when nothing will read the buffer again. */
export function reuse({ buffer }: Uint8Array): void {
  if (buffer.byteLength >= MIN_BYTES) spare = [new WeakRef(buffer as ArrayBuffer), ...spare].slice(0, MAX_SPARE);
}

/** Reads a body of a declared length straight into one buffer, so that it is never in memory twice. */
export async function gather(incoming: IncomingMessage, length: number): Promise<Buffer<ArrayBuffer>> {
  const bytes = bufferOf(length);
  let filled = 0;
  await finished(incoming.on("data", (piece: Buffer) => (filled += piece.copy(bytes, filled))));
  return bytes.subarray(0, filled);
}
