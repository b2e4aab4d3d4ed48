// A file's bytes by position, in bounded memory.
import fs from "node:fs";
import { Readable } from "node:stream";
import { promisify } from "node:util";
import { codeOf } from "../../lib/errors.ts";

/** What is read at once, without leaving the event loop. Most files are smaller. */
export const HEAD_BYTES = 64 * 1024;
const CHUNK_BYTES = 256 * 1024;

const readLater = promisify(fs.read);

export interface Bytes {
  head: Buffer;
  /** Short only at the end. It may use `scratch`, which spares a long scan a heap of garbage. */
  read(position: number, length: number, scratch?: Buffer): Buffer | Promise<Buffer>;
  size(): number | Promise<number>;
  /** Whether reading has met the end of a gzip file that is cut short. */
  truncated?(): boolean;
}

/** `check` is called before each read past the head, and throws to stop. Only a worker may ask for `blocking`. */
export function fileBytes(fd: number, size: number, check: () => void, blocking = false): Bytes {
  // One byte more, to notice a file that has grown.
  const room = Buffer.allocUnsafe(Math.min(size + 1, HEAD_BYTES));
  const head = room.subarray(0, fs.readSync(fd, room, 0, room.length, 0));
  if (head.length < room.length) {
    return { head, read: (position, length) => head.subarray(position, position + length), size: () => head.length };
  }
  return {
    head,
    read(position, length, scratch) {
      if (position + length <= head.length) return head.subarray(position, position + length);
      check();
      const into = scratch ?? Buffer.allocUnsafe(length);
      if (blocking) return into.subarray(0, fs.readSync(fd, into, 0, length, position));
      return readLater(fd, into, 0, length, position).then(({ bytesRead }) => into.subarray(0, bytesRead));
    },
    size: () => fs.fstatSync(fd).size,
  };
}

/** Each chunk is valid until the next is asked for. */
export async function* chunks(bytes: Bytes, from = 0, to = Infinity, most = CHUNK_BYTES): AsyncGenerator<Buffer> {
  const scratch = bytes.head.length < HEAD_BYTES ? undefined : Buffer.allocUnsafe(most);
  for (let position = from; position < to; ) {
    const chunk = await bytes.read(position, Math.min(most, to - position), scratch);
    if (chunk.length === 0) return;
    position += chunk.length;
    yield chunk;
  }
}

export const isGzip = ({ head }: Bytes): boolean => head[0] === 0x1f && head[1] === 0x8b && head[2] === 8;

/** What a gzip file holds. Reading on is cheap; reading far back starts again from the top. */
export async function gunzipped(packed: Bytes, check: () => void): Promise<Bytes> {
  const { createGunzip } = await import("node:zlib");
  let truncated = false;
  // A stream reads ahead, and `chunks` uses one buffer again and again.
  async function* copies(): AsyncGenerator<Buffer> {
    for await (const chunk of chunks(packed)) yield Buffer.from(chunk);
  }
  async function* inflate(): AsyncGenerator<Buffer> {
    const options = { chunkSize: HEAD_BYTES, readableHighWaterMark: 1 };
    const gunzip = createGunzip(options);
    const input = Readable.from(copies(), { highWaterMark: 1 });
    // A file that is cut short, or still being compressed, gives what it has. Ending it is an error, which drops unread
    // output, so that waits for an empty write: it completes only once all the output is read.
    input.on("error", (error) => gunzip.destroy(error)).on("end", () => gunzip.write("", () => gunzip.end()));
    try {
      yield* input.pipe(gunzip, { end: false });
    } catch (error) {
      if (codeOf(error) !== "Z_BUF_ERROR") throw error;
      truncated = true;
    }
  }
  let [stream, kept, keptFrom] = [inflate(), Buffer.alloc(0), 0];
  async function read(position: number, length: number): Promise<Buffer> {
    if (position < keptFrom) [stream, kept, keptFrom] = [inflate(), Buffer.alloc(0), 0];
    while (keptFrom + kept.length < position + length) {
      check();
      const { value, done } = await stream.next();
      if (done) break;
      const dropped = Math.max(0, Math.min(kept.length, position - 2 * HEAD_BYTES - keptFrom));
      kept = Buffer.concat([kept.subarray(dropped), value]);
      keptFrom += dropped;
    }
    return kept.subarray(position - keptFrom, position - keptFrom + length);
  }
  return {
    head: await read(0, HEAD_BYTES),
    read,
    truncated: () => truncated,
    async size() {
      await read(Number.MAX_SAFE_INTEGER, 0);
      return keptFrom + kept.length;
    },
  };
}
