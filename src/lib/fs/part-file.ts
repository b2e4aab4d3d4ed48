// A part-file: the draft that a copy fills, chunk by chunk, at either end.
import { createHash, type Hash } from "node:crypto";
import fs from "node:fs";
import { promisify } from "node:util";
import { bufferOf } from "../buffer-pool.ts";
import { attempt, Failure } from "../errors.ts";
import { oneLine } from "../text.ts";

/** A part-file that nobody has added to for this long is removed. */
const ABANDONED_MS = 86_400_000;
const READ_BYTES = 1024 * 1024;
/** Syncing this often avoids one long sync at the end, which would also stall everyone else's writes. */
const SYNC_BYTES = 32 * 1024 * 1024;

const [read, write, datasync] = [promisify(fs.read), promisify(fs.write), promisify(fs.fdatasync)];

export const isAbandoned = ({ mtimeMs }: fs.Stats): boolean => Date.now() - mtimeMs > ABANDONED_MS;

/** Differs once the file has been changed or replaced. The device's number is left out: a reboot may change it. */
export const stampOf = (stat: fs.Stats | undefined): string =>
  stat ? [stat.ino, stat.size, stat.mtimeMs, stat.ctimeMs].join() : "absent";

/** As `stampOf`, without the ctime, which a rename, a new mode or a new link changes too. */
export const contentStampOf = ({ ino, size, mtimeMs }: fs.Stats): string => `${ino},${size},${mtimeMs}`;

export function refuseIfNoRoom(folder: string, bytes: number, target: string): void {
  const { bfree, bavail, bsize, blocks } = fs.statfsSync(folder);
  const free = (process.getuid?.() === 0 ? bfree : bavail) * bsize;
  // Some file systems report no size at all.
  if (blocks === 0 || bytes <= free) return;
  const why = `the disk is full. The copy needs ${bytes} more bytes, and ${free} are free.`;
  throw new Failure("disk_full", `${oneLine(target)} was not changed: ${why} Free some space, then try again.`);
}

/** Hashes the first `size` bytes of a file, or all that it has. `check` throws to stop. */
export async function hashOf(fd: number, size: number, check = (_done: number): void => {}): Promise<Hash> {
  const [hash, scratch] = [createHash("sha256"), Buffer.allocUnsafe(Math.min(size, READ_BYTES))];
  for (let done = 0; done < size; ) {
    check(done);
    const { bytesRead } = await read(fd, scratch, 0, Math.min(scratch.length, size - done), done);
    if (bytesRead === 0) break;
    hash.update(scratch.subarray(0, bytesRead));
    done += bytesRead;
  }
  return hash;
}

/** Short only at the end of the file. */
export async function readAt(fd: number, offset: number, length: number): Promise<Buffer> {
  const bytes = bufferOf(length);
  let done = 0;
  while (done < length) {
    const { bytesRead } = await read(fd, bytes, done, length - done, offset + done);
    if (bytesRead === 0) break;
    done += bytesRead;
  }
  return bytes.subarray(0, done);
}

/** All of a file whose stated size is at most `maxBytes`. Those under /proc and /sys do not know their own size. */
export async function readSmall(fd: number, stat: fs.Stats, maxBytes: number, name: string): Promise<Buffer> {
  // A hop to another thread costs more than this read. A file with no blocks may be the kernel's, and could wait.
  if (stat.blocks > 0) {
    const bytes = Buffer.allocUnsafe(stat.size + 1);
    if (fs.readSync(fd, bytes, 0, bytes.length, 0) === stat.size) return bytes.subarray(0, stat.size);
  }
  const bytes = await readAt(fd, 0, maxBytes + 1);
  if (bytes.length <= maxBytes) return Buffer.from(bytes);
  const why = `${oneLine(name)} is growing, or holds more than its size says.`;
  throw new Failure("source_changed", `${why} Save it to an ordinary file, and copy that.`);
}

/** Knows the SHA-256 of what an open part-file holds. One call at a time. */
export class Part {
  size = 0;
  #hash = createHash("sha256");
  #stamp = "";
  #unsynced = 0;
  #syncing: Promise<void> | undefined;

  private constructor(readonly fd: number) {}

  /** It closes `fd`, also if this fails. */
  static async of(fd: number): Promise<Part> {
    const part = new Part(fd);
    await part.#hashExisting().catch((error) => part.close().then(() => Promise.reject(error)));
    return part;
  }

  /** Whether another program has touched or removed the file. */
  get disturbed(): boolean {
    return stampOf(fs.fstatSync(this.fd)) !== this.#stamp;
  }

  makePrivate(): void {
    if ((fs.fstatSync(this.fd).mode & 0o077) === 0) return;
    const { disturbed } = this;
    // FAT gives all its files one mode.
    attempt(() => fs.fchmodSync(this.fd, 0o600), "EPERM");
    if (!disturbed) this.#stamp = stampOf(fs.fstatSync(this.fd));
  }

  async append(bytes: Uint8Array): Promise<void> {
    const writing = this.#write(bytes);
    this.#hash.update(bytes);
    await writing;
    this.size += bytes.length;
    this.#stamp = stampOf(fs.fstatSync(this.fd));
    this.#unsynced += bytes.length;
    if (this.#unsynced < SYNC_BYTES) return;
    await this.#syncing;
    [this.#unsynced, this.#syncing] = [0, datasync(this.fd)];
    // The next wait for it reports a failure.
    this.#syncing.catch(() => {});
  }

  /** Puts all of it on disk, and returns its SHA-256. */
  async seal(): Promise<string> {
    await this.#syncing;
    await datasync(this.fd);
    return this.#hash.copy().digest("hex");
  }

  async close(): Promise<void> {
    await this.#syncing?.catch(() => {});
    fs.closeSync(this.fd);
  }

  async #hashExisting(): Promise<void> {
    const stat = fs.fstatSync(this.fd);
    [this.size, this.#stamp, this.#hash] = [stat.size, stampOf(stat), await hashOf(this.fd, stat.size)];
  }

  async #write(bytes: Uint8Array): Promise<void> {
    for (let done = 0; done < bytes.length; )
      done += (await write(this.fd, bytes, done, bytes.length - done, this.size + done)).bytesWritten;
  }
}
