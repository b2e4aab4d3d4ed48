// The chunks of a copy have one size, so their buffers are used again. New ones would cost a third of its time, in
// page faults and in collections.
import type { IncomingMessage } from "node:http";
import { finished } from "node:stream/promises";

const MAX_SPARE = 4;
const MIN_BYTES = 1024 * 1024;

/** Weak, so that they go once the copy is over. */
let spare: WeakRef<ArrayBuffer>[] = [];

/** It may hold old bytes, so only what was written to it may be read. */
export function bufferOf(length: number): Buffer<ArrayBuffer> {
  const found = length >= MIN_BYTES && spare.find((one) => one.deref()?.byteLength === length);
  if (!found) return Buffer.allocUnsafe(length);
  spare = spare.filter((one) => one !== found);
  return Buffer.from(found.deref() as ArrayBuffer);
}

/** Once for each buffer, when nothing will read it again. */
export function reuse({ buffer }: Uint8Array): void {
  if (buffer.byteLength >= MIN_BYTES) spare = [new WeakRef(buffer as ArrayBuffer), ...spare].slice(0, MAX_SPARE);
}

/** The body of a message that declares its length. Each piece is garbage at once, so only one copy is ever held. */
export async function gather(incoming: IncomingMessage, length: number): Promise<Buffer<ArrayBuffer>> {
  const bytes = bufferOf(length);
  let filled = 0;
  await finished(incoming.on("data", (piece: Buffer) => (filled += piece.copy(bytes, filled))));
  return bytes.subarray(0, filled);
}
