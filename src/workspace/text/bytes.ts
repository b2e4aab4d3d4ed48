// Random access to the bytes of a plain or gzip file, in bounded memory.
import fs from "node:fs";
import { Readable } from "node:stream";
import { promisify } from "node:util";
import { codeOf } from "../../lib/errors.ts";

/** The start of a file, its "head", is read synchronously. Most files are no longer than that. */
export const HEAD_BYTES = 64 * 1024;
const CHUNK_BYTES = 256 * 1024;

const readAsync = promisify(fs.read);

export interface Bytes {
  head: Buffer;
  /** Returns less than `length` only at the end of the file. Long scans pass `scratch` to avoid allocations. */
  read(position: number, length: number, scratch?: Buffer): Buffer | Promise<Buffer>;
  size(): number | Promise<number>;
  /** Whether a read has reached the premature end of a gzip file. */
  truncated?(): boolean;
}

/** `check` is called before each read past the head, and throws to stop. Only a worker may ask for `blocking`. */
export function fileBytes(fd: number, size: number, check: () => void, blocking = false): Bytes {
  // One byte more, to notice a file that has grown.
  const buffer = Buffer.allocUnsafe(Math.min(size + 1, HEAD_BYTES));
  const head = buffer.subarray(0, fs.readSync(fd, buffer, 0, buffer.length, 0));
  if (head.length < buffer.length) {
    return { head, read: (position, length) => head.subarray(position, position + length), size: () => head.length };
  }
  return {
    head,
    read(position, length, scratch) {
      if (position + length <= head.length) return head.subarray(position, position + length);
      check();
      const into = scratch ?? Buffer.allocUnsafe(length);
      if (blocking) return into.subarray(0, fs.readSync(fd, into, 0, length, position));
      return readAsync(fd, into, 0, length, position).then(({ bytesRead }) => into.subarray(0, bytesRead));
    },
    size: () => fs.fstatSync(fd).size,
  };
}

/** The chunks share one buffer, so each is valid only until the next is requested. */
export async function* chunks(bytes: Bytes, from = 0, to = Infinity, chunkBytes = CHUNK_BYTES): AsyncGenerator<Buffer> {
  const scratch = bytes.head.length < HEAD_BYTES ? undefined : Buffer.allocUnsafe(chunkBytes);
  for (let position = from; position < to; ) {
    const chunk = await bytes.read(position, Math.min(chunkBytes, to - position), scratch);
    if (chunk.length === 0) return;
    position += chunk.length;
    yield chunk;
  }
}

export const isGzip = ({ head }: Bytes): boolean => head[0] === 0x1f && head[1] === 0x8b && head[2] === 8;

/** The decompressed content. Reading forward is cheap; seeking far back decompresses again from the start. */
export async function gunzipped(compressed: Bytes, check: () => void): Promise<Bytes> {
  const { createGunzip } = await import("node:zlib");
  let truncated = false;
  // A stream reads ahead while `chunks` reuses its buffer, so each chunk is copied.
  async function* copies(): AsyncGenerator<Buffer> {
    for await (const chunk of chunks(compressed)) yield Buffer.from(chunk);
  }
  async function* inflate(): AsyncGenerator<Buffer> {
    const options = { chunkSize: HEAD_BYTES, readableHighWaterMark: 1 };
    const gunzip = createGunzip(options);
    const input = Readable.from(copies(), { highWaterMark: 1 });
    // A truncated file should yield what it has. But ending the stream on one raises an error, which drops unread
    // output. So end it after an empty write, which completes only once all output has been read.
    input.on("error", (error) => gunzip.destroy(error)).on("end", () => gunzip.write("", () => gunzip.end()));
    try {
      yield* input.pipe(gunzip, { end: false });
    } catch (error) {
      if (codeOf(error) !== "Z_BUF_ERROR") throw error;
      truncated = true;
    }
  }
  let [stream, window, windowStart] = [inflate(), Buffer.alloc(0), 0];
  async function read(position: number, length: number): Promise<Buffer> {
    if (position < windowStart) [stream, window, windowStart] = [inflate(), Buffer.alloc(0), 0];
    while (windowStart + window.length < position + length) {
      check();
      const { value, done } = await stream.next();
      if (done) break;
      const dropped = Math.max(0, Math.min(window.length, position - 2 * HEAD_BYTES - windowStart));
      window = Buffer.concat([window.subarray(dropped), value]);
      windowStart += dropped;
    }
    return window.subarray(position - windowStart, position - windowStart + length);
  }
  return {
    head: await read(0, HEAD_BYTES),
    read,
    truncated: () => truncated,
    async size() {
      await read(Number.MAX_SAFE_INTEGER, 0);
      return windowStart + window.length;
    },
  };
}
