// What `cp --delete` removes on this machine.
import fs from "node:fs";
import path from "node:path";
import { isDraft } from "../../lib/fs/draft-name.ts";
import { isSameEntry } from "../../lib/fs/files.ts";
import { foldName } from "../../lib/paths.ts";

export interface Pruning {
  /** Names are relative to the copy's target. */
  excludes(name: string, isFolder: boolean): boolean;
  removed(): void;
  failed(file: string, error: unknown): void;
}

/** Removes what a folder holds beyond the names in `keep`. `prefix` is the folder's own name in the copy. */
export function prune(folder: string, prefix: string, keep: string[], how: Pruning): void {
  const [kept, spellings] = [new Set(keep), new Map(keep.map((name) => [foldName(name), name]))];
  for (const name of fs.readdirSync(folder)) {
    // Where the file system ignores case or Unicode form, another spelling is the source's own file.
    const other = spellings.get(foldName(name));
    if (kept.has(name) || (other && isSameEntry(path.join(folder, other), path.join(folder, name)))) continue;
    remove(path.join(folder, name), path.posix.join(prefix, name), how);
  }
}

/** Removes a file, a link or a whole folder. What is excluded stays, and so do the folders around it. */
export function remove(file: string, name: string, how: Pruning): void {
  try {
    const isFolder = fs.lstatSync(file).isDirectory();
    if (isDraft(path.basename(file)) || how.excludes(name, isFolder)) return;
    if (isFolder) prune(file, name, [], how);
    if (isFolder && fs.readdirSync(file).length > 0) return;
    (isFolder ? fs.rmdirSync : fs.unlinkSync)(file);
    how.removed();
  } catch (error) {
    how.failed(file, error);
  }
}
