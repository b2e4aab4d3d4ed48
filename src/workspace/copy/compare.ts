// Compares a folder with a caller's list of its source: which files differ, and what the source lacks.
import crypto from "node:crypto";
import fs from "node:fs";
import path from "node:path";
import { attempt } from "../../lib/errors.ts";
import { isSameEntry, realPath, statOf } from "../../lib/fs/files.ts";
import { openHeld } from "../../lib/fs/hold.ts";
import { hashOf } from "../../lib/fs/part-file.ts";
import { forEachAtOnce } from "../../lib/parallel.ts";
import { foldName } from "../../lib/paths.ts";
import { type Listed, MAX_COPY_DEPTH, type Need, SMALL_FILE_BYTES } from "../../protocol/copy.ts";
import type { CallContext } from "../../trust/effects.ts";
import { covers, INTERNAL } from "../../trust/labels/labels.ts";
import { LeftOut, walk } from "../walk.ts";

/** Looks at many paths, and resolves each folder once. A path `isReal` if no part of it is a link. */
export function inspector(): (file: string) => { isReal: boolean; stat?: fs.Stats } {
  const folders = new Map<string, { isReal: boolean; exists: boolean }>();
  return (file) => {
    const name = path.dirname(file);
    const folder = folders.get(name) ?? { isReal: attempt(() => realPath(name)) === name, exists: fs.existsSync(name) };
    folders.set(name, folder);
    const stat = folder.isReal && folder.exists ? statOf(file) : undefined;
    // Other systems may spell an existing name otherwise.
    const isReal = stat && process.platform !== "linux" ? realPath(file) === file : !stat?.isSymbolicLink();
    return { isReal: folder.isReal && isReal, stat };
  };
}

/**
 * A file that is labelled, protected, denied or behind a link goes `alone`, where it gets its own verdict and its own
 * preview. So no hash of a labelled file is ever compared. `judge` answers as the gate would.
 */
export async function compare(
  judge: CallContext,
  signal: AbortSignal,
  folder: string,
  files: Listed[],
  goesAlone: (real: string) => boolean,
): Promise<Need[]> {
  const [inspect, spellings, needs] = [inspector(), new Map<string, string>(), [] as Need[]];
  async function needOf(file: Listed): Promise<Need> {
    const target = path.join(folder, file.name);
    const { isReal, stat } = inspect(target);
    if (stat) {
      const earlier = spellings.get(foldName(target)) ?? target;
      spellings.set(foldName(target), earlier);
      if (earlier !== target && isSameEntry(earlier, target)) return "clash";
    }
    if (!isReal || stat?.isFile() === false) return "alone";
    const { denial, label } = judge.peek({ kind: "write", path: target });
    if (denial || !covers(INTERNAL, label)) return "alone";
    if (stat && (await holds(target, stat, file, signal))) return "same";
    return goesAlone(target) ? "alone" : "bulk";
  }
  await forEachAtOnce(files, 1, async (file) => {
    signal.throwIfAborted();
    needs.push(await needOf(file));
  });
  return needs;
}

async function holds(target: string, stat: fs.Stats, file: Listed, signal: AbortSignal): Promise<boolean> {
  const isExecutable = (stat.mode & 0o100) !== 0;
  if (stat.size !== file.size || isExecutable !== (file.executable ?? isExecutable)) return false;
  if (
    file.mtime !== undefined &&
    (Math.round(stat.mtimeMs) !== file.mtime || (stat.mode & 0o777) !== (file.mode ?? stat.mode & 0o777))
  )
    return false;
  const fd = attempt(() => openHeld(target, "r"));
  if (fd === undefined) return false;
  try {
    if (stat.size <= SMALL_FILE_BYTES) {
      const bytes = Buffer.allocUnsafe(stat.size);
      return crypto.hash("sha256", bytes.subarray(0, stat.size && fs.readSync(fd, bytes))) === file.sha256;
    }
    return (await hashOf(fd, stat.size, () => signal.throwIfAborted())).digest("hex") === file.sha256;
  } finally {
    fs.closeSync(fd);
  }
}

/**
 * What a folder holds beyond the names in `keep`, each folder after its content. There a folder's name ends in a slash.
 * What is excluded or cannot be read is left, and so are the folders around it.
 */
export async function extrasIn(
  call: CallContext,
  folder: string,
  keep: string[],
  excludes: (name: string, isFolder: boolean) => boolean,
): Promise<string[]> {
  const [kept, found] = [new Set(keep), [] as string[]];
  let spellings: Map<string, string> | undefined;
  // Where the file system ignores case or Unicode form, another spelling is the source's own file.
  const isKept = (name: string): boolean => {
    if (kept.has(name)) return true;
    spellings ??= new Map(keep.map((each) => [foldName(each), each]));
    const other = spellings.get(foldName(name));
    const real = other && path.join(folder, other);
    return !!real && realPath(path.dirname(real)) === path.dirname(real) && isSameEntry(real, path.join(folder, name));
  };
  /** Returns whether all that the folder holds is to go. */
  async function enter(prefix: string, depth: number): Promise<boolean> {
    const leftOut = new LeftOut();
    let empties = true;
    try {
      for await (const { kind, name: own } of walk(call, path.resolve(folder, prefix), leftOut, 1)) {
        const name = prefix + own;
        const goes =
          !excludes(name, kind === "folder") &&
          (kind === "folder"
            ? depth < MAX_COPY_DEPTH && (await enter(`${name}/`, depth + 1)) && !isKept(`${name}/`)
            : !isKept(name) && !(kind === "link" && kept.has(`${name}/`)));
        if (goes) found.push(name);
        empties &&= goes;
      }
    } catch (error) {
      if (prefix === "" || call.signal.aborted) throw error;
      return false;
    }
    return empties && !leftOut.notes().some(Boolean);
  }
  if (statOf(folder)?.isDirectory()) await enter("", 1);
  return found;
}
