// Plans an edit as byte ranges to replace. The bytes between them are copied unchanged.
import { Failure } from "../lib/errors.ts";
import { oneLine } from "../lib/text.ts";
import { type Change, type Plan, unifiedDiff } from "./change.ts";
import { namingNearMiss } from "./near-miss.ts";
import { plural, withNotes } from "./reply.ts";
import { chunks, isGzip } from "./text/bytes.ts";
import { countOf, ENCODING_HINT } from "./text/format.ts";
import { finderOf } from "./text/long-text.ts";
import { type Occurrence, occurrences } from "./text/occurrences.ts";
import { refuseMixedEncoding, type TextFile, textFile } from "./text/text-file.ts";

const MAX_REPLACED = 100_000;
/** For each of `old` and `new`, since memory use grows with the number of lines. */
const MAX_LINES = 100_000;
const MAX_LINES_LISTED = 20;
/** The diff is made from this much of the file, with a margin for its context. */
const DIFF_BYTES = 256 * 1024;
const MARGIN_BYTES = 768;

interface Edit {
  old: string;
  new: string;
  all?: boolean;
  encoding?: string;
}

export const editing =
  (edit: Edit): Plan =>
  async (call, real, old) => {
    if (!old) {
      const missing = new Failure("not_found", `${oneLine(real)} does not exist. file_write creates a file.`);
      return namingNearMiss(call, real, () => Promise.reject(missing));
    }
    // An edit counts as a read: its diff shows content, and even "not found" tells something about the file.
    await call.saw(old.verdict);
    return planEdit(textFile(call, old, edit.encoding), edit, call.callerState().scope.limits.file_mb * 2 ** 20);
  };

async function planEdit(file: TextFile, edit: Edit, maxBytes: number): Promise<Change> {
  if ([edit.old, edit.new].some((text) => countOf("\n", text) > MAX_LINES))
    throw new Failure("too_large", `An edit has at most ${MAX_LINES} lines. Make several, or use file_write.`);
  if (isGzip(file.bytes)) throw new Failure("binary", `${file.name} is compressed. Unpack it with gunzip first.`);
  await refuseMixedEncoding(file, edit.old + edit.new);
  const found = await find(file, edit);
  const replacement = replacer(file, edit);
  if (found.length * (Buffer.byteLength(edit.new) - Buffer.byteLength(edit.old)) > maxBytes) {
    throw new Failure("too_large", `That would grow ${file.name} past your limit on a file's size. Replace less.`);
  }

  async function* splice(subset: Occurrence[], from: number, to: number): AsyncGenerator<Buffer> {
    let [position, index] = [from, 0];
    for await (const chunk of chunks(file.bytes, from, to)) {
      const pieces: Buffer[] = [];
      const end = position + chunk.length;
      let size = 0;
      // An occurrence may have begun in the chunk before.
      let copied = Math.max(position, subset[index - 1]?.end ?? 0);
      for (let next = subset[index]; next && next.start < end; next = subset[++index]) {
        const inserted = replacement(next);
        pieces.push(chunk.subarray(copied - position, next.start - position), inserted);
        copied = next.end;
        size += inserted.length;
        if (size < DIFF_BYTES) continue;
        yield Buffer.concat(pieces.splice(0));
        size = 0;
      }
      const rest = chunk.subarray(copied - position);
      yield pieces.length > 0 ? Buffer.concat([...pieces, rest]) : rest;
      position = end;
    }
  }

  async function diff(diffBytes: number): Promise<string> {
    const { bytes, format } = file;
    const [first] = found as [Occurrence];
    const fitsInDiff = (one: Occurrence, index: number): boolean =>
      index === 0 || one.end - first.start + index * edit.new.length < Math.max(DIFF_BYTES, diffBytes / 4);
    const subset = found.filter(fitsInDiff);
    const end = (subset.at(-1) as Occurrence).end;
    const text = (part: Buffer): string => format.decode(part).replaceAll(format.newline, "\n");
    const from = Math.max(format.start, first.start - MARGIN_BYTES);
    const to = Math.min(end + MARGIN_BYTES, found[subset.length]?.start ?? Infinity);
    // Drop the partial line at the outer edge of each margin, unless the edit is on that line.
    let above = text(await bytes.read(from, first.start - from));
    if (from > format.start) above = above.includes("\n") ? above.slice(above.indexOf("\n") + 1) : `…${above}`;
    let below = text(await bytes.read(end, to - end));
    if (to < (await bytes.size())) below = below.slice(0, below.lastIndexOf("\n") + 1) || `${below}…\n`;
    const pieces: Buffer[] = [];
    for await (const piece of splice(subset, first.start, end)) pieces.push(Buffer.from(piece));
    const [before, after] = [await bytes.read(first.start, end - first.start), Buffer.concat(pieces)];
    const line = first.line - countOf("\n", above);
    const shown = await unifiedDiff(
      file.name,
      above + text(before) + below,
      above + text(after) + below,
      line,
      diffBytes,
    );
    const rest = found.length - subset.length;
    return withNotes([shown], [rest > 0 && `Not in this diff: ${plural(rest, "later replacement")}.`]);
  }

  return {
    content: () => splice(found, 0, Infinity),
    summary: `Replaced ${plural(found.length, "occurrence")} in ${file.name}.`,
    diff,
  };
}

async function find(file: TextFile, { old, all = false }: Edit): Promise<Occurrence[]> {
  const max = all ? MAX_REPLACED : MAX_LINES_LISTED;
  const found: Occurrence[] = [];
  for await (const occurrence of occurrences(file, old, !all)) if (found.push(occurrence) > max) break;
  if (found.length === 0) {
    throw new Failure(
      "old_missing",
      `\`old\` is not in ${file.name}, so nothing was changed. ${await hint(file, old)}`,
    );
  }
  if (found.length <= (all ? max : 1)) return found;
  const times = `\`old\` occurs ${found.length > max ? `more than ${max}` : found.length} times in ${file.name}`;
  if (all) throw new Failure("old_repeated", `${times}, so nothing was changed. Use a command such as sed.`);
  const lines = found.map(({ line }) => line).join(", ");
  const next = "Add the text around the one that you mean, or give all=true.";
  throw new Failure("old_repeated", `${times}, at lines ${lines}, so nothing was changed. ${next}`);
}

async function hint(file: TextFile, old: string): Promise<string> {
  const { format, bytes } = file;
  if (format.encodingAssumed && bytes.head.includes(0)) return `It holds NUL bytes, as UTF-16 does. ${ENCODING_HINT}`;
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

/** Encodes `new` with the line endings of the text that it replaces. If `old` has a CR, both are used as given. */
function replacer({ format }: TextFile, edit: Edit): (occurrence: Occurrence) => Buffer {
  const [olds, news] = [edit.old.split("\n"), edit.old.includes("\r") ? [edit.new] : edit.new.split("\n")];
  const same = news.findIndex((line, index) => line !== olds[index]);
  let [lastKey, last]: [string | undefined, Buffer] = [undefined, format.encode(edit.new)];
  return ({ endings }) => {
    if (endings.join() === lastKey) return last;
    // Unchanged leading lines take their old endings by index from the top, and the other lines from the bottom.
    const endingOf = (index: number): string | undefined =>
      endings.at(same < 0 || index < same ? index : index - news.length + 1) ?? endings[0];
    const ended = news.map((line, index) =>
      index === news.length - 1 ? line : line + (line.endsWith("\r") ? "\n" : endingOf(index)),
    );
    [lastKey, last] = [endings.join(), format.encode(ended.join(""))];
    return last;
  };
}
