// Puts changes and undos into words.
import crypto from "node:crypto";
import fs from "node:fs";
import path from "node:path";
import { decodeText, headOf } from "../lib/fs/files.ts";
import { within } from "../lib/paths.ts";
import { oneLine } from "../lib/text.ts";
import { withoutCredentials } from "../trust/labels/credentials.ts";
import { INTERNAL, join, type Label } from "../trust/labels/labels.ts";
import { isProtected } from "../trust/labels/protected.ts";
import type { Blobs } from "./blobs.ts";
import { type Entry, type FileEntry, isBuildFolder, isUncovered, type Row, sameContent } from "./entry.ts";
import { gitFolderOf, isObject } from "./git.ts";
import type { Plan, Step } from "./plan.ts";

const MAX_NAMED_IN_A_LINE = 3;
const MAX_BYTES_DIFFED = 1024 * 1024;
const VERBS = ["changed", "removed", "made"] as const;

type Transition = Pick<Row, "path" | "before" | "after">;

/** One line of a list. All that changed in a git folder is one item. */
export interface Item {
  path: string;
  what: (typeof VERBS)[number];
  type: "file" | "folder" | "link" | "git";
  /** Undo cannot bring back what was there. */
  uncovered?: true;
  /** A dependency or build folder, whose content is left out. */
  build?: true;
  /** It is, or holds, a file that the operator's git or editor acts on. */
  protected?: true;
}

export type Diff = (name: string, before: string, after: string, first: number, maxBytes: number) => Promise<string>;

const verbOf = ({ before, after }: Transition): Item["what"] => (!before ? "made" : after ? "changed" : "removed");

/** The highest label that a row's content had. */
export const labelOf = ({ before, after }: Transition): Label =>
  [before, after].map((entry) => (entry?.kind === "file" && entry.label) || INTERNAL).reduce(join);

export function itemsOf(rows: readonly Transition[]): Item[] {
  const items = new Map<string, Item>();
  const moved = new Set(rows.flatMap(({ before, after }) => (!before && after?.kind === "file" ? after.stamp : [])));
  for (const row of rows) {
    const { before, after } = row;
    const git =
      before?.kind === "folder" || after?.kind === "folder" || !row.path.endsWith("/.git")
        ? gitFolderOf(row.path)
        : undefined;
    const type = git ? "git" : ((after ?? before) as Entry).kind;
    const item = items.get(git ?? row.path) ?? { path: git ?? row.path, what: "changed", type };
    if (item.path === row.path) item.what = verbOf(row);
    const isIntact =
      before?.kind === "file"
        ? moved.has(before.stamp) || (after?.kind === "file" && sameContent(before, after))
        : after?.kind === "folder";
    if (isUncovered(before) && !isIntact) item.uncovered = true;
    if (isBuildFolder(before) || isBuildFolder(after)) item.build = true;
    if (isProtected(row.path)) item.protected = true;
    items.set(item.path, item);
  }
  return [...items.values()].sort((a, b) => (a.path < b.path ? -1 : 1));
}

export function countsOf(rows: readonly Row[]): Record<Item["what"] | "uncovered", number> {
  const counts = { made: 0, changed: 0, removed: 0, uncovered: 0 };
  for (const { what, uncovered } of itemsOf(rows)) {
    counts[what]++;
    if (uncovered) counts.uncovered++;
  }
  return counts;
}

/** A path as its reader would type it from the folder `start`. */
export const shown = (file: string, start?: string): string =>
  oneLine(start && file !== start && within(start, file) ? path.relative(start, file) : file);

const nameOf = ({ path, type }: Item, start?: string): string =>
  type === "git" ? `git's state in ${shown(path, start)}` : `${shown(path, start)}${type === "folder" ? "/" : ""}`;

export function namesOf(names: readonly string[]): string {
  const more = names.length - MAX_NAMED_IN_A_LINE;
  return `${names.slice(0, MAX_NAMED_IN_A_LINE).join(", ")}${more > 0 ? ` and ${more} more` : ""}`;
}

/** Such as "changed a.c; removed old/, old/b.c". `hidden` counts the items that its reader may not see. */
export function summaryOf(items: readonly Item[], start?: string, hidden = 0): string {
  const parts = VERBS.flatMap((verb) => {
    const names = items.filter(({ what }) => what === verb).map((item) => nameOf(item, start));
    return names.length > 0 ? `${verb} ${namesOf(names)}` : [];
  });
  return [...parts, ...(hidden > 0 ? [`touched ${hidden} that you may not read`] : [])].join("; ");
}

/** The sentence for what a call has destroyed for good, if anything. */
export function lossOf(items: readonly Item[], start?: string): string | undefined {
  const lost = items.filter(({ uncovered }) => uncovered).map((item) => nameOf(item, start));
  return lost.length > 0 ? `Undo had no copy of ${namesOf(lost)}, and cannot bring that back.` : undefined;
}

/** So that nobody counts on an undo to bring back a build folder. */
export function buildLossOf(items: readonly Item[], start?: string): string | undefined {
  const gone = items.filter(({ build, what }) => build && what === "removed").map((item) => nameOf(item, start));
  return gone.length > 0 ? `Undo keeps no copy of a build folder: ${namesOf(gone)}.` : undefined;
}

export function lineOf(item: Item, start?: string): string {
  const notes = [
    item.uncovered && "no copy was kept",
    item.build && "a build folder, which undo leaves out",
    item.protected && "protected",
  ].filter(Boolean);
  return `${item.what.padEnd(7)}  ${nameOf(item, start)}${notes.length > 0 ? `  (${notes.join("; ")})` : ""}`;
}

/** What an undo does to each path. */
export const itemsOfSteps = (steps: readonly Step[]): Item[] =>
  itemsOf(
    steps.flatMap(({ path, from, to, movedTo }) => [
      { path, before: from, after: to },
      ...(movedTo ? [{ path: movedTo, before: to, after: undefined }] : []),
    ]),
  ).map(({ uncovered, ...item }) => item);

const UNDO_VERBS = { changed: "restore", made: "bring back", removed: "remove" };

/** The list that an undo shows. */
export function planLines(
  items: readonly Item[],
  { left, leftOut }: Pick<Plan, "left" | "leftOut">,
  start?: string,
): string[] {
  return [
    ...items.map(
      (item) => `${UNDO_VERBS[item.what].padEnd(10)}  ${nameOf(item, start)}${item.protected ? "  (protected)" : ""}`,
    ),
    ...leftOut.map((folder) => `skip        ${shown(folder, start)}/  (a build folder, which undo leaves out)`),
    ...left.map(({ path, why }) => `leave       ${shown(path, start)}  (${oneLine(why)})`),
  ];
}

/** What a copy has made is not kept with that change, so it can be shown while the file still holds it. */
function contentOf(blobs: Blobs, file: string, { hash, digest, size }: FileEntry): Buffer | undefined {
  if (hash) return fs.existsSync(blobs.pathOf(hash)) ? fs.readFileSync(blobs.pathOf(hash)) : undefined;
  const present = digest ? headOf(file, size + 1) : undefined;
  return present && crypto.hash("sha256", present) === digest ? present : undefined;
}

/** A path's text, or undefined if it has none that can be shown. */
function textOf(blobs: Blobs, file: string, entry: Entry | undefined): string | undefined {
  if (entry?.kind === "link") return `A link to ${Buffer.from(entry.target, "latin1")}\n`;
  if (entry?.kind !== "file") return "";
  const bytes = entry.size <= MAX_BYTES_DIFFED ? contentOf(blobs, file, entry) : undefined;
  // A git folder's files are kept with no label, and a remote's URL may hold a token.
  const text = bytes && decodeText(gitFolderOf(file) ? withoutCredentials(bytes) : bytes);
  return text?.includes("\0") ? undefined : text;
}

/** git's own files have no diff, since a history can hold any label. Those that git runs or obeys do, with `all`. */
export const hasDiff = ({ path, before, after }: Transition, all = false): boolean =>
  [before, after].some((entry) => entry && entry.kind !== "folder") &&
  (!gitFolderOf(path) || (all && !isObject(path) && isProtected(path)));

export async function diffOf(
  blobs: Blobs,
  diff: Diff,
  row: Transition,
  name: string,
  maxBytes: number,
): Promise<string> {
  const { before, after } = row;
  const modes = [before, after].map((entry) => (entry?.kind === "file" ? entry.mode.toString(8) : undefined));
  const mode = modes[0] && modes[1] && modes[0] !== modes[1] ? [`${name}: mode ${modes[0]} became ${modes[1]}`] : [];
  if (before?.kind === "file" && after?.kind === "file" && sameContent(before, after)) return mode.join();
  const [old, now] = [textOf(blobs, row.path, before), textOf(blobs, row.path, after)];
  const sizes = [before, after].map((entry) => (entry?.kind === "file" ? `${entry.size} bytes` : "nothing"));
  const isText = old !== undefined && now !== undefined;
  const body = isText
    ? await diff(name, old, now, 1, maxBytes)
    : `${name}: ${sizes.join(" became ")} (binary, too large to show, or not kept)`;
  return [...mode, body].join("\n");
}
