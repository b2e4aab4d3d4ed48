// Looks into the few files that are judged by their content.
import fs from "node:fs";
import { type ContentKind, holdsCredential, searchedBytes } from "../trust/labels/credentials.ts";

const MAX_REMEMBERED = 4096;

const remembered = new Map<string, { stamp: string; holds: boolean }>();

export function statOf(path: string): fs.Stats | undefined {
  try {
    return fs.lstatSync(path, { throwIfNoEntry: false });
  } catch {
    return undefined;
  }
}

/** The start of a regular file. A caller can put anything under a name, so this follows no link and waits on no pipe. */
export function headOf(path: string, bytes: number): Buffer | undefined {
  let fd: number | undefined;
  try {
    const stat = fs.lstatSync(path);
    if (!stat.isFile()) return undefined;
    fd = fs.openSync(path, fs.constants.O_NOFOLLOW | fs.constants.O_NONBLOCK);
    const head = Buffer.alloc(Math.min(stat.size, bytes));
    return head.subarray(0, fs.readSync(fd, head));
  } catch {
    return undefined;
  } finally {
    if (fd !== undefined) fs.closeSync(fd);
  }
}

/** `name` is the name by which the file may hold a credential. One that cannot be read counts as holding it. */
export function fileHoldsCredential(path: string, kind: ContentKind, name: string): boolean {
  const stat = statOf(path);
  // Files in /sys and /proc take no blocks, and reading one can act on hardware.
  if (!stat?.isFile() || stat.size === 0 || /^\/(sys|proc)\//.test(path)) return false;
  // Settings that are too long to search count as holding one. A bundle of certificates is searched in part.
  if (stat.size > searchedBytes(name) && !name.endsWith(".pem")) return kind === "settings";
  const stamp = `${kind} ${stat.ino} ${stat.size} ${stat.ctimeMs}`;
  const known = remembered.get(path);
  if (known?.stamp === stamp) return known.holds;
  const head = headOf(path, searchedBytes(name));
  const holds = head ? holdsCredential(kind, head) : name.includes(".", name.lastIndexOf("/"));
  if (remembered.size >= MAX_REMEMBERED) remembered.clear();
  remembered.set(path, { stamp, holds });
  return holds;
}
