// Kept content: one private file for each SHA-256, removed when nothing refers to it any more.
import { execFile } from "node:child_process";
import { createHash } from "node:crypto";
import fs from "node:fs";
import fsp from "node:fs/promises";
import path from "node:path";
import { setImmediate as turn } from "node:timers/promises";
import { promisify } from "node:util";
import { makeFolder, namesIn, syncFolder } from "../lib/fs/files.ts";
import { blocksOf } from "./entry.ts";

const CHUNK_BYTES = 256 * 1024;
/** Past this many new files, one sync of the file system is far quicker than a sync of each. */
const MAX_SYNCED_SINGLY = 32;

/** Reads the first `size` bytes of an open file, and returns their hash. With `to`, it copies them there. */
export async function digest(from: number, size: number, to?: number): Promise<string> {
  const hash = createHash("sha256");
  const buffer = Buffer.allocUnsafe(Math.min(size, CHUNK_BYTES));
  for (let position = 0; position < size; ) {
    const length = fs.readSync(from, buffer, 0, Math.min(buffer.length, size - position), position);
    if (length === 0) break;
    hash.update(buffer.subarray(0, length));
    if (to !== undefined) fs.writeFileSync(to, buffer.subarray(0, length));
    position += length;
    if (position < size) await turn();
  }
  return hash.digest("hex");
}

export class Blobs {
  /** The disk space of those that are referred to. */
  bytes = 0;
  readonly #known = new Map<string, { references: number; bytes: number }>();
  readonly #unused = new Set<string>();
  readonly #unsynced = new Set<string>();

  constructor(private readonly folder: string) {}

  pathOf(hash: string): string {
    return path.join(this.folder, hash);
  }

  /** Stores an open file's content. One call at a time. */
  async put(from: number, size: number): Promise<string> {
    if (this.#known.size === 0) makeFolder(this.folder);
    const draft = this.pathOf("draft");
    const to = fs.openSync(draft, "w", 0o600);
    try {
      const hash = await digest(from, size, to).finally(() => fs.closeSync(to));
      if (this.#known.has(hash)) return hash;
      fs.renameSync(draft, this.pathOf(hash));
      this.#known.set(hash, { references: 0, bytes: blocksOf(size) });
      this.#unused.add(hash);
      this.#unsynced.add(hash);
      return hash;
    } finally {
      fs.rmSync(draft, { force: true });
    }
  }

  /** Counts one reference more or less. */
  refer(hash: string, size: number, by: 1 | -1): void {
    const blob = this.#known.get(hash) ?? { references: 0, bytes: blocksOf(size) };
    this.#known.set(hash, blob);
    if (blob.references === 0) this.bytes += blob.bytes;
    blob.references += by;
    if (blob.references > 0) return void this.#unused.delete(hash);
    this.bytes -= blob.bytes;
    this.#unused.add(hash);
  }

  /** Resolves once all that was put is on disk. */
  async sync(): Promise<void> {
    const hashes = [...this.#unsynced];
    if (hashes.length === 0) return;
    if (hashes.length > MAX_SYNCED_SINGLY && process.platform === "linux") {
      await promisify(execFile)("sync", ["-f", this.folder], { env: { PATH: "/usr/bin:/bin" } });
    } else {
      for (const hash of hashes) {
        const file = await fsp.open(this.pathOf(hash), "r+");
        await file.sync().finally(() => file.close());
      }
      syncFolder(this.folder);
    }
    this.#unsynced.clear();
  }

  /** Removes those that nothing refers to. Call it only once no record on disk needs them. */
  async collect(): Promise<void> {
    for (const hash of [...this.#unused]) {
      for (const table of [this.#unused, this.#unsynced, this.#known]) table.delete(hash);
      await fsp.rm(this.pathOf(hash), { force: true });
    }
  }

  /** The names on disk. After a crash, some are referred to by nothing, and may be incomplete. */
  stored(): Set<string> {
    return new Set(namesIn(this.folder));
  }

  /** Marks as unused those of these names that nothing refers to. */
  disown(names: Iterable<string>): void {
    for (const name of names) if (!this.#known.has(name)) this.#unused.add(name);
  }
}
