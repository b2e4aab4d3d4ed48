// Walks a folder, yielding only what the caller may read.
import fs from "node:fs";
import path from "node:path";
import { isDraft } from "../lib/fs/draft-name.ts";
import { realPath } from "../lib/fs/files.ts";
import { type Held, hold } from "../lib/fs/hold.ts";
import { TimeSlice } from "../lib/parallel.ts";
import type { CallContext, EffectVerdict } from "../trust/effects.ts";
import { kindOf } from "./confine.ts";
import { type IgnoreRules, isIgnored, rulesAbove, rulesFor } from "./ignored.ts";
import { plural } from "./reply.ts";

const MAX_NAMES_IN_A_FOLDER = 100_000;
const MAX_DEPTH = 64;
const NAMES_IN_A_READ = 128;
/** Large, and seldom what is looked for. They are entered only when the walk starts in them. */
const SKIPPED_FOLDERS = [".git", "node_modules", "__pycache__", ".venv"];

export interface Entry {
  /** Relative to the folder where the walk began. */
  name: string;
  kind: ReturnType<typeof kindOf>;
  /** The gate's verdict on reading it, or for a link on reading its target. */
  verdict: EffectVerdict;
  /** Valid only until the next entry is requested. */
  stat(): fs.Stats | undefined;
}

/** Counts what a walk skipped, for the notes of a reply. */
export class LeftOut {
  denied = 0;
  unreadable = 0;
  tooLarge = 0;
  tooDeep = 0;
  readonly skipped = new Set<string>();

  notes(): (string | false)[] {
    const { denied, unreadable, tooLarge, tooDeep, skipped } = this;
    return [
      denied > 0 && `Left out: ${plural(denied, "entry", "entries")} that you may not read.`,
      unreadable > 0 && `Left out: ${plural(unreadable, "entry", "entries")} that the system would not open.`,
      tooLarge > 0 && `Only ${MAX_NAMES_IN_A_FOLDER} names were taken from ${plural(tooLarge, "larger folder")}.`,
      tooDeep > 0 && `Not entered: ${plural(tooDeep, "folder")} ${MAX_DEPTH} levels down.`,
      skipped.size > 0 && `Not entered: ${[...skipped].join(", ")}. Give such a folder as the path to look in it.`,
    ];
  }
}

/**
 * Depth first and sorted by name, each folder before its content. A link is yielded but never followed. With
 * `ignoredLast`, what git ignores comes after all the rest.
 */
export async function* walk(
  call: CallContext,
  root: string,
  leftOut: LeftOut,
  depth = Infinity,
  ignoredLast = false,
): AsyncGenerator<Entry> {
  const slice = new TimeSlice();

  async function namesIn({ at }: Held): Promise<fs.Dirent[]> {
    const found: fs.Dirent[] = [];
    const folder = fs.opendirSync(at, { bufferSize: NAMES_IN_A_READ });
    try {
      for (let entry = folder.readSync(); entry; entry = folder.readSync()) {
        if (found.length === MAX_NAMES_IN_A_FOLDER) {
          leftOut.tooLarge++;
          break;
        }
        if (!isDraft(entry.name)) found.push(entry);
        if (slice.isOver) await slice.pause(call.signal);
      }
    } finally {
      folder.closeSync();
    }
    return found.sort((a, b) => (a.name < b.name ? -1 : 1));
  }

  const postponed: { prefix: string; levels: number; entries: fs.Dirent[] }[] = [];

  async function* enter(
    prefix: string,
    levels: number,
    above?: IgnoreRules,
    only?: fs.Dirent[],
  ): AsyncGenerator<Entry> {
    let folder: Held | undefined;
    try {
      folder = hold(path.resolve(root, prefix));
      const { at } = folder;
      const rules = above && rulesFor(call, path.resolve(root, prefix), above);
      const ignored: fs.Dirent[] = [];
      for (const entry of only ?? (await namesIn(folder))) {
        if (slice.isOver) await slice.pause(call.signal);
        const [name, kind] = [prefix + entry.name, kindOf(entry)];
        const real = path.join(root, name);
        if (rules && isIgnored(rules, real, kind === "folder")) {
          if (ignored.push(entry) === 1) postponed.push({ prefix, levels, entries: ignored });
          continue;
        }
        const verdict = call.peek({ kind: "read", path: kind === "link" ? realPath(real) : real });
        if (verdict.denial || (kind === "link" && call.peek({ kind: "read", path: real }).denial)) {
          leftOut.denied++;
          continue;
        }
        yield { name, kind, verdict, stat: () => fs.lstatSync(`${at}/${entry.name}`, { throwIfNoEntry: false }) };
        if (kind === "folder" && levels === 1 && depth > MAX_DEPTH) leftOut.tooDeep++;
        if (kind !== "folder" || levels === 1) continue;
        if (SKIPPED_FOLDERS.includes(entry.name)) leftOut.skipped.add(entry.name);
        else yield* enter(`${name}/`, levels - 1, rules);
      }
    } catch (error) {
      if (prefix === "" || call.signal.aborted) throw error;
      leftOut.unreadable++;
    } finally {
      folder?.release();
    }
  }

  yield* enter("", Math.min(depth, MAX_DEPTH), ignoredLast ? rulesAbove(call, root) : undefined);
  for (const { prefix, levels, entries } of postponed) yield* enter(prefix, levels, undefined, entries);
}
