// Finds lines in a file of any size, and takes as many as fit a reply.
import { MAX_CONTENT_BYTES } from "../reply.ts";
import { chunks } from "./bytes.ts";
import { countOf, type Format } from "./format.ts";
import type { TextFile } from "./text-file.ts";

/** Line numbers are not computed past this offset: a tail would have to read the whole file. */
const MAX_BYTES_SCANNED = 8 * 1024 * 1024;
/** Bytes that a reply adds to each line: its number, a tab and a newline. */
const LINE_OVERHEAD = 10;

export interface Position {
  byte: number;
  line?: number | undefined;
}

/** The start of a line, or the end of the file if it has fewer. */
export async function positionOfLine({ bytes, format }: TextFile, wanted: number): Promise<Position> {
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

export async function positionOfByte({ bytes, format }: TextFile, wanted: number): Promise<Position> {
  const byte = Math.max(format.start, wanted - (wanted % format.width));
  if (byte > MAX_BYTES_SCANNED) return { byte };
  let line = 1;
  for await (const chunk of chunks(bytes, format.start, byte)) line += countOf(format.newline, format.units(chunk));
  return { byte, line };
}

const withoutCr = (line: string): string => (line.endsWith("\r") ? line.slice(0, -1) : line);

const replyBytes = (line: string): number => Buffer.byteLength(line) + LINE_OVERHEAD;

/** The longest start or end of `bytes` that fits `maxBytes` once decoded and does not split a character. */
function fittingPart(format: Format, bytes: Buffer, maxBytes: number, end: "first" | "last"): Buffer {
  const take = (length: number): Buffer => (end === "first" ? bytes.subarray(0, length) : bytes.subarray(-length));
  let length = Math.min(bytes.length, maxBytes - 2 * LINE_OVERHEAD) & ~1;
  while (replyBytes(format.decode(take(length))) > maxBytes) length = (length * 0.75) & ~1;
  const splits = (less: number): boolean =>
    format.decode(take(length - less)).at(end === "first" ? -1 : 0) === "\uFFFD";
  return take(length - ([0, 1, 2, 3].find((less) => less % format.width === 0 && !splits(less)) ?? 0));
}

/** Where the last `count` lines start, or as many of them as fit. `cut` says that some did not. */
export async function tailOf(file: TextFile, count: number, maxBytes: number): Promise<{ byte: number; cut: boolean }> {
  const { bytes, format } = file;
  const size = await bytes.size();
  const from = Math.max(format.start, size - (size % format.width) - maxBytes * format.width);
  const window = await bytes.read(from, size - from);
  const units = format.units(window);
  let [start, left] = [units.length, maxBytes];
  for (let taken = 0; taken < count && start > 0; taken++) {
    const before = start < 2 ? 0 : units.lastIndexOf(format.newline, start - 2) + 1;
    left -= replyBytes(format.decode(window.subarray(before * format.width, start * format.width)));
    if (left < 0 || (before === 0 && from > format.start)) {
      return {
        byte: taken > 0 ? from + start * format.width : size - fittingPart(format, window, maxBytes, "last").length,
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
  /** The file has more after `next`. */
  more: boolean;
  /** The page is the start of one line that is too long for it. */
  split: boolean;
  undecodable: boolean;
}

/** With `onlyComplete`, a last line that is still being written is left for the next page. */
export async function pageAt(file: TextFile, byte: number, maxLines = Infinity, onlyComplete = false): Promise<Page> {
  const maxBytes = MAX_CONTENT_BYTES;
  const { bytes, format } = file;
  // Read twice as much as fits, so that a line which the end of the window truncates can never seem to fit.
  const window = await bytes.read(byte, 2 * maxBytes * format.width);
  const all = format.decode(window).split(format.newline);
  const unfinished = all.pop();
  if (unfinished && !(onlyComplete && all.length > 0)) all.push(unfinished);
  const lines: string[] = [];
  let left = maxBytes;
  for (const line of all) {
    left -= replyBytes(line);
    if (left < 0 || lines.length === maxLines) break;
    lines.push(withoutCr(line));
  }
  const units = format.units(window);
  let end = 0;
  for (const _ of lines) end = units.indexOf(format.newline, end) + 1 || Infinity;
  const split = lines.length === 0 && all.length > 0;
  const firstLine = (): Buffer => window.subarray(0, (units.indexOf(format.newline) + 1 || Infinity) * format.width);
  const taken = split ? fittingPart(format, firstLine(), maxBytes, "first") : window.subarray(0, end * format.width);
  if (split) lines.push(format.decode(taken));
  return {
    lines,
    next: byte + taken.length,
    more:
      taken.length < window.length &&
      !(onlyComplete && !split && lines.length === all.length && window.length < maxBytes),
    split,
    undecodable: lines.some((line) => line.includes("\uFFFD")) && !format.decodes(taken),
  };
}
