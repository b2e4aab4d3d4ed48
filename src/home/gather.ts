import type { IncomingMessage } from "node:http";
import { finished } from "node:stream/promises";

/** The body of a message that declares its length. Each piece is garbage at once, so only one copy is ever held. */
export async function gather(incoming: IncomingMessage, length: number): Promise<Buffer<ArrayBuffer>> {
  const bytes = Buffer.allocUnsafe(length);
  let filled = 0;
  await finished(incoming.on("data", (piece: Buffer) => (filled += piece.copy(bytes, filled))));
  return bytes.subarray(0, filled);
}
