// Plans a write. A file that is replaced keeps its byte-order mark, encoding and line endings.
import { oneLine } from "../lib/text.ts";
import { type Plan, unifiedDiff } from "./change.ts";
import { plural, withNotes } from "./reply.ts";
import { Format } from "./text/format.ts";
import { replaceNewlines } from "./text/long-text.ts";
import { refuseMixedEncoding, textFile } from "./text/text-file.ts";

const MAX_BYTES_DIFFED = 1024 * 1024;
const BOM = "\uFEFF";

/** Giving `encoding` discards the old encoding and its byte-order mark. UTF-16 is always written with a mark. */
export const writing =
  (text: string, encoding?: string): Plan =>
  async (call, real, file) => {
    const old = file && textFile(call, file, encoding);
    const name = oneLine(real);
    const oldText = old?.format.binary ? undefined : old;
    if (oldText) await refuseMixedEncoding(oldText, text);
    const format = oldText && encoding === undefined ? oldText.format : new Format(Buffer.alloc(0), encoding);
    const ending = text.includes("\r") || !text.includes("\n") ? "\n" : (oldText?.format.ending ?? "\n");
    const bom = (format.start > 0 || format.width === 2) && !text.startsWith(BOM) ? BOM : "";
    const bytes = format.encode(bom + replaceNewlines(text, ending));
    const form = [
      format.encoding !== "utf-8" && format.encoding,
      bom && "a byte-order mark",
      ending !== "\n" && `${ending === "\r" ? "CR" : "CRLF"} line endings as before`,
    ].filter(Boolean);
    return {
      content: () => [bytes],
      summary: `${old ? "Replaced" : "Created"} ${name}: ${plural(bytes.length, "byte")}${form.length > 0 ? ` (${form.join(", ")})` : ""}.`,
      async diff(maxBytes) {
        const size = (await old?.bytes.size()) ?? 0;
        const diffed = size <= MAX_BYTES_DIFFED ? oldText : undefined;
        const before = diffed?.format.decode(await diffed.bytes.read(diffed.format.start, size)) ?? "";
        const shown = await unifiedDiff(name, before, replaceNewlines(text, ending), 1, maxBytes);
        return withNotes(
          [shown],
          [old && !diffed && `All ${size} bytes that it holds now are dropped, and not shown.`],
        );
      },
    };
  };
