// Finds text in a file's own bytes, so that nothing has to be decoded and written back.
import { Failure } from "../../lib/errors.ts";
import { chunks } from "./bytes.ts";
import { countOf, type Format } from "./format.ts";
import { finderOf } from "./long-text.ts";
import { encodingNeeded, isUtf8, type TextFile } from "./text-file.ts";

const CHUNK_BYTES = 256 * 1024;

export interface Occurrence {
  start: number;
  end: number;
  line: number;
  /** The line endings inside it, or else that of the line which it lies on. */
  endings: string[];
  /** Its first byte could be the second of a character in Shift_JIS, GBK, GB18030, Big5 or Korean. */
  afterLeadByte: boolean;
}

/**
 * Finds `text` in a file. Unless `text` has a CR, each of its LFs also matches CRLF. `overlapping` finds "aa" twice in
 * "aaa". Throws if the encoding is unknown and a match could be part of a multibyte character.
 */
export async function* occurrences(file: TextFile, text: string, overlapping: boolean): AsyncGenerator<Occurrence> {
  const { name, bytes, format } = file;
  const convert = "Convert it with iconv first.";
  if (/^\xff\xfe\0\0(?:[^\0].\0\0){2}/s.test(bytes.head.toString("latin1", 0, 12))) {
    throw new Failure("encoding_needed", `${name} is UTF-32, which postern cannot edit. ${convert}`);
  }
  if (!format.encodingAssumed) return yield* matches(file, text, overlapping);
  const mayBePart = "and `old` may be a part of another character";
  // After this escape sequence, ISO-2022 encodes each character as two ASCII bytes.
  for await (const { line } of matches(file, "\x1b$", false)) {
    throw encodingNeeded(
      `${name} has an escape of ISO-2022 at line ${line}, ${mayBePart}`,
      `${convert} Or give \`encoding\`.`,
    );
  }
  const mayBeHalf = Buffer.byteLength(text) === 1 && bytes.head.includes(0);
  let utf8: boolean | undefined;
  for await (const match of matches(file, text, overlapping)) {
    if (mayBeHalf) throw encodingNeeded(`${name} holds NUL bytes, as UTF-16 does, ${mayBePart}`);
    if (match.afterLeadByte) utf8 ??= await isUtf8(file);
    if (utf8 === false) throw encodingNeeded(`${name} is not UTF-8, ${mayBePart} at line ${match.line}`);
    yield match;
  }
}

async function* matches({ bytes, format }: TextFile, text: string, overlapping: boolean): AsyncGenerator<Occurrence> {
  const { newline, width, ending } = format;
  const exact = text.includes("\r");
  const needle = format.units(format.encode(exact ? text : text.replaceAll("\n", newline)));
  const endsCharacter = format.multibyte ? boundaryChecker(format) : () => true;
  const find = finderOf(needle);
  let [raw, base, line, before] = ["", format.start, 1, ""];
  for await (const chunk of chunks(bytes, base, Infinity, Math.max(CHUNK_BYTES, 2 * needle.length))) {
    raw += format.units(chunk);
    const normalized = exact ? raw : raw.replaceAll("\r\n", "\n");
    // Each mapper needs indexes that only increase, so starts and ends have one each.
    const [startOf, endOf] = [rawIndexMapper(raw, exact), rawIndexMapper(raw, exact)];
    let [from, counted, lineEnd, checked] = [0, 0, -1, 0];
    for (let at = find(normalized); at >= 0; at = find(normalized, from)) {
      const [start, end] = [startOf(at), endOf(at + needle.length)];
      const whole = endsCharacter(raw.slice(checked, start));
      [checked, from] = [start, at + 1];
      if (!whole) continue;
      if (lineEnd < end) lineEnd = (raw.indexOf(newline, end) + 1 || Infinity) - 1;
      line += countOf(newline, normalized.slice(counted, at));
      counted = at;
      from = at + (overlapping ? 1 : needle.length);
      const own = lineEnd === Infinity ? ending : raw[lineEnd - 1] === "\r" ? `\r${newline}` : newline;
      const endings = newline === "\r" ? [newline] : (raw.slice(start, end).match(/\r?\n/g) ?? [own]);
      const afterLeadByte = /[\x81-\xfe][0-9@-~]/.test((raw[start - 1] ?? before) + raw[start]);
      yield { start: base + start * width, end: base + end * width, line, endings, afterLeadByte };
    }
    const kept = Math.max(from, normalized.length - needle.length);
    line += countOf(newline, normalized.slice(counted, kept));
    const dropped = startOf(kept);
    endsCharacter(raw.slice(checked, dropped));
    before = raw[dropped - 1] ?? before;
    raw = raw.slice(dropped);
    base += dropped * width;
  }
}

/** Returns a function that takes consecutive pieces of a file, and says whether each ends on a character boundary. */
function boundaryChecker(format: Format): (units: string) => boolean {
  const decoder = format.decoder(false);
  const endsWhole = (units: string): boolean => {
    decoder.decode(Buffer.from(units, "latin1"), { stream: true });
    return decoder.decode() === "";
  };
  let unfinished = "";
  return (units) => {
    const all = unfinished + units;
    const over = [0, 1, 2, 3].find((count) => endsWhole(all.slice(0, all.length - count))) ?? 0;
    unfinished = all.slice(all.length - over);
    return over === 0;
  };
}

/** Maps increasing indexes in the text with CRLF replaced by LF back to indexes in `raw`. */
function rawIndexMapper(raw: string, exact: boolean): (index: number) => number {
  let [pair, passed] = [exact ? -1 : raw.indexOf("\r\n"), 0];
  return (index) => {
    for (; pair >= 0 && pair - passed < index; passed++) pair = raw.indexOf("\r\n", pair + 2);
    return index + passed;
  };
}
