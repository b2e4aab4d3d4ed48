// The plan of a write or an edit, which can be shown as a diff without being applied.

import type { CallContext } from "../trust/effects.ts";
import type { OpenFile } from "./confine.ts";
import type { Content } from "./replace.ts";
import { plural, withNotes } from "./reply.ts";
import { countOf } from "./text/format.ts";
import { replaceNewlines } from "./text/long-text.ts";

/** Diffing is quadratic in the edit distance. Past this, the diff removes all old lines and adds all new ones. */
const MAX_EDIT_DISTANCE = 500;
/** The same fallback applies past this many lines in both texts, or this many lines times the edit distance. */
const MAX_LINES_DIFFED = 200_000;
const MAX_COMPARISONS = 20_000_000;

export interface Change {
  content(): Content;
  /** The reply once it is applied. */
  summary: string;
  /** A unified diff of about `maxBytes` bytes at most. */
  diff(maxBytes: number): Promise<string>;
}

/** Plans a change to the file at a real path. `old` is undefined if the file does not exist yet. */
export type Plan = (call: CallContext, real: string, old: OpenFile | undefined) => Promise<Change>;

/** `before` and `after` start at line `first` of the file. */
export async function unifiedDiff(
  name: string,
  before: string,
  after: string,
  first: number,
  maxBytes: number,
): Promise<string> {
  const { structuredPatch } = await import("diff");
  const [oldLines, newLines] = [countLines(before), countLines(after)];
  const maxEditLength = Math.min(MAX_EDIT_DISTANCE, Math.ceil(MAX_COMPARISONS / (oldLines + newLines)));
  const matched =
    oldLines + newLines <= MAX_LINES_DIFFED
      ? structuredPatch("", "", before, after, "", "", { context: 3, maxEditLength })
      : undefined;
  const span = (start: number, count: number): string => `${start + first - (count === 0 ? 2 : 1)},${count}`;
  const hunks = matched?.hunks.map(
    (hunk) =>
      `@@ -${span(hunk.oldStart, hunk.oldLines)} +${span(hunk.newStart, hunk.newLines)} @@\n${hunk.lines.map((line) => line.replace(/\r$/, "")).join("\n")}`,
  ) ?? [`@@ -${span(1, oldLines)} +${span(1, newLines)} @@${prefixLines(before, "-")}${prefixLines(after, "+")}`];
  const all = hunks.join("\n");
  // Decoding as a stream leaves out a character that the cut would split.
  const shown = new TextDecoder().decode(Buffer.from(all.slice(0, maxBytes)).subarray(0, maxBytes), { stream: true });
  const cut = shown.length < all.length;
  const lines = [`--- ${name}`, `+++ ${name}`, ...(all ? [cut ? `${shown}…` : all] : [])];
  const rest = countOf("\n", all.slice(shown.length));
  return withNotes(lines, [cut && `The diff is cut here, ${plural(rest, "line")} before its end.`]);
}

const countLines = (text: string): number => countOf("\n", text) + Number(text !== "" && !text.endsWith("\n"));

/** Puts a newline and `mark` before each line. */
const prefixLines = (text: string, mark: string): string =>
  text && replaceNewlines(`\n${text.replace(/\r?\n$/, "")}`, `\n${mark}`, /\r?\n/);
