// Finds lines in a file of any size, and takes as many as fit a reply.
import { chunks } from "./bytes.ts";
import { countOf, type Format } from "./format.ts";
import type { TextFile } from "./text-file.ts";

/** Past this, a place is not given its line number: that would make a tail cost as much as the file. */
const MAX_BYTES_COUNTED = 8 * 1024 * 1024;
/** Room for a line's number, its tab and its break. */
const MARGIN = 10;

export interface Place {
  byte: number;
  line?: number | undefined;
}

/** The start of a line, or the end of the file if it has fewer. */
export async function placeOfLine({ bytes, format }: TextFile, wanted: number): Promise<Place> {
  let [byte, line] = [format.start, 1];
  if (wanted === 1) return { byte, line };
  for await (const chunk of chunks(bytes, byte)) {
    const units = format.units(chunk);
    for (let at = units.indexOf(format.newline); at >= 0; at = units.indexOf(format.newline, at + 1)) {
      if (++line === wanted) return { byte: byte + (at + 1) * format.width, line };
    }
    byte += chunk.length;
  }
  return { byte, line };
}

export async function placeOfByte({ bytes, format }: TextFile, given: number): Promise<Place> {
  const byte = Math.max(format.start, given - (given % format.width));
  if (byte > MAX_BYTES_COUNTED) return { byte };
  let line = 1;
  for await (const chunk of chunks(bytes, format.start, byte)) line += countOf(format.newline, format.units(chunk));
  return { byte, line };
}

const shown = (line: string): string => (line.endsWith("\r") ? line.slice(0, -1) : line);

const cost = (line: string): number => Buffer.byteLength(line) + MARGIN;

/** The most of `bytes`, from one end, that fits `room` once decoded and does not split a character. */
function part(format: Format, bytes: Buffer, room: number, end: "first" | "last"): Buffer {
  const take = (length: number): Buffer => (end === "first" ? bytes.subarray(0, length) : bytes.subarray(-length));
  let length = Math.min(bytes.length, room - 2 * MARGIN) & ~1;
  while (cost(format.decode(take(length))) > room) length = (length * 0.75) & ~1;
  const splits = (less: number): boolean =>
    format.decode(take(length - less)).at(end === "first" ? -1 : 0) === "\uFFFD";
  return take(length - ([0, 1, 2, 3].find((less) => less % format.width === 0 && !splits(less)) ?? 0));
}

/** Where the last `count` lines start, or as many of them as fit. `cut` says that some did not. */
export async function tailOf(file: TextFile, count: number, room: number): Promise<{ byte: number; cut: boolean }> {
  const { bytes, format } = file;
  const size = await bytes.size();
  const from = Math.max(format.start, size - (size % format.width) - room * format.width);
  const window = await bytes.read(from, size - from);
  const units = format.units(window);
  let [start, left] = [units.length, room];
  for (let taken = 0; taken < count && start > 0; taken++) {
    const before = start < 2 ? 0 : units.lastIndexOf(format.newline, start - 2) + 1;
    left -= cost(format.decode(window.subarray(before * format.width, start * format.width)));
    if (left < 0 || (before === 0 && from > format.start)) {
      return {
        byte: taken > 0 ? from + start * format.width : size - part(format, window, room, "last").length,
        cut: true,
      };
    }
    start = before;
  }
  return { byte: from + start * format.width, cut: false };
}

export interface Page {
  lines: string[];
  /** The byte after the last one shown. */
  next: number;
  /** The file goes on after that. */
  more: boolean;
  /** The only line did not fit, and goes on. */
  split: boolean;
  undecodable: boolean;
}

/** With `finished`, a last line that is still being written is left for the next page. */
export async function pageAt(
  file: TextFile,
  byte: number,
  room: number,
  most = Infinity,
  finished = false,
): Promise<Page> {
  const { bytes, format } = file;
  // Twice the room, so that a line which the window cuts short can never seem to fit.
  const window = await bytes.read(byte, 2 * room * format.width);
  const all = format.decode(window).split(format.newline);
  const unfinished = all.pop();
  if (unfinished && !(finished && all.length > 0)) all.push(unfinished);
  const lines: string[] = [];
  let left = room;
  for (const line of all) {
    left -= cost(line);
    if (left < 0 || lines.length === most) break;
    lines.push(shown(line));
  }
  const units = format.units(window);
  let end = 0;
  for (const _ of lines) end = units.indexOf(format.newline, end) + 1 || Infinity;
  const split = lines.length === 0 && all.length > 0;
  const firstLine = (): Buffer => window.subarray(0, (units.indexOf(format.newline) + 1 || Infinity) * format.width);
  const taken = split ? part(format, firstLine(), room, "first") : window.subarray(0, end * format.width);
  if (split) lines.push(format.decode(taken));
  return {
    lines,
    next: byte + taken.length,
    more: taken.length < window.length && !(finished && !split && lines.length === all.length && window.length < room),
    split,
    undecodable: lines.some((line) => line.includes("\uFFFD")) && !format.decodes(taken),
  };
}
