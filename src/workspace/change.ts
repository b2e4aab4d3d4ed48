// What a write and an edit share, so that a change can be shown without being made.
import type { Content } from "./replace.ts";
import { counted, withNotes } from "./words.ts";

/** Diffing costs the square of this. Past it, a diff drops all the old lines and adds all the new. */
const MOST_LINES_MATCHED = 500;

export interface Change {
  content(): Content;
  /** What was done, once it is. */
  summary: string;
  /** A unified diff of about `room` bytes at most. */
  diff(room: number): Promise<string>;
}

/** `before` and `after` start at line `first` of the file. */
export async function unifiedDiff(
  name: string,
  before: string,
  after: string,
  first: number,
  room: number,
): Promise<string> {
  const { structuredPatch } = await import("diff");
  const options = { context: 3, maxEditLength: MOST_LINES_MATCHED };
  const hunks = structuredPatch("", "", before, after, "", "", options)?.hunks ?? [wholesale(before, after)];
  const span = (start: number, count: number): string => `${start + first - (count === 0 ? 2 : 1)},${count}`;
  const all = hunks.flatMap(({ oldStart, oldLines, newStart, newLines, lines }) => [
    `@@ -${span(oldStart, oldLines)} +${span(newStart, newLines)} @@`,
    ...lines,
  ]);
  const shown = [`--- ${name}`, `+++ ${name}`];
  let left = room;
  for (const line of all) {
    const bytes = Buffer.from(line.replace(/\r$/, ""));
    shown.push(bytes.length > left ? `${bytes.toString("utf8", 0, left)}…` : bytes.toString());
    left -= bytes.length + 1;
    if (left < 0) break;
  }
  const rest = all.length + 2 - shown.length;
  return withNotes(shown, [
    (left < -1 || rest > 0) && `The diff is cut here, ${counted(rest, "line")} before its end.`,
  ]);
}

function wholesale(before: string, after: string) {
  const marked = (text: string, mark: string): string[] =>
    text === ""
      ? []
      : text
          .replace(/\n$/, "")
          .split("\n")
          .map((line) => mark + line);
  const [dropped, added] = [marked(before, "-"), marked(after, "+")];
  return { oldStart: 1, oldLines: dropped.length, newStart: 1, newLines: added.length, lines: dropped.concat(added) };
}
