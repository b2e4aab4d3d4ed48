// Finds the matching lines of one file. It blocks, so it runs in the search worker.
import { isAscii } from "node:buffer";
import { type Bytes, HEAD_BYTES } from "../text/bytes.ts";
import { countOf, type Format } from "../text/format.ts";
import { literalsOf } from "./pattern.ts";

/** A longer line is searched in pieces, which overlap so that no short match is cut. */
const MAX_LINE_BYTES = 1024 * 1024;
const OVERLAP_BYTES = 4096;

const scratch = Buffer.allocUnsafe(MAX_LINE_BYTES);

export interface Match {
  /** This counts lines, so call it only for a match that will be shown. */
  line(): number;
  text: string;
  /** Where the line starts and ends in the file. */
  start: number;
  end: number;
}

/** Literals, as undecoded code units, of which every match has one. Only lines that have one need decoding. */
function requiredLiterals({ source, ignoreCase }: RegExp, format: Format): string[] | undefined {
  const unicode = !ignoreCase && format.encoding.startsWith("utf-");
  const literals = literalsOf(source, (character) => character < "\x80" || (unicode && character !== "\uFFFD"));
  return literals?.map((literal) => (unicode ? format.units(format.encode(literal)) : literal));
}

/** Buffer.includes scans for the first byte of a short needle, so choose a part that starts with a rare byte. */
function rarestPart(literal: string, head: Buffer): string {
  const sample = head.toString("latin1", 0, 4096);
  const counts = [...literal.slice(0, Math.min(32, Math.max(1, literal.length - 3)))].map((unit) =>
    countOf(unit, sample),
  );
  const from = counts.indexOf(Math.min(...counts));
  return literal.slice(from, from + 7);
}

const escaped = (literal: string): string => literal.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");

/** Calls `found` for each matching line. `undecodable` means that invalid bytes could have hidden a match. */
export async function scan(
  bytes: Bytes,
  format: Format,
  pattern: RegExp,
  found: (match: Match) => Promise<void> | undefined,
): Promise<{ undecodable: boolean }> {
  const { newline, width } = format;
  const required = requiredLiterals(pattern, format);
  const prefilter = required && new RegExp(required.map(escaped).join("|"), pattern.ignoreCase ? "gi" : "g");
  const single = width === 1 && !pattern.ignoreCase && required?.length === 1 && bytes.head.length === HEAD_BYTES;
  const needle = single && rarestPart(required[0] as string, bytes.head);
  const beyondAscii = Buffer.byteLength(pattern.source) > pattern.source.length;
  let [position, line, undecodable, matchedPiece] = [format.start, 1, false, false];
  let sparse = true;
  for (let length = HEAD_BYTES; ; ) {
    const chunk = await bytes.read(position, length, scratch);
    // While the literal is rare, most chunks need not be converted to a string. That nearly halves the time.
    if (needle && sparse && !beyondAscii && !matchedPiece && !chunk.includes(needle, 0, "latin1")) {
      const [code, from] = [newline.charCodeAt(0), position];
      for (let at = chunk.indexOf(code); at >= 0; at = chunk.indexOf(code, at + 1)) {
        line++;
        position = from + at + 1;
      }
      if (position > from) continue;
    }
    sparse = true;
    const units = format.units(chunk);
    const last = chunk.length < length;
    const whole = last ? units.length : units.lastIndexOf(newline) + 1;
    if (whole === 0 && !last && length < MAX_LINE_BYTES) {
      length = MAX_LINE_BYTES;
      continue;
    }
    const stop = whole || units.length;
    if (beyondAscii && whole > 0) undecodable ||= !format.decodes(chunk.subarray(0, whole * width));
    const ascii = !prefilter && width === 1 && isAscii(chunk);
    let counted = 0;
    // A line that matched in an earlier piece is not reported again.
    let start: number = matchedPiece ? units.indexOf(newline) + 1 || stop : 0;
    const lineNumber = (): number => {
      line += countOf(newline, units.slice(counted, start));
      counted = start;
      return line;
    };
    while (start < stop) {
      if (prefilter) {
        prefilter.lastIndex = start;
        const index = prefilter.exec(units)?.index ?? stop;
        if (index >= stop) break;
        sparse = false;
        start = index > start ? units.lastIndexOf(newline, index - 1) + 1 : start;
      }
      const end = (units.indexOf(newline, start) + 1 || stop + 1) - 1;
      const bare = end > start && units[end - 1] === "\r" ? end - 1 : end;
      const text = ascii ? units.slice(start, bare) : format.decode(chunk.subarray(start * width, bare * width));
      if (pattern.test(text)) {
        const showing = found({ line: lineNumber, text, start: position + start * width, end: position + end * width });
        if (showing) await showing;
        matchedPiece ||= whole === 0;
      }
      start = end + 1;
    }
    if (last) return { undecodable };
    line += countOf(newline, units.slice(counted, stop));
    position += whole > 0 ? whole * width : length - OVERLAP_BYTES;
    if (whole > 0) [length, matchedPiece] = [HEAD_BYTES, false];
  }
}
