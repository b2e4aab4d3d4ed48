// Finds text in a file's own bytes, so that nothing has to be decoded and written back.
import { chunks } from "./bytes.ts";
import { countOf } from "./format.ts";
import type { TextFile } from "./text-file.ts";

const CHUNK_BYTES = 256 * 1024;

export interface Occurrence {
  start: number;
  end: number;
  line: number;
  /** The line endings inside it, or else that of the line which it lies on. */
  endings: string[];
}

/** Unless the text holds a CR, each of its LFs also matches CRLF. `overlapping` finds "aa" twice in "aaa". */
export async function* occurrences(file: TextFile, text: string, overlapping: boolean): AsyncGenerator<Occurrence> {
  const { bytes, format } = file;
  const { newline, width, ending } = format;
  const exact = text.includes("\r");
  const needle = format.units(format.encode(exact ? text : text.replaceAll("\n", newline)));
  let [raw, base, line] = ["", format.start, 1];
  for await (const chunk of chunks(bytes, base, Infinity, Math.max(CHUNK_BYTES, 2 * needle.length))) {
    raw += format.units(chunk);
    const flat = exact ? raw : raw.replaceAll("\r\n", "\n");
    // Where an occurrence starts and where it ends each move only forward.
    const [startOf, endOf] = [unflattener(raw, exact), unflattener(raw, exact)];
    let [from, counted, lineEnd] = [0, 0, -1];
    for (let at = flat.indexOf(needle); at >= 0; at = flat.indexOf(needle, from)) {
      const [start, end] = [startOf(at), endOf(at + needle.length)];
      if (lineEnd < end) lineEnd = (raw.indexOf(newline, end) + 1 || Infinity) - 1;
      line += countOf(newline, flat.slice(counted, at));
      counted = at;
      from = at + (overlapping ? 1 : needle.length);
      const own = lineEnd === Infinity ? ending : raw[lineEnd - 1] === "\r" ? `\r${newline}` : newline;
      const endings = newline === "\r" ? [newline] : (raw.slice(start, end).match(/\r?\n/g) ?? [own]);
      yield { start: base + start * width, end: base + end * width, line, endings };
    }
    const kept = Math.max(from, flat.length - needle.length);
    line += countOf(newline, flat.slice(counted, kept));
    const dropped = startOf(kept);
    raw = raw.slice(dropped);
    base += dropped * width;
  }
}

/** Turns rising indexes into the text without its CRLFs' CRs back into indexes into the text. */
function unflattener(raw: string, exact: boolean): (index: number) => number {
  let [pair, passed] = [exact ? -1 : raw.indexOf("\r\n"), 0];
  return (index) => {
    for (; pair >= 0 && pair - passed < index; passed++) pair = raw.indexOf("\r\n", pair + 2);
    return index + passed;
  };
}
