// The journal's files as lines, in either direction and in bounded memory.
import fs from "node:fs";
import path from "node:path";
import { attempt } from "../lib/errors.ts";
import { namesIn } from "../lib/fs/files.ts";

const BLOCK_BYTES = 65_536;
const NEWLINE = 10;

/** A file is named for the number of its first record. */
export const fileFor = (folder: string, seq: number): string =>
  path.join(folder, `${String(seq).padStart(12, "0")}.jsonl`);

export const numberOf = (file: string): number => Number.parseInt(path.basename(file), 10);

export const filesOf = (folder: string): string[] =>
  namesIn(folder)
    .filter((name) => /^\d{12}\.jsonl$/.test(name))
    .map((name) => path.join(folder, name));

/** A position in the journal: the number of a file, and a byte offset in it. */
export interface Position {
  file: number;
  offset: number;
}

/** Complete lines, from a position. Only the last block of a file can end without a newline. */
export interface Block extends Position {
  bytes: Buffer;
}

export interface Line extends Position {
  text: string;
  /** Where the next line starts. */
  end: number;
  /** It ends in a newline. If not, it is still being written, or the write was interrupted. */
  whole: boolean;
}

/** Undefined for a file that the size cap has removed since it was listed. */
export const openIfExists = (file: string): number | undefined => attempt(() => fs.openSync(file, "r"), "ENOENT");

function read(fd: number, from: number, to: number): Buffer {
  const bytes = Buffer.allocUnsafe(to - from);
  return bytes.subarray(0, fs.readSync(fd, bytes, 0, bytes.length, from));
}

export function linesIn({ file, offset, bytes }: Block): Line[] {
  const lines: Line[] = [];
  for (let start = 0; start < bytes.length; ) {
    const stop = bytes.indexOf(NEWLINE, start);
    const whole = stop >= 0;
    const end = whole ? stop + 1 : bytes.length;
    // Trimmed, since a copy that went through Windows has gained carriage returns, or a byte-order mark.
    const text = bytes.toString("utf8", start, end).trim();
    if (text !== "") lines.push({ file, offset: offset + start, end: offset + end, text, whole });
    start = end;
  }
  return lines;
}

/** The blocks of one open file, from a position up to `size`. */
export function* blocksOf(fd: number, { file, offset }: Position, size: number): Generator<Block> {
  for (let span = BLOCK_BYTES; offset < size; ) {
    const bytes = read(fd, offset, Math.min(size, offset + span));
    const isLast = bytes.length < span;
    const length = isLast ? bytes.length : bytes.lastIndexOf(NEWLINE) + 1;
    if (length > 0) yield { file, offset, bytes: bytes.subarray(0, length) };
    if (isLast) return;
    offset += length;
    span = length > 0 ? BLOCK_BYTES : span * 2;
  }
}

/** Opens each file in turn, and closes it when the next is requested. */
function* opened(names: string[]): Generator<{ fd: number; file: number; size: number }> {
  for (const name of names) {
    const fd = openIfExists(name);
    if (fd === undefined) continue;
    try {
      yield { fd, file: numberOf(name), size: fs.fstatSync(fd).size };
    } finally {
      fs.closeSync(fd);
    }
  }
}

/** The blocks from a position onward, oldest first. */
export function* blocksFrom(folder: string, from: Position = { file: 0, offset: 0 }): Generator<Block> {
  for (const { fd, file, size } of opened(filesOf(folder).filter((name) => numberOf(name) >= from.file)))
    yield* blocksOf(fd, { file, offset: file === from.file ? from.offset : 0 }, size);
}

/** The blocks before a position, newest first. */
export function* blocksBefore(folder: string, before: Position = { file: Infinity, offset: 0 }): Generator<Block> {
  const names = filesOf(folder).filter((name) => numberOf(name) <= before.file);
  for (const { fd, file, size } of opened(names.reverse())) {
    let end = file === before.file ? Math.min(size, before.offset) : size;
    for (let span = BLOCK_BYTES; end > 0; ) {
      const from = Math.max(0, end - span);
      const bytes = read(fd, from, end);
      const start = from === 0 ? 0 : bytes.subarray(0, -1).indexOf(NEWLINE) + 1;
      if (from > 0 && start === 0) span *= 2;
      else {
        [end, span] = [from + start, BLOCK_BYTES];
        yield { file, offset: end, bytes: bytes.subarray(start) };
      }
    }
  }
}
