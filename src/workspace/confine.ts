// Opens exactly what the gate judged, so a link that is swapped in leads nowhere.
import fs from "node:fs";
import path from "node:path";
import { codeOf, Failure } from "../lib/errors.ts";
import { isDraft } from "../lib/fs/draft-name.ts";
import { hold } from "../lib/fs/hold.ts";
import type { OldFile } from "../lib/fs/in-place.ts";
import { oneLine } from "../lib/text.ts";
import { allowed, type CallContext, type EffectVerdict } from "../trust/effects.ts";

const MAX_TRIES = 3;

/** Judges a caller's path and hands it to `open`, again if it moved in between, as when an editor saves. */
export async function judged<T>(
  call: CallContext,
  kind: "read" | "write",
  given: string,
  open: (verdict: EffectVerdict) => T,
): Promise<T> {
  for (let tries = 1; ; tries++) {
    const verdict = allowed(await call.judge({ kind, path: given }));
    try {
      return open(verdict);
    } catch (error) {
      if (codeOf(error) !== "path_moved" || tries === MAX_TRIES) throw explained(error, verdict.what);
    }
  }
}

export function kindOf(stat: fs.Stats | fs.Dirent): "file" | "folder" | "link" | "pipe" | "socket" | "device" {
  if (stat.isFile()) return "file";
  if (stat.isDirectory()) return "folder";
  if (stat.isSymbolicLink()) return "link";
  return stat.isFIFO() ? "pipe" : stat.isSocket() ? "socket" : "device";
}

/** An open regular file. Whoever opened it closes `fd`. */
export interface Opened extends OldFile {
  verdict: EffectVerdict;
}

export function openRegular(verdict: EffectVerdict, flags: "r" | "r+" = "r"): Opened {
  const { what } = verdict;
  if (isDraft(path.basename(what))) throw new Failure("not_a_file", `${oneLine(what)} is a draft of postern's own.`);
  const { at, stat, release } = hold(what);
  try {
    if (stat.isFile()) return { fd: fs.openSync(at, flags), stat, verdict };
    const next = stat.isDirectory() ? "file_list shows what is in it." : "The file tools take regular files only.";
    throw new Failure("not_a_file", `${oneLine(what)} is a ${kindOf(stat)}, not a regular file. ${next}`);
  } finally {
    release();
  }
}

const NO_PERMISSION = "is closed to the user that postern runs as. The operator can change its mode or owner.";
const NO_ROOM = "Free some space, then try again.";
const FAULTS: Record<string, [code: string, words: string]> = {
  ENOENT: ["not_found", "does not exist. file_list shows what does."],
  ENOTDIR: ["not_found", "has a file where its path needs a folder."],
  ELOOP: ["not_found", "leads through a loop of links."],
  ENAMETOOLONG: ["name_too_long", "has a name that is too long."],
  ERR_INVALID_ARG_VALUE: ["name_invalid", "has a NUL in its name."],
  EACCES: ["no_permission", NO_PERMISSION],
  EPERM: ["no_permission", NO_PERMISSION],
  EROFS: ["no_permission", "is on a read-only file system."],
  ENOSPC: ["disk_full", `was not changed: the disk is full. ${NO_ROOM}`],
  EDQUOT: ["disk_full", `was not changed: the disk quota is used up. ${NO_ROOM}`],
  EFBIG: ["disk_full", "was not changed: it would pass the system's limit on the size of a file."],
  Z_DATA_ERROR: ["gzip_damaged", "is a damaged gzip file."],
};

/** A system error in words, about the file that the caller named. */
export function explained(error: unknown, real: string): unknown {
  const fault = FAULTS[codeOf(error) ?? ""];
  return fault ? new Failure(fault[0], `${oneLine(real)} ${fault[1]}`) : error;
}
