// The names on this machine's side of a copy.
import fs from "node:fs";
import path, { type PlatformPath } from "node:path";
import { codeOf, Failure, messageOf } from "../../lib/errors.ts";
import { foldName, NOT_ON_WINDOWS } from "../../lib/paths.ts";
import { oneLine } from "../../lib/text.ts";

const WINDOWS = process.platform === "win32";

/** One argument of `cp`. As in scp, a colon after a slash belongs to a file's name. */
export function placeOf(typed: string, windows = WINDOWS): { peer?: string; path: string } {
  const colon = typed.indexOf(":");
  const peer = typed.slice(0, Math.max(colon, 0));
  if (!/^[^/\\]+$/.test(peer) || (windows && /^[a-z]$/i.test(peer))) return { path: typed };
  return { peer, path: typed.slice(colon + 1) || "." };
}

/** What a source is called inside a target folder. Empty for `dir/.`, which means the folder's contents. */
export function nameOf(source: string, { basename }: Pick<typeof path, "basename">): string {
  const name = basename(source);
  return name === "." || name === ".." ? "" : name;
}

/** The form of a source folder that copies its entries into the target, without making a second folder there. */
export const contentsOf = (source: string): string =>
  nameOf(source, path.posix) === "" ? source : `${source.replace(/\/$/, "")}/.`;

export const isPlainName = (name: string, windows = WINDOWS): boolean =>
  !/^\.{0,2}$|[/\0]/.test(name) && !(windows && NOT_ON_WINDOWS.test(name));

/** Both are real paths. */
export function isInside(folder: string, file: string, paths: PlatformPath = path): boolean {
  const way = paths.relative(folder, file);
  return way.split(paths.sep)[0] !== ".." && !paths.isAbsolute(way);
}

/** The names that a download has used in one folder. Where case is ignored, `README` would replace `readme`. */
export class TakenNames {
  readonly #names = new Map<string, string>();

  take(folder: string, name: string, inodeOf = inodeAt): void {
    const earlier = this.#names.get(foldName(name)) ?? name;
    this.#names.set(foldName(name), earlier);
    const inode = earlier === name ? undefined : inodeOf(path.join(folder, name));
    if (inode === undefined || inode !== inodeOf(path.join(folder, earlier))) return;
    const why = `"${oneLine(name)}" and "${oneLine(earlier)}" are one name on this file system.`;
    throw new Failure("name_refused", `${why} Copy it by itself, to another name.`);
  }
}

const inodeAt = (file: string): bigint | undefined => fs.lstatSync(file, { bigint: true, throwIfNoEntry: false })?.ino;

const FAULTS: Record<string, string> = {
  ENOENT: "does not exist.",
  ENOTDIR: "has a file where its path needs a folder.",
  EEXIST: "is or lies under a file, where a folder is needed.",
  EACCES: "is closed to you. Check its mode and owner, and its folder's.",
};

/** Turns a system error on this machine into a message about the file `local`. Any other is returned as it is. */
export function explained(local: string, error: unknown): unknown {
  if (!(error instanceof Error && "syscall" in error)) return error;
  const [name, code = ""] = [oneLine(local), codeOf(error)];
  if (code === "ENOSPC" || code === "EDQUOT")
    return new Failure("disk_full", `${name} was not changed: the disk is full. Free some space, then try again.`);
  if (code === "ENOENT" && local.includes("\uFFFD"))
    return new Failure("name_refused", `${name} has a name that is not UTF-8. Rename it.`);
  return new Failure("local_fault", `${name} ${FAULTS[code] ?? `cannot be used (${messageOf(error)}).`}`);
}

export const explaining = (local: string, work: () => Promise<void>): Promise<void> =>
  work().catch((error) => Promise.reject(explained(local, error)));
