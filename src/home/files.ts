import fs from "node:fs";
import path from "node:path";
import { legacyHookDecode } from "@exodus/bytes/encoding-lite.js";
import { codeOf, Failure, messageOf } from "../trust/errors.ts";
import { randomId } from "../trust/keys.ts";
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

/** What root makes in another user's folder is that user's, or their service could not open it. */
function handOver(file: string): void {
  if (!isGuest(path.dirname(file))) return;
  const { uid, gid } = fs.statSync(path.dirname(file));
  fs.lchownSync(file, uid, gid);
}

export function makeFolder(folder: string): void {
  if (!fs.existsSync(path.dirname(folder)) && path.dirname(folder) !== folder) makeFolder(path.dirname(folder));
  if (fs.mkdirSync(folder, { recursive: true, mode: 0o700 })) handOver(folder);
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

/** Replaces a file with a private one, whole or not at all, and on disk when this returns. */
export function writeAtomic(file: string, data: string | Uint8Array, { replace = true } = {}): void {
  const folder = path.dirname(file);
  const draft = path.join(folder, `.${randomId()}.tmp`);
  makeFolder(folder);
  try {
    fs.writeFileSync(draft, data, { mode: 0o600, flush: true });
    handOver(draft);
    (replace ? fs.renameSync : fs.linkSync)(draft, file);
  } finally {
    fs.rmSync(draft, { force: true });
  }
  syncFolder(folder);
}

export function removeFile(file: string): void {
  if (!fs.existsSync(file)) return;
  fs.rmSync(file);
  syncFolder(path.dirname(file));
}

/** The real path, also of something that does not exist yet: links are followed as far as they go. */
export function realPath(absolute: string, hops = 0): string {
  try {
    return fs.realpathSync.native(absolute);
  } catch {
    const parent = path.dirname(absolute);
    if (parent === absolute) return absolute;
    const name = path.join(realPath(parent, hops), path.basename(absolute));
    const target = hops < 40 ? linkTarget(name) : undefined;
    return target === undefined ? name : realPath(path.resolve(path.dirname(name), target), hops + 1);
  }
}

function linkTarget(file: string): string | undefined {
  try {
    return fs.readlinkSync(file);
  } catch {
    return undefined;
  }
}
