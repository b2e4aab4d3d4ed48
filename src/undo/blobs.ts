// Kept content: one private file for each SHA-256, removed when nothing refers to it any more.
import { createHash, hash as hashOnce } from "node:crypto";
import fs from "node:fs";
import fsp from "node:fs/promises";
import path from "node:path";
import { setImmediate as turn } from "node:timers/promises";
import { makeFolder, namesIn } from "../lib/fs/files.ts";
import { syncAll } from "../lib/fs/sync.ts";
import { blocksOf } from "./entry.ts";

const CHUNK_BYTES = 256 * 1024;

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

  has(hash: string): boolean {
    return this.#known.has(hash);
  }

  /** Stores an open file's content. One call at a time. */
  async put(from: number, size: number): Promise<string> {
    if (this.#known.size === 0) makeFolder(this.folder);
    if (size <= CHUNK_BYTES) {
      const buffer = Buffer.allocUnsafe(size);
      const content = buffer.subarray(0, size && fs.readSync(from, buffer, 0, size, 0));
      return this.#add(hashOnce("sha256", content), size, (file) => fs.writeFileSync(file, content, { mode: 0o600 }));
    }
    const draft = this.pathOf("draft");
    const to = fs.openSync(draft, "w", 0o600);
    try {
      const hash = await digest(from, size, to).finally(() => fs.closeSync(to));
      return this.#add(hash, size, (file) => fs.renameSync(draft, file));
    } finally {
      fs.rmSync(draft, { force: true });
    }
  }

  /** If `store` fails half-way, what it left is removed as unused. */
  #add(hash: string, size: number, store: (file: string) => void): string {
    if (this.#known.has(hash)) return hash;
    this.#unused.add(hash);
    store(this.pathOf(hash));
    this.#known.set(hash, { references: 0, bytes: blocksOf(size) });
    this.#unsynced.add(hash);
    return hash;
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
    const files = [...this.#unsynced].map((hash) => this.pathOf(hash));
    if (files.length > 0) await syncAll(files, [this.folder]);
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
