// Plans a write. A file that is replaced keeps its byte-order mark, encoding and line endings.
import { oneLine } from "../lib/text.ts";
import { type Change, unifiedDiff } from "./change.ts";
import { Format } from "./text/format.ts";
import { replaceNewlines } from "./text/long-text.ts";
import { refuseMixing, type TextFile } from "./text/text-file.ts";
import { counted, withNotes } from "./words.ts";

const MAX_BYTES_DIFFED = 1024 * 1024;
const MARK = "\uFEFF";

/** An `encoding` replaces the old one, and its mark with it. UTF-16 always gets a mark. */
export async function planWrite(
  real: string,
  old: TextFile | undefined,
  given: string,
  encoding?: string,
): Promise<Change> {
  const name = oneLine(real);
  const model = old?.format.binary ? undefined : old;
  if (model) await refuseMixing(model, given);
  const format = model && encoding === undefined ? model.format : new Format(Buffer.alloc(0), encoding);
  const ending = given.includes("\r") || !given.includes("\n") ? "\n" : (model?.format.ending ?? "\n");
  const mark = (format.start > 0 || format.width === 2) && !given.startsWith(MARK) ? MARK : "";
  const bytes = format.encode(mark + replaceNewlines(given, ending));
  const form = [
    format.encoding !== "utf-8" && format.encoding,
    mark && "a byte-order mark",
    ending !== "\n" && `${ending === "\r" ? "CR" : "CRLF"} line endings as before`,
  ].filter(Boolean);
  return {
    content: () => [bytes],
    summary: `${old ? "Replaced" : "Created"} ${name}: ${counted(bytes.length, "byte")}${form.length > 0 ? ` (${form.join(", ")})` : ""}.`,
    async diff(room) {
      const size = (await old?.bytes.size()) ?? 0;
      const diffed = size <= MAX_BYTES_DIFFED ? model : undefined;
      const before = diffed?.format.decode(await diffed.bytes.read(diffed.format.start, size)) ?? "";
      const shown = await unifiedDiff(name, before, replaceNewlines(given, ending), 1, room);
      return withNotes([shown], [old && !diffed && `All ${size} bytes that it holds now are dropped, and not shown.`]);
    },
  };
}
