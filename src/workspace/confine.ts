// Confines the file tools to the paths that the gate allows. The gate resolves a caller's path and returns a verdict
// whose `what` is the real path, with no symlink in it. That path is then opened in a way that fails with `path_moved`
// if a symlink has been swapped in since, so there is no race between the check and the use.
import fs from "node:fs";
import path from "node:path";
import { codeOf, Failure } from "../lib/errors.ts";
import { isDraft } from "../lib/fs/draft-name.ts";
import { withHeld } from "../lib/fs/hold.ts";
import type { OldFile } from "../lib/fs/in-place.ts";
import { stampOf } from "../lib/fs/part-file.ts";
import { oneLine } from "../lib/text.ts";
import { allowed, type CallContext, type EffectVerdict } from "../trust/effects.ts";

const MAX_TRIES = 3;

/**
 * Asks the gate about a caller's path, and passes the verdict to `open`. Throws if the gate denies it. Starts again if
 * the path changed in between, as it does when an editor saves.
 */
export async function withAllowedPath<T>(
  call: CallContext,
  kind: "read" | "write",
  givenPath: string,
  open: (verdict: EffectVerdict) => T,
): Promise<T> {
  for (let tries = 1; ; tries++) {
    const verdict = allowed(await call.judge({ kind, path: givenPath }));
    try {
      return open(verdict);
    } catch (error) {
      if (codeOf(error) !== "path_moved" || tries === MAX_TRIES) throw asFailure(error, verdict.what);
    }
  }
}

/** The real path that a caller's path leads to. Throws if the gate denies the access. */
export const allowedPath = (call: CallContext, kind: "read" | "write", givenPath: string): Promise<string> =>
  withAllowedPath(call, kind, givenPath, ({ what }) => what);

export function kindOf(stat: fs.Stats | fs.Dirent): "file" | "folder" | "link" | "pipe" | "socket" | "device" {
  if (stat.isFile()) return "file";
  if (stat.isDirectory()) return "folder";
  if (stat.isSymbolicLink()) return "link";
  return stat.isFIFO() ? "pipe" : stat.isSocket() ? "socket" : "device";
}

/** An open regular file, with the gate's verdict on it. Whoever opened it closes `fd`. */
export interface OpenFile extends OldFile {
  verdict: EffectVerdict;
}

/** Refuses folders, pipes, devices, and the temporary files of writes in progress. */
export function openRegularFile(verdict: EffectVerdict, flags: "r" | "r+" = "r"): OpenFile {
  const { what } = verdict;
  refuseDraft(what);
  // This pins the inode with O_PATH, which opens no device or pipe. `at` is its path under /proc/self/fd.
  return withHeld(what, ({ at, stat }) => {
    if (stat.isFile()) return { fd: fs.openSync(at, flags), stat, verdict };
    const remedy = stat.isDirectory() ? "file_list shows what is in it." : "The file tools take regular files only.";
    throw new Failure("not_a_file", `${oneLine(what)} is a ${kindOf(stat)}, not a regular file. ${remedy}`);
  });
}

export function openIfExists(verdict: EffectVerdict, flags: "r" | "r+"): OpenFile | undefined {
  try {
    return openRegularFile(verdict, flags);
  } catch (error) {
    if (codeOf(error) === "ENOENT") return undefined;
    // A running program cannot be opened for writing, but it can be replaced.
    if (codeOf(error) === "ETXTBSY") return { ...openRegularFile(verdict), busy: true };
    throw error;
  }
}

/** Runs `work`, closes the file, and rewords any system error. */
export async function usingFile<T>(real: string, file: OpenFile | undefined, work: () => Promise<T>): Promise<T> {
  try {
    return await work();
  } catch (error) {
    throw asFailure(error, real);
  } finally {
    if (file) fs.closeSync(file.fd);
  }
}

/** Asks the gate to read a path that may be a file or a folder, and runs `work` with the verdict and its stat. */
export async function withStat<T>(
  call: CallContext,
  givenPath: string,
  work: (root: EffectVerdict, stat: fs.Stats) => Promise<T>,
): Promise<T> {
  const withItsStat = (root: EffectVerdict) => withHeld(root.what, ({ stat }) => ({ root, stat }));
  const { root, stat } = await withAllowedPath(call, "read", givenPath, withItsStat);
  return usingFile(root.what, undefined, () => work(root, stat));
}

export function refuseDraft(real: string): void {
  if (isDraft(path.basename(real))) throw new Failure("not_a_file", `${oneLine(real)} is a draft of postern's own.`);
}

export function refuseFolderName(givenPath: string): void {
  if (givenPath.endsWith("/"))
    throw new Failure("not_a_file", `${oneLine(givenPath)} names a folder. Add the file's name.`);
}

/** A string that changes whenever the file does: its inode, size and times. Fails where opening the file would. */
export function versionStamp(call: CallContext, givenPath: string, kind: "read" | "write" = "write"): Promise<string> {
  refuseFolderName(givenPath);
  return withAllowedPath(call, kind, givenPath, (file) => {
    const old = openIfExists(file, kind === "write" ? "r+" : "r");
    if (old) fs.closeSync(old.fd);
    return stampOf(old?.stat);
  });
}

const NO_PERMISSION = "is closed to the user that postern runs as. The operator can change its mode or owner.";
const FREE_SPACE = "Free some space, then try again.";
const SYSTEM_ERRORS: Record<string, [code: string, message: string]> = {
  ENOENT: ["not_found", "does not exist. file_list shows what does."],
  ENOTDIR: ["not_found", "has a file where its path needs a folder."],
  ELOOP: ["not_found", "leads through a loop of links."],
  ENAMETOOLONG: ["name_too_long", "has a name that is too long."],
  ERR_INVALID_ARG_VALUE: ["name_invalid", "has a NUL in its name."],
  EACCES: ["no_permission", NO_PERMISSION],
  EPERM: ["no_permission", NO_PERMISSION],
  EROFS: ["no_permission", "is on a read-only file system."],
  ENOSPC: ["disk_full", `was not changed: the disk is full. ${FREE_SPACE}`],
  EDQUOT: ["disk_full", `was not changed: the disk quota is used up. ${FREE_SPACE}`],
  EFBIG: ["disk_full", "was not changed: it would pass the system's limit on the size of a file."],
  Z_DATA_ERROR: ["gzip_damaged", "is a damaged gzip file."],
};

/** Turns a known system error into a Failure that names the file. Any other error is returned as it is. */
export function asFailure(error: unknown, real: string): unknown {
  const known = SYSTEM_ERRORS[codeOf(error) ?? ""];
  return known ? new Failure(known[0], `${oneLine(real)} ${known[1]}`) : error;
}
