// Handles to files and folders that are safe from symlink races: a link that is swapped in later is not followed.
import fs from "node:fs";
import path from "node:path";
import { codeOf, Failure } from "../errors.ts";
import { oneLine } from "../text.ts";
import { syncFolder } from "./files.ts";

/** Linux: a descriptor that does not open the file, so it neither activates a device nor blocks on a pipe. */
const O_PATH = 0o10000000;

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
function openHandle(name: string): Held {
  if (process.platform !== "linux") {
    return { at: name, stat: fs.lstatSync(name), real: () => fs.realpathSync.native(name), release() {} };
  }
  const fd = fs.openSync(name, O_PATH | fs.constants.O_NOFOLLOW);
  const at = `/proc/self/fd/${fd}`;
  return { at, stat: fs.fstatSync(fd), real: () => fs.readlinkSync(at), release: () => fs.closeSync(fd) };
}

/** A handle to what is at a real path. Refuses if any part of the path is now a symlink. */
export function hold(real: string): Held {
  const held = openHandle(real);
  let same = false;
  try {
    same = !held.stat.isSymbolicLink() && held.real() === real;
  } finally {
    if (!same) held.release();
  }
  if (!same) throw moved(real);
  return held;
}

/** Holds what is at a real path while `use` runs, which must be synchronous. */
export function withHeld<T>(real: string, use: (held: Held) => T): T {
  const held = hold(real);
  try {
    return use(held);
  } finally {
    held.release();
  }
}

/**
 * Holds a folder, and first makes it and those above it, as far as `mayMake` allows. The last of `modes` is its own.
 * `sync` gets each folder in which one was made, as a held path and as a real one.
 */
export function holdFolder(
  real: string,
  modes: (number | undefined)[],
  mayMake = (_folder: string) => true,
  sync: (at: string, real: string) => void = syncFolder,
): Held {
  try {
    return hold(real);
  } catch (error) {
    if (codeOf(error) !== "ENOENT" || real === path.dirname(real) || !mayMake(real)) throw error;
  }
  const parent = holdFolder(path.dirname(real), modes.slice(0, -1), mayMake, sync);
  try {
    const mode = (modes.at(-1) ?? 0o777) | 0o700;
    // Recursive only so that a folder which another call has just made is no error.
    fs.mkdirSync(path.join(parent.at, path.basename(real)), { recursive: true, mode });
    sync(parent.at, path.dirname(real));
  } finally {
    parent.release();
  }
  return hold(real);
}

/** Opens the regular file at a real path. */
export function openHeld(real: string, flags: "r" | "r+"): number {
  return withHeld(real, ({ at, stat }) => {
    if (!stat.isFile()) throw new Failure("not_a_file", `${oneLine(real)} is there, and is not a regular file.`);
    return fs.openSync(at, flags);
  });
}
