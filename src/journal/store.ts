// The journal's files, as their one writer keeps them.
import fs from "node:fs";
import { promisify } from "node:util";
import { makeFolder, syncFolder } from "../lib/fs/files.ts";
import { blocksBefore, fileFor, filesOf, linesIn, numberOf } from "./lines.ts";
import { parseRecord } from "./record.ts";

const fdatasync = promisify(fs.fdatasync);

/** The size cap is divided among this many files. */
const FILES = 16;

/** Where the chain ends in the newest file. */
export interface Ending {
  file: number;
  size: number;
  /** What follows holds whole lines, so it is set aside rather than dropped. */
  keepRest?: boolean;
  /** The last record lacks only its line break. */
  needsBreak?: boolean;
}

const asideOf = (file: string): string => `${file}.damaged`;
const statOf = (file: string): fs.Stats | undefined => fs.statSync(file, { throwIfNoEntry: false });

export class Store {
  #ending: Ending | undefined;
  /** Absent until the first write and after a failed one. Opening cuts the file back to its ending. */
  #open: { fd: number; name: string; ino: number } | undefined;

  constructor(
    private readonly folder: string,
    private readonly cap: () => number,
    ending: Ending | undefined,
  ) {
    this.#ending = ending;
  }

  get isEmpty(): boolean {
    return !this.#ending?.size;
  }

  /** The bytes that the newest file still takes. */
  get room(): number {
    return this.cap() / FILES - (this.#ending?.size ?? 0);
  }

  /** Whether someone has removed, replaced or changed the file. Writing on would put records where none is found. */
  isDisturbed(): boolean {
    if (!this.#ending) return false;
    const { file, size } = this.#ending;
    const stat = statOf(this.#open?.name ?? fileFor(this.folder, file));
    return !stat || (this.#open ? stat.ino !== this.#open.ino || stat.size !== size : stat.size < size);
  }

  /** Leaves the newest file as it is. The next write starts another. */
  leave(): void {
    this.close();
    this.#ending = undefined;
  }

  /** Gets a file ready for the record with this number. */
  prepare(seq: number): void {
    if (this.#open) return;
    makeFolder(this.folder);
    const newest = numberOf(filesOf(this.folder).at(-1) ?? "0");
    const { file, size, keepRest, needsBreak } = this.#ending ?? { file: Math.max(seq, newest + 1), size: 0 };
    const name = fileFor(this.folder, file);
    const fd = fs.openSync(name, "a", 0o600);
    try {
      const stat = fs.fstatSync(fd);
      if (keepRest)
        fs.appendFileSync(asideOf(name), fs.readFileSync(name).subarray(size), { mode: 0o600, flush: true });
      this.#ending = { file, size, needsBreak };
      if (stat.size > size) fs.ftruncateSync(fd, size);
      if (needsBreak) fs.writeSync(fd, "\n");
      if (size === 0) syncFolder(this.folder);
      this.#ending = { file, size: needsBreak ? size + 1 : size };
      this.#open = { fd, name, ino: stat.ino };
    } catch (error) {
      fs.closeSync(fd);
      throw error;
    }
  }

  /** Adds all of a text or none of it. */
  async append(text: string, sync: boolean): Promise<void> {
    const [open, ending] = [this.#open, this.#ending];
    if (!open || !ending) throw new Error("no file is open");
    const bytes = Buffer.from(text);
    try {
      fs.writeFileSync(open.fd, bytes);
      if (sync) await fdatasync(open.fd);
      ending.size += bytes.length;
    } catch (error) {
      try {
        fs.ftruncateSync(open.fd, ending.size);
      } catch {
        // `prepare` tries again, and nothing is written until it succeeds.
      }
      this.close();
      throw error;
    }
  }

  /** The oldest files, which must go to leave room for two more, and the number of the first record after them. */
  surplus(): { files: string[]; first: number } {
    const all = filesOf(this.folder);
    const sizeOf = (file: string): number => fs.lstatSync(file, { throwIfNoEntry: false })?.size ?? 0;
    const sizes = all.map((file) => sizeOf(file) + sizeOf(asideOf(file)));
    let total = sizes.reduce((sum, size) => sum + size, Math.max(0, this.room));
    let count = 0;
    while (count < all.length - 1 && total > this.cap() * (1 - 2 / FILES)) total -= sizes[count++] ?? 0;
    const [last, next] = [all[count - 1], all[count]];
    if (!last || !next) return { files: [], first: 1 };
    // The next file's number alone would pass off a file that someone removed between the two as the cap's doing.
    const [block] = blocksBefore(this.folder, { file: numberOf(last), offset: Infinity });
    const end = parseRecord((block && linesIn(block).at(-1)?.text) ?? "")?.seq ?? Infinity;
    return { files: all.slice(0, count), first: Math.min(end + 1, numberOf(next)) };
  }

  async remove(files: string[]): Promise<void> {
    for (const file of files.flatMap((file) => [asideOf(file), file])) await fs.promises.rm(file, { force: true });
  }

  close(): void {
    if (this.#open) fs.close(this.#open.fd, () => {});
    this.#open = undefined;
  }
}
