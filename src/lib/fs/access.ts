// Who can read a file: keeps that as it is when the file is replaced, and carries it to a copy.
// Node has no call for ACLs or extended attributes, so the system's own programs are handed the open files.
import { spawnSync } from "node:child_process";
import fs from "node:fs";

const PROGRAM_TIMEOUT_MS = 10_000;
/** The first and second file that a program is handed. */
const [FIRST, SECOND] = ["/proc/self/fd/3", "/proc/self/fd/4"];
/** Without set-user-ID and set-group-ID: new content must not run with the old file's privileges. */
const KEPT_BITS = 0o1777;

/** A system program's output, or undefined if it failed. */
function run(program: string, args: string[], fds: number[]): string | undefined {
  const { status, stdout } = spawnSync(program, args, {
    stdio: ["ignore", "pipe", "ignore", ...fds],
    env: { PATH: "/usr/bin:/bin", LC_ALL: "C" },
    encoding: "utf8",
    timeout: PROGRAM_TIMEOUT_MS,
  });
  return status === 0 ? stdout : undefined;
}

/** `ls -l` marks an ACL with a + after the mode. Where that cannot be told, the answer is yes. */
const hasAcl = (fd: number): boolean => (run("ls", ["-dlnL", FIRST], [fd])?.[10] ?? "+") === "+";

/** A file's permissions, with the execute bit set for all who may read it, or cleared for all. */
function modeWith(mode: number, executable: boolean | undefined): number {
  if (executable === undefined || executable === ((mode & 0o100) !== 0)) return mode;
  return executable ? mode | 0o100 | ((mode & 0o044) >> 2) : mode & ~0o111;
}

/** The permissions that a copy of this open file or folder may have. Undefined on Windows. */
export function modeToCopy(fd: number, stat = fs.fstatSync(fd)): number | undefined {
  if (process.platform === "win32") return undefined;
  const mode = stat.mode & 0o777;
  // Under an ACL the group's bits are its mask, and say nothing of what the group itself may do.
  const masked = process.platform === "linux" && (mode & 0o044) === 0o040 && hasAcl(fd);
  return masked ? mode & ~0o070 : mode;
}

export function folderModeToCopy(folder: string): number | undefined {
  if (process.platform === "win32") return undefined;
  const fd = fs.openSync(folder, fs.constants.O_RDONLY | fs.constants.O_DIRECTORY);
  try {
    return modeToCopy(fd);
  } finally {
    fs.closeSync(fd);
  }
}

/**
 * What to create a file with. The umask or the folder's default ACL narrows it further. Its owner can always write
 * it, so that a copy can be resumed or repeated.
 */
export const newFileMode = ({ mode = 0o666, executable }: { mode?: number; executable?: boolean }): number =>
  modeWith(mode | 0o600, executable);

/** For `cp -p`, which alone gives an `mtime`: the source's time, and exactly its mode. */
export function preserve(fd: number, { mode, mtime }: { mode?: number; mtime?: number }): void {
  if (mtime === undefined) return;
  if (mode !== undefined) fs.fchmodSync(fd, mode);
  fs.futimesSync(fd, new Date(), new Date(mtime));
}

/** Sets what a replaced file's mode becomes: that of `old` without its set-ID bits, and executable or not. */
export function setReplacedMode(fd: number, old: fs.Stats, executable?: boolean): void {
  const mode = modeWith(old.mode, executable) & KEPT_BITS;
  if ((fs.fstatSync(fd).mode & 0o7777) !== mode) fs.fchmodSync(fd, mode);
}

/**
 * Gives a private draft the owner, group, mode, ACL and extended attributes of the file that it is to replace. If this
 * returns false, a rename would change who has access: write the old file in place instead.
 * `draft` is open for writing, so nobody can run it while it briefly has the old file's set-ID bits.
 */
export function copyAccess(old: number, draft: number, executable?: boolean): boolean {
  if (process.platform !== "linux") return false;
  // Not every `cp` removes the ACL that a draft inherits from its folder.
  if (hasAcl(draft)) {
    run("setfacl", ["--remove-all", FIRST], [draft]);
    if (hasAcl(draft)) return false;
  }
  const stat = fs.fstatSync(old);
  try {
    fs.fchownSync(draft, stat.uid, stat.gid);
    const args = ["--attributes-only", "--preserve=mode,xattr", FIRST, SECOND];
    if (run("cp", args, [old, draft]) === undefined) return false;
    // Any chown drops file capabilities, as a write would.
    fs.fchownSync(draft, stat.uid, stat.gid);
    setReplacedMode(draft, stat, executable);
    return true;
  } catch {
    return false;
  }
}
