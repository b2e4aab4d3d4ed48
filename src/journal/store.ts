// Appends to the journal's files, rotates them, and removes the oldest to stay under the size cap.

import fs from "node:fs";
import { promisify } from "node:util";
import { attempt } from "../lib/errors.ts";
import { makeFolder, syncFolder } from "../lib/fs/files.ts";
import { blocksBefore, fileFor, filesOf, linesIn, numberOf } from "./lines.ts";
import { parseRecord } from "./record.ts";

const fdatasync = promisify(fs.fdatasync);

/** The size cap is divided among this many files. */
const FILES = 16;

/** Where the chain ends in the newest file. */
export interface ChainEnd {
  file: number;
  size: number;
  /** The bytes after `size` have complete lines, so they are moved to a .damaged file rather than dropped. */
  keepRest?: boolean;
  /** The last record lacks only its line break. */
  needsNewline?: boolean;
}

const damagedFileOf = (file: string): string => `${file}.damaged`;

export class Store {
  /** Absent until the first write and after a failed one. Opening truncates the file to the end of the chain. */
  #open: { fd: number; ino: number } | undefined;

  constructor(
    private readonly folder: string,
    private readonly cap: () => number,
    private ending: ChainEnd | undefined,
  ) {}

  get isEmpty(): boolean {
    return !this.ending?.size;
  }

  /** How many more bytes fit in the newest file. */
  get room(): number {
    return this.cap() / FILES - (this.ending?.size ?? 0);
  }

  /** Whether the file was removed, replaced or resized. Further records would then be lost. */
  wasTamperedWith(): boolean {
    if (!this.ending) return false;
    const { file, size } = this.ending;
    const stat = fs.statSync(fileFor(this.folder, file), { throwIfNoEntry: false });
    return !stat || (this.#open ? stat.ino !== this.#open.ino || stat.size !== size : stat.size < size);
  }

  /** Closes the newest file. The next write starts another. */
  rotate(): void {
    this.close();
    this.ending = undefined;
  }

  /** Opens or creates the file for the record with this number, and repairs its end. */
  prepare(seq: number): void {
    if (this.#open) return;
    makeFolder(this.folder);
    const newest = numberOf(filesOf(this.folder).at(-1) ?? "0");
    const { file, size, keepRest, needsNewline } = this.ending ?? { file: Math.max(seq, newest + 1), size: 0 };
    const name = fileFor(this.folder, file);
    const fd = fs.openSync(name, "a", 0o600);
    try {
      const stat = fs.fstatSync(fd);
      if (keepRest)
        fs.appendFileSync(damagedFileOf(name), fs.readFileSync(name).subarray(size), { mode: 0o600, flush: true });
      this.ending = { file, size, needsNewline };
      if (stat.size > size) fs.ftruncateSync(fd, size);
      if (needsNewline) fs.writeSync(fd, "\n");
      if (size === 0) syncFolder(this.folder);
      this.ending = { file, size: needsNewline ? size + 1 : size };
      this.#open = { fd, ino: stat.ino };
    } catch (error) {
      fs.closeSync(fd);
      throw error;
    }
  }

  /** Appends all of the text or none of it. */
  async append(text: string, sync: boolean): Promise<void> {
    const [open, ending] = [this.#open, this.ending];
    if (!open || !ending) throw new Error("no file is open");
    const bytes = Buffer.from(text);
    try {
      fs.writeFileSync(open.fd, bytes);
      if (sync) await fdatasync(open.fd);
      ending.size += bytes.length;
    } catch (error) {
      // If this fails, `prepare` tries again, and nothing is written until it succeeds.
      attempt(() => fs.ftruncateSync(open.fd, ending.size));
      this.close();
      throw error;
    }
  }

  /** The oldest files, which must go to leave room for two more, and the number of the first record after them. */
  expired(): { files: string[]; first: number } {
    const all = filesOf(this.folder);
    const sizeOf = (file: string): number => fs.lstatSync(file, { throwIfNoEntry: false })?.size ?? 0;
    const sizes = all.map((file) => sizeOf(file) + sizeOf(damagedFileOf(file)));
    let total = sizes.reduce((sum, size) => sum + size, Math.max(0, this.room));
    let count = 0;
    while (count < all.length - 1 && total > this.cap() * (1 - 2 / FILES)) total -= sizes[count++] ?? 0;
    const [last, next] = [all[count - 1], all[count]];
    if (!last || !next) return { files: [], first: 1 };
    // Using only the next file's number would hide a file that someone removed between the two.
    const [block] = blocksBefore(this.folder, { file: numberOf(last), offset: Infinity });
    const end = parseRecord((block && linesIn(block).at(-1)?.text) ?? "")?.seq ?? Infinity;
    return { files: all.slice(0, count), first: Math.min(end + 1, numberOf(next)) };
  }

  async remove(files: string[]): Promise<void> {
    for (const file of files.flatMap((file) => [damagedFileOf(file), file]))
      await fs.promises.rm(file, { force: true });
  }

  close(): void {
    if (this.#open) fs.close(this.#open.fd, () => {});
    this.#open = undefined;
  }
}
