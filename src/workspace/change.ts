// What a write and an edit share, so that a change can be shown without being made.

import type { Content } from "./replace.ts";
import { countOf } from "./text/format.ts";
import { replaceNewlines } from "./text/long-text.ts";
import { counted, withNotes } from "./words.ts";

/** Diffing costs the square of this. Past it, a diff drops all the old lines and adds all the new. */
const MAX_LINES_MATCHED = 500;
/** The same past this many lines in the two texts, or this many of them times the lines that differ. */
const MAX_LINES_DIFFED = 200_000;
const MAX_COMPARISONS = 20_000_000;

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
  const [oldLines, newLines] = [linesIn(before), linesIn(after)];
  const maxEditLength = Math.min(MAX_LINES_MATCHED, Math.ceil(MAX_COMPARISONS / (oldLines + newLines)));
  const matched =
    oldLines + newLines <= MAX_LINES_DIFFED
      ? structuredPatch("", "", before, after, "", "", { context: 3, maxEditLength })
      : undefined;
  const span = (start: number, count: number): string => `${start + first - (count === 0 ? 2 : 1)},${count}`;
  const hunks = matched?.hunks.map(
    (hunk) =>
      `@@ -${span(hunk.oldStart, hunk.oldLines)} +${span(hunk.newStart, hunk.newLines)} @@\n${hunk.lines.map((line) => line.replace(/\r$/, "")).join("\n")}`,
  ) ?? [`@@ -${span(1, oldLines)} +${span(1, newLines)} @@${marked(before, "-")}${marked(after, "+")}`];
  const all = hunks.join("\n");
  // Decoding as a stream leaves out a character that the cut would split.
  const shown = new TextDecoder().decode(Buffer.from(all.slice(0, room)).subarray(0, room), { stream: true });
  const cut = shown.length < all.length;
  const lines = [`--- ${name}`, `+++ ${name}`, ...(all ? [cut ? `${shown}…` : all] : [])];
  const rest = countOf("\n", all.slice(shown.length));
  return withNotes(lines, [cut && `The diff is cut here, ${counted(rest, "line")} before its end.`]);
}

const linesIn = (text: string): number => countOf("\n", text) + Number(text !== "" && !text.endsWith("\n"));

/** Each line after a line break and the mark. */
const marked = (text: string, mark: string): string =>
  text && replaceNewlines(`\n${text.replace(/\r?\n$/, "")}`, `\n${mark}`, /\r?\n/);
