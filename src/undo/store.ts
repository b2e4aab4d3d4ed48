// Undo's records: the baseline, the changes, and who is writing. They are held in memory, and replayed at a start from
// an append-only log of JSON lines. Content reaches the disk before a line that refers to it, and is removed only after
// the line that lets it go.
import fs from "node:fs";
import path from "node:path";
import readline from "node:readline";
import { promisify } from "node:util";
import * as z from "zod";
import { attempt, Failure, messageOf } from "../lib/errors.ts";
import { makeFolder, syncFolder } from "../lib/fs/files.ts";
import { log } from "../lib/log.ts";
import { Baseline, ENTRY_BYTES } from "./baseline.ts";
import { Blobs } from "./blobs.ts";
import { type Author, authorSchema, type Entry, entrySchema, keptBytes, type Row, rowSchema, same } from "./entry.ts";

const VERSION = 1;
/** What a row counts for in the budget. That bounds the memory of rows too. */
export const ROW_BYTES = 2048;
const LINES_IN_A_WRITE = 1000;
const MIN_LOG_BYTES = 64 * 1024;

/** A call that can change files at this moment. With `paths`, it changes only those. */
const writerSchema = authorSchema.extend({ paths: z.array(z.string()).optional() });

export type Writer = z.infer<typeof writerSchema>;

const lineSchema = z.union([
  z.object({ file: z.string(), entry: entrySchema.optional() }),
  z.object({ of: z.string(), row: rowSchema }),
  z.object({ change: authorSchema }),
  z.object({ drop: z.string() }),
  z.object({ key: z.int(), writer: writerSchema.optional() }),
  z.object({ pruned: z.string(), seq: z.int() }),
  z.object({ version: z.int() }),
]);

type Line = z.infer<typeof lineSchema>;

/** What one call did. A path has several rows if someone else changed it in between. */
export interface Change extends Author {
  rows: Map<string, Row[]>;
  /** What it counts for in its caller's part of the store. */
  weight: number;
}

export const rowsOf = (change: Change): Row[] => [...change.rows.values()].flat();

export class Store {
  readonly baseline = new Baseline();
  readonly blobs: Blobs;
  /** By id, oldest first. */
  readonly changes = new Map<string, Change>();
  readonly writers = new Map<number, Writer>();
  /** By git folder: the last row at which it lost objects that the store no longer holds. */
  readonly pruned = new Map<string, number>();
  seq = 0;
  #rows = 0;
  readonly #file: string;
  #fd: number | undefined;
  #logBytes = 0;
  #queue: Line[] = [];
  /** The log may lack lines, so the next flush writes it anew. */
  #isStale = true;

  constructor(private readonly folder: string) {
    this.blobs = new Blobs(path.join(folder, "content"));
    this.#file = path.join(folder, "log.jsonl");
  }

  /** An upper bound on the disk space that it takes. */
  get bytes(): number {
    return this.blobs.bytes + this.#recordBytes;
  }

  get #recordBytes(): number {
    return this.baseline.size * ENTRY_BYTES + this.#rows * ROW_BYTES;
  }

  async load(): Promise<void> {
    const stored = this.blobs.stored();
    const checked = (entry: Entry | undefined): void => {
      if (entry?.kind === "file" && entry.hash && !stored.has(entry.hash)) entry.hash = undefined;
    };
    let damaged = 0;
    const lines = fs.existsSync(this.#file) ? readline.createInterface(fs.createReadStream(this.#file)) : [];
    for await (const text of lines) {
      const line = lineSchema.safeParse(attempt(() => JSON.parse(text))).data;
      if (line && "version" in line && line.version > VERSION)
        throw new Failure("file_newer", `${this.#file} was written by a newer postern. Upgrade this one.`, 2);
      if (line && "file" in line) checked(line.entry);
      if (line && "row" in line) [line.row.before, line.row.after].forEach(checked);
      if (line) this.#apply(line);
      else damaged++;
      this.#logBytes += text.length + 1;
    }
    if (damaged > 0) log("warn", `${damaged} damaged lines of ${this.#file} are left out.`);
    this.#isStale = damaged > 0 || this.#logBytes === 0;
    this.blobs.disown(stored);
  }

  /** Takes effect in memory at once, and on disk at the next `flush`. */
  add(line: Line): void {
    this.#apply(line);
    this.#queue.push(line);
  }

  /** Records that a writer has begun or, without one, ended. Not synced: that would slow every command. */
  mark(key: number, writer?: Writer): void {
    this.#apply({ key, writer });
    try {
      if (!this.#isStale) this.#append([{ key, writer }]);
    } catch {
      this.#isStale = true;
    }
  }

  /** Resolves once all is on disk. A failure is logged, and the next flush tries again. One call at a time. */
  async flush(): Promise<void> {
    const isBloated = this.#logBytes > MIN_LOG_BYTES + this.#recordBytes;
    if (this.#queue.length === 0 && !this.#isStale && !isBloated) return;
    try {
      await this.blobs.sync();
      if (this.#isStale || isBloated) this.#rewrite();
      else {
        this.#append(this.#queue);
        await promisify(fs.fdatasync)(this.#fd as number);
      }
      await this.blobs.collect();
    } catch (error) {
      if (!this.#isStale) log("warn", `Undo's records are in memory only, for now: ${messageOf(error)}`);
      this.#isStale = true;
    }
    this.#queue = [];
  }

  close(): void {
    if (this.#fd !== undefined) fs.closeSync(this.#fd);
    this.#fd = undefined;
  }

  #append(lines: Iterable<Line>, to?: number): void {
    if (to === undefined) this.#fd ??= fs.openSync(this.#file, "a", 0o600);
    const fd = to ?? (this.#fd as number);
    const texts: string[] = [];
    const write = (): void => {
      const bytes = Buffer.from(texts.splice(0).join(""));
      fs.writeFileSync(fd, bytes);
      this.#logBytes += bytes.length;
    };
    for (const line of lines) if (texts.push(`${JSON.stringify(line)}\n`) === LINES_IN_A_WRITE) write();
    write();
  }

  #rewrite(): void {
    const draft = `${this.#file}.new`;
    makeFolder(this.folder);
    const fd = fs.openSync(draft, "w", 0o600);
    try {
      this.#logBytes = 0;
      this.#append(this.#snapshot(), fd);
      fs.fsyncSync(fd);
      fs.renameSync(draft, this.#file);
    } finally {
      fs.closeSync(fd);
      fs.rmSync(draft, { force: true });
    }
    this.close();
    syncFolder(this.folder);
    this.#isStale = false;
  }

  *#snapshot(): Generator<Line> {
    yield { version: VERSION };
    for (const [file, entry] of this.baseline.below()) yield { file, entry };
    for (const change of this.changes.values()) {
      yield { change: authorSchema.parse(change) };
      for (const row of rowsOf(change)) yield { of: change.id, row };
    }
    for (const [key, writer] of this.writers) yield { key, writer };
    for (const [pruned, seq] of this.pruned) yield { pruned, seq };
  }

  #apply(line: Line): void {
    if ("file" in line) {
      this.#refer(line.entry, 1);
      this.#refer(this.baseline.get(line.file), -1);
      this.baseline.set(line.file, line.entry);
    } else if ("row" in line) {
      const change = this.changes.get(line.of);
      if (change) this.#addRow(change, line.row);
    } else if ("change" in line) {
      this.changes.set(line.change.id, { ...line.change, rows: new Map(), weight: 0 });
    } else if ("drop" in line) {
      const change = this.changes.get(line.drop);
      for (const row of change ? rowsOf(change) : []) this.#count(change as Change, row, -1);
      this.changes.delete(line.drop);
    } else if ("key" in line) {
      if (line.writer) this.writers.set(line.key, line.writer);
      else this.writers.delete(line.key);
    } else if ("pruned" in line) this.pruned.set(line.pruned, Math.max(line.seq, this.pruned.get(line.pruned) ?? 0));
    this.seq = Math.max(this.seq, "row" in line ? line.row.seq : "seq" in line ? line.seq : 0);
  }

  /** Consecutive rows of one path are merged, so that a file which is written again and again is kept only twice. */
  #addRow(change: Change, row: Row): void {
    const rows = change.rows.get(row.path) ?? [];
    // A scan may find a file that the change is known to have made.
    const isRepeat = !row.before && same(rows.at(-1)?.after, row.after);
    const last = isRepeat || same(rows.at(-1)?.after, row.before) ? rows.pop() : undefined;
    const merged = last ? { ...row, before: last.before } : row;
    if (!same(merged.before, merged.after)) {
      rows.push(merged);
      this.#count(change, merged, 1);
    }
    if (last) this.#count(change, last, -1);
    if (rows.length > 0) change.rows.set(row.path, rows);
    else change.rows.delete(row.path);
  }

  #count(change: Change, { before, after }: Row, by: 1 | -1): void {
    this.#refer(before, by);
    this.#refer(after, by);
    this.#rows += by;
    change.weight += by * (ROW_BYTES + keptBytes(before) + keptBytes(after));
  }

  #refer(entry: Entry | undefined, by: 1 | -1): void {
    if (entry?.kind === "file" && entry.hash) this.blobs.refer(entry.hash, entry.size, by);
  }
}
