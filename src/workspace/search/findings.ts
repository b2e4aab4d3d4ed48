// Gathers what a search finds into one reply.
import { oneLine } from "../../lib/text.ts";
import { NAME_ENCODING } from "../text/format.ts";
import { counted, ROOM } from "../words.ts";
import type { Hit } from "./worker-pool.ts";

/** For the names in each note. */
const NAMES_BYTES = 300;

const WHY = {
  taints: ["Not searched, because reading would taint you", "If you accept that, file_read one, then search again."],
  binary: ["Not searched, as binary", "Giving `encoding` searches such files as text."],
  link: ["Links that were not followed", "Give one as the path to search it."],
  unreadable: ["Could not be read to the end", ""],
  undecodable: ["Some bytes could not be decoded, so hits may be missing or garbled", NAME_ENCODING],
};

export class Findings {
  /** Hits that are shown. */
  shown = 0;
  room = ROOM - 3 * NAMES_BYTES;
  /** For each file, its lines by number. A hit replaces the same line shown as context. */
  readonly #files = new Map<string, Map<number, string>>();
  readonly #skipped = new Map<keyof typeof WHY, { names: string[]; count: number; last?: string }>();

  add(name: string, { line, text, above, below }: Hit): void {
    if (this.room < 0) return;
    const lines = this.#files.get(name) ?? new Map<number, string>();
    const fresh = [...above, text, ...below]
      .map((content, index) => [line - above.length + index, content] as const)
      .filter(([number]) => number === line || !lines.has(number))
      .map(([number, content]) => [number, `${number}${number === line ? ":" : "-"}${content}`] as const);
    this.room -= Buffer.byteLength([lines.size > 0 ? "" : name, ...fresh.map(([, row]) => row)].join("\n")) + 1;
    if (this.room < 0 && this.shown > 0) return;
    for (const [number, row] of fresh) lines.set(number, row);
    this.#files.set(name, lines);
    this.shown++;
    if (text.includes("\uFFFD")) this.skip("undecodable", name);
  }

  skip(why: keyof typeof WHY, name: string): void {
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
      const rest = count > names.length ? ` and ${counted(count - names.length, "other")}` : "";
      return `${WHY[why][0]}: ${names.join(", ")}${rest}. ${WHY[why][1]}`.trim();
    });
  }
}
