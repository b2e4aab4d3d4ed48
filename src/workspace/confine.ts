// Opens exactly what the gate judged, so a link that is swapped in leads nowhere.
import fs from "node:fs";
import path from "node:path";
import { isDraft } from "../trust/drafts.ts";
import { type Acting, allowed, type Judgement } from "../trust/effects.ts";
import { codeOf, Failure } from "../trust/errors.ts";
import { oneLine } from "../trust/text.ts";

/** Linux: takes hold of a name without opening it, so no device is woken and no pipe is waited on. */
const O_PATH = 0o10000000;
const MOST_TRIES = 3;

/** A file or folder that stays the same one, whatever happens to its name. */
export interface Held {
  /** A path that leads to it and to nothing else. */
  at: string;
  stat: fs.Stats;
  /** Its real path at this moment. */
  real(): string;
  release(): void;
}

export const moved = (real: string): Failure =>
  new Failure("path_moved", `${oneLine(real)} changed while it was in use, or is a loop of links. Try again.`);

/** Other systems have no /proc, but no sandbox either: no caller can make a link there. */
function grip(name: string): Held {
  if (process.platform !== "linux") {
    return { at: name, stat: fs.lstatSync(name), real: () => fs.realpathSync.native(name), release() {} };
  }
  const fd = fs.openSync(name, O_PATH | fs.constants.O_NOFOLLOW);
  const at = `/proc/self/fd/${fd}`;
  return { at, stat: fs.fstatSync(fd), real: () => fs.readlinkSync(at), release: () => fs.closeSync(fd) };
}

/** Takes hold of what is at a real path. Refuses if a link lay anywhere on the way. */
export function hold(real: string): Held {
  const held = grip(real);
  let same = false;
  try {
    same = !held.stat.isSymbolicLink() && held.real() === real;
  } finally {
    if (!same) held.release();
  }
  if (!same) throw moved(real);
  return held;
}

/** Judges a caller's path and hands it to `open`, again if it moved in between, as when an editor saves. */
export async function judged<T>(
  call: Acting,
  kind: "read" | "write",
  given: string,
  open: (judgement: Judgement) => T,
): Promise<T> {
  for (let tries = 1; ; tries++) {
    const judgement = allowed(await call.judge({ kind, path: given }));
    try {
      return open(judgement);
    } catch (error) {
      if (codeOf(error) !== "path_moved" || tries === MOST_TRIES) throw explained(error, judgement.what);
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
export interface Opened {
  fd: number;
  stat: fs.Stats;
  judgement: Judgement;
}

export function openRegular(judgement: Judgement, flags: "r" | "r+" = "r"): Opened {
  const { what } = judgement;
  if (isDraft(path.basename(what))) throw new Failure("not_a_file", `${oneLine(what)} is a draft of postern's own.`);
  const { at, stat, release } = hold(what);
  try {
    if (stat.isFile()) return { fd: fs.openSync(at, flags), stat, judgement };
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
