// Plans an edit as splices of bytes. All that lies between them is copied as it is.
import { Failure } from "../lib/errors.ts";
import { type Change, unifiedDiff } from "./change.ts";
import { chunks, isGzip } from "./text/bytes.ts";
import { countOf, NAME_ENCODING } from "./text/format.ts";
import { finderOf } from "./text/long-text.ts";
import { type Occurrence, occurrences } from "./text/occurrences.ts";
import { refuseMixing, type TextFile } from "./text/text-file.ts";
import { counted, withNotes } from "./words.ts";

const MAX_REPLACED = 100_000;
/** In `old` and in `new`. Each line costs memory of its own. */
const MAX_LINES = 100_000;
const MAX_LINES_NAMED = 20;
/** The diff is made from this much of the file, with a margin for its context. */
const DIFF_BYTES = 256 * 1024;
const MARGIN_BYTES = 768;

export interface Edit {
  old: string;
  new: string;
  all?: boolean;
  encoding?: string;
}

export async function planEdit(file: TextFile, edit: Edit, mostBytes: number): Promise<Change> {
  if ([edit.old, edit.new].some((text) => countOf("\n", text) > MAX_LINES))
    throw new Failure("too_large", `An edit has at most ${MAX_LINES} lines. Make several, or use file_write.`);
  if (isGzip(file.bytes)) throw new Failure("binary", `${file.name} is compressed. Unpack it with gunzip first.`);
  await refuseMixing(file, edit.old + edit.new);
  const found = await find(file, edit);
  const replacement = replacer(file, edit);
  if (found.length * (Buffer.byteLength(edit.new) - Buffer.byteLength(edit.old)) > mostBytes) {
    throw new Failure("too_large", `That would grow ${file.name} past your limit on a file's size. Replace less.`);
  }

  async function* spliced(some: Occurrence[], from: number, to: number): AsyncGenerator<Buffer> {
    let [position, index] = [from, 0];
    for await (const chunk of chunks(file.bytes, from, to)) {
      const pieces: Buffer[] = [];
      const end = position + chunk.length;
      let size = 0;
      // An occurrence may have begun in the chunk before.
      let copied = Math.max(position, some[index - 1]?.end ?? 0);
      for (let next = some[index]; next && next.start < end; next = some[++index]) {
        const put = replacement(next);
        pieces.push(chunk.subarray(copied - position, next.start - position), put);
        copied = next.end;
        size += put.length;
        if (size < DIFF_BYTES) continue;
        yield Buffer.concat(pieces.splice(0));
        size = 0;
      }
      const rest = chunk.subarray(copied - position);
      yield pieces.length > 0 ? Buffer.concat([...pieces, rest]) : rest;
      position = end;
    }
  }

  async function diff(room: number): Promise<string> {
    const { bytes, format } = file;
    const [first] = found as [Occurrence];
    const near = (one: Occurrence, index: number): boolean =>
      index === 0 || one.end - first.start + index * edit.new.length < Math.max(DIFF_BYTES, room / 4);
    const some = found.filter(near);
    const end = (some.at(-1) as Occurrence).end;
    const text = (part: Buffer): string => format.decode(part).replaceAll(format.newline, "\n");
    const from = Math.max(format.start, first.start - MARGIN_BYTES);
    const to = Math.min(end + MARGIN_BYTES, found[some.length]?.start ?? Infinity);
    // A margin drops the line that it cuts, unless the edit is on that line.
    let above = text(await bytes.read(from, first.start - from));
    if (from > format.start) above = above.includes("\n") ? above.slice(above.indexOf("\n") + 1) : `…${above}`;
    let below = text(await bytes.read(end, to - end));
    if (to < (await bytes.size())) below = below.slice(0, below.lastIndexOf("\n") + 1) || `${below}…\n`;
    const pieces: Buffer[] = [];
    for await (const piece of spliced(some, first.start, end)) pieces.push(Buffer.from(piece));
    const [before, after] = [await bytes.read(first.start, end - first.start), Buffer.concat(pieces)];
    const line = first.line - countOf("\n", above);
    const shown = await unifiedDiff(file.name, above + text(before) + below, above + text(after) + below, line, room);
    const rest = found.length - some.length;
    return withNotes([shown], [rest > 0 && `Not in this diff: ${counted(rest, "later replacement")}.`]);
  }

  return {
    content: () => spliced(found, 0, Infinity),
    summary: `Replaced ${counted(found.length, "occurrence")} in ${file.name}.`,
    diff,
  };
}

async function find(file: TextFile, { old, all = false }: Edit): Promise<Occurrence[]> {
  const most = all ? MAX_REPLACED : MAX_LINES_NAMED;
  const found: Occurrence[] = [];
  for await (const occurrence of occurrences(file, old, !all)) if (found.push(occurrence) > most) break;
  if (found.length === 0) {
    throw new Failure(
      "old_missing",
      `\`old\` is not in ${file.name}, so nothing was changed. ${await hint(file, old)}`,
    );
  }
  if (found.length <= (all ? most : 1)) return found;
  const times = `\`old\` occurs ${found.length > most ? `more than ${most}` : found.length} times in ${file.name}`;
  if (all) throw new Failure("old_repeated", `${times}, so nothing was changed. Use a command such as sed.`);
  const lines = found.map(({ line }) => line).join(", ");
  const next = "Add the text around the one that you mean, or give all=true.";
  throw new Failure("old_repeated", `${times}, at lines ${lines}, so nothing was changed. ${next}`);
}

async function hint(file: TextFile, old: string): Promise<string> {
  const { format, bytes } = file;
  if (format.assumed && bytes.head.includes(0)) return `It holds NUL bytes, as UTF-16 does. ${NAME_ENCODING}`;
  if (/^\d+\t/.test(old)) return "Leave out the line numbers that file_read puts before each line.";
  if (finderOf(old)(format.decode(bytes.head).replaceAll("\u00A0", " ")) >= 0) {
    return "The file has a no-break space (U+00A0) where `old` has an ordinary one.";
  }
  const longest = old.split("\n").reduce((best, line) => (line.trim().length > best.length ? line.trim() : best), "");
  if (longest !== "" && longest !== old) {
    for await (const { line } of occurrences(file, longest, false)) {
      return `Part of it is at line ${line}. Read there, and check the spaces and tabs.`;
    }
  }
  return "Read the file again, and copy the text exactly.";
}

/** The new text's bytes, with the line endings of what it replaces. If `old` holds a CR, both are taken as typed. */
function replacer({ format }: TextFile, edit: Edit): (occurrence: Occurrence) => Buffer {
  const [olds, news] = [edit.old.split("\n"), edit.old.includes("\r") ? [edit.new] : edit.new.split("\n")];
  const same = news.findIndex((line, index) => line !== olds[index]);
  let [lastKey, last]: [string | undefined, Buffer] = [undefined, format.encode(edit.new)];
  return ({ endings }) => {
    if (endings.join() === lastKey) return last;
    // Lines that stay at the top keep their endings counted from there; the rest are counted from the bottom.
    const endingOf = (index: number): string | undefined =>
      endings.at(same < 0 || index < same ? index : index - news.length + 1) ?? endings[0];
    const ended = news.map((line, index) =>
      index === news.length - 1 ? line : line + (line.endsWith("\r") ? "\n" : endingOf(index)),
    );
    [lastKey, last] = [endings.join(), format.encode(ended.join(""))];
    return last;
  };
}
