// Gathers what a search finds into one reply.
import { oneLine } from "../../lib/text.ts";
import { MAX_CONTENT_BYTES, plural } from "../reply.ts";
import { ENCODING_HINT } from "../text/format.ts";
import type { Hit } from "./worker-pool.ts";

/** The space for file names in each note about skipped files. */
const NAMES_BYTES = 300;

const SKIP_NOTES = {
  taints: ["Not searched, because reading would taint you", "If you accept that, file_read one, then search again."],
  binary: ["Not searched, as binary", "Giving `encoding` searches such files as text."],
  link: ["Links that were not followed", "Give one as the path to search it."],
  unreadable: ["Could not be read to the end", ""],
  undecodable: ["Some bytes could not be decoded, so hits may be missing or garbled", ENCODING_HINT],
};

export class Findings {
  /** How many hits are in the reply. */
  shown = 0;
  bytesLeft = MAX_CONTENT_BYTES - 3 * NAMES_BYTES;
  /** For each file, its lines by number. A hit replaces the same line shown as context. */
  readonly #files = new Map<string, Map<number, string>>();
  readonly #skipped = new Map<keyof typeof SKIP_NOTES, { names: string[]; count: number; last?: string }>();

  add(name: string, { line, text, above, below }: Hit): void {
    if (this.bytesLeft < 0) return;
    const lines = this.#files.get(name) ?? new Map<number, string>();
    const fresh = [...above, text, ...below]
      .map((content, index) => [line - above.length + index, content] as const)
      .filter(([number]) => number === line || !lines.has(number))
      .map(([number, content]) => [number, `${number}${number === line ? ":" : "-"}${content}`] as const);
    this.bytesLeft -= Buffer.byteLength([lines.size > 0 ? "" : name, ...fresh.map(([, row]) => row)].join("\n")) + 1;
    if (this.bytesLeft < 0 && this.shown > 0) return;
    for (const [number, row] of fresh) lines.set(number, row);
    this.#files.set(name, lines);
    this.shown++;
    if (text.includes("\uFFFD")) this.skip("undecodable", name);
  }

  skip(why: keyof typeof SKIP_NOTES, name: string): void {
    const kept = this.#skipped.get(why) ?? { names: [], count: 0 };
    if (kept.last === name) return;
    if (kept.names.join().length < NAMES_BYTES) kept.names.push(oneLine(name));
    this.#skipped.set(why, { names: kept.names, count: kept.count + 1, last: name });
  }

  lines(): string[] {
    return [...this.#files].flatMap(([name, lines]) => [oneLine(name), ...lines.values()]);
  }

  notes(): string[] {
    return [...this.#skipped].map(([why, { names, count }]) => {
      const rest = count > names.length ? ` and ${plural(count - names.length, "other")}` : "";
      return `${SKIP_NOTES[why][0]}: ${names.join(", ")}${rest}. ${SKIP_NOTES[why][1]}`.trim();
    });
  }
}
