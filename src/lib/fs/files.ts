import { randomBytes } from "node:crypto";
import fs from "node:fs";
import path from "node:path";
import { legacyHookDecode } from "@exodus/bytes/encoding-lite.js";
import { attempt, codeOf, Failure, messageOf } from "../errors.ts";
import { NOT_ON_WINDOWS } from "../paths.ts";
import { oneLine } from "../text.ts";
import { isGuest } from "./owner.ts";

/** Text as editors save it: a byte-order mark decides, else UTF-8. */
export const decodeText = (bytes: Uint8Array): string => legacyHookDecode(bytes, "utf-8");

/** A file's text, or undefined if there is no such file. */
export function readText(file: string): string | undefined {
  try {
    return decodeText(fs.readFileSync(file));
  } catch (error) {
    if (codeOf(error) === "ENOENT") return undefined;
    throw new Failure("file_unreadable", `Cannot read ${file}: ${messageOf(error)}`, 2);
  }
}

/** Gives what root creates in another user's folder to that user, whose service could not open it otherwise. */
function chownToFolderOwner(file: string): void {
  if (!isGuest(path.dirname(file))) return;
  const { uid, gid } = fs.statSync(path.dirname(file));
  fs.lchownSync(file, uid, gid);
}

export function makeFolder(folder: string): void {
  if (!fs.existsSync(path.dirname(folder)) && path.dirname(folder) !== folder) makeFolder(path.dirname(folder));
  if (fs.mkdirSync(folder, { recursive: true, mode: 0o700 })) chownToFolderOwner(folder);
}

/** The names in a folder, which may not exist yet. */
export const namesIn = (folder: string): string[] => (fs.existsSync(folder) ? fs.readdirSync(folder).sort() : []);

/** Makes a new, renamed or removed name in a folder survive a power cut. Windows has no such call. */
export function syncFolder(folder: string): void {
  if (process.platform === "win32") return;
  const fd = fs.openSync(folder, "r");
  try {
    fs.fsyncSync(fd);
  } finally {
    fs.closeSync(fd);
  }
}

/** Replaces a file with a private one, atomically. If `durable`, it is on disk when this returns. */
export function writeAtomic(file: string, data: string | Uint8Array, { replace = true, durable = true } = {}): void {
  const folder = path.dirname(file);
  const draft = path.join(folder, `.${randomBytes(6).toString("hex")}.tmp`);
  makeFolder(folder);
  try {
    fs.writeFileSync(draft, data, { mode: 0o600, flush: durable });
    chownToFolderOwner(draft);
    (replace ? fs.renameSync : fs.linkSync)(draft, file);
  } finally {
    fs.rmSync(draft, { force: true });
  }
  if (durable) syncFolder(folder);
}

/** Removes what a kill in the middle of `writeAtomic` left. Call it only as the folder's sole writer. */
export function removeDrafts(folder: string): void {
  for (const name of namesIn(folder)) if (/^\.\w+\.tmp$/.test(name)) fs.rmSync(path.join(folder, name));
}

export function removeFile(file: string): void {
  if (!fs.existsSync(file)) return;
  fs.rmSync(file);
  syncFolder(path.dirname(file));
}

/** Linux's own limits on a path's length and on the symlinks in it. */
const MAX_PATH_LENGTH = 4096;
const MAX_LINKS = 40;
/** Links can make a short path arbitrarily long to walk. */
const MAX_STEPS = 2048;

/** The real path, also of something that does not exist yet. A link that cannot be followed to its end stays in it. */
export function realPath(absolute: string): string {
  if (absolute.length > MAX_PATH_LENGTH)
    throw new Failure("path_too_long", `A path has at most ${MAX_PATH_LENGTH} characters.`, 2);
  try {
    return fs.realpathSync.native(absolute);
  } catch {
    return process.platform === "linux" ? resolveByHand(absolute) : withSystemSpelling(resolveByHand(absolute));
  }
}

/** The part of a path that exists, in the system's own spelling: its case, and on Windows no short name like GIT~1. */
function withSystemSpelling(file: string): string {
  const [folder, name] = [path.dirname(file), path.basename(file)];
  if (folder === file) return file;
  if (process.platform === "win32" && NOT_ON_WINDOWS.test(name)) {
    throw new Failure("name_refused", `"${oneLine(name)}" cannot name a file on Windows.`, 2);
  }
  return path.join(fs.existsSync(folder) ? fs.realpathSync.native(folder) : withSystemSpelling(folder), name);
}

/** For a path that is judged and then opened by name: the system may follow a link that `realPath` has left. */
export function linkFreePath(absolute: string): string {
  const real = realPath(absolute);
  for (let at = real; at !== path.dirname(at); at = path.dirname(at)) {
    if (linkTarget(at) === undefined) continue;
    const why = `a loop, over ${MAX_LINKS} in a row, or a name that is not UTF-8`;
    throw new Failure("name_refused", `${oneLine(absolute)} leads through links that cannot be followed: ${why}.`);
  }
  return real;
}

function resolveByHand(absolute: string): string {
  let real = "";
  const ahead: string[] = [];
  const enter = (target: string): void => {
    const { root } = path.parse(target);
    real = root || real;
    ahead.push(...target.slice(root.length).split(path.sep).reverse());
  };
  enter(absolute);
  for (let [links, steps] = [0, 0]; ahead.length > 0; steps++) {
    if (steps > MAX_STEPS) throw new Failure("path_too_long", "The path has too many parts.", 2);
    const next = path.join(real, ahead.pop() ?? "");
    const target = links < MAX_LINKS ? linkTarget(next) : undefined;
    if (target === undefined) real = next;
    else {
      links++;
      enter(target);
    }
  }
  return real;
}

const linkTarget = (file: string): string | undefined =>
  statOf(file)?.isSymbolicLink() ? attempt(() => fs.readlinkSync(file)) : undefined;

/** Does not follow a link. Undefined if the file is missing or out of reach. */
export const statOf = (file: string): fs.Stats | undefined =>
  attempt(() => fs.lstatSync(file, { throwIfNoEntry: false }));

/** Whether two spellings name one file or folder, as they do where the file system ignores case. */
export function isSameEntry(a: string, b: string): boolean {
  const [first, second] = [a, b].map((file) => attempt(() => fs.lstatSync(file, { bigint: true })));
  return first !== undefined && first.ino === second?.ino && first.dev === second.dev;
}

/** The start of a regular file that anyone may have replaced: this follows no link, and waits on no pipe. */
export function headOf(file: string, bytes: number): Buffer | undefined {
  const stat = statOf(file);
  const fd = stat?.isFile()
    ? attempt(() => fs.openSync(file, fs.constants.O_NOFOLLOW | fs.constants.O_NONBLOCK))
    : undefined;
  if (fd === undefined) return undefined;
  const head = Buffer.alloc(Math.min(stat?.size ?? 0, bytes));
  const length = attempt(() => fs.readSync(fd, head));
  fs.closeSync(fd);
  return length === undefined ? undefined : head.subarray(0, length);
}

/** The git folder that a `.git` leads to. In a submodule or a linked work tree, it is a file that names the folder. */
export function gitFolderAt(dotGit: string): string {
  const named = /^gitdir: ([^\0\r\n]+)/.exec(String(headOf(dotGit, MAX_PATH_LENGTH)))?.[1];
  return attempt(() => realPath(named ? path.resolve(path.dirname(dotGit), named) : dotGit)) ?? dotGit;
}
