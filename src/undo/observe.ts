// Reads the present state of one path.
import fs from "node:fs";
import path from "node:path";
import { attempt } from "../lib/errors.ts";
import type { Suspect } from "./cover.ts";
import { inFolder, isUnchanged, nameIn, stampOf, statIn } from "./disk.ts";
import type { Entry, FileEntry } from "./entry.ts";

/** FAT keeps times to two seconds. Other file systems keep them to a tick of the kernel's clock. */
const COARSE_TICK_MS = 2000;
const FINE_TICK_MS = 20;

const READ_SAFELY = fs.constants.O_RDONLY | fs.constants.O_NOFOLLOW | fs.constants.O_NONBLOCK;

/** Returns a file's hash and label, or nothing if its content is not to be kept. */
export type Keep = (fd: number, size: number) => Promise<Pick<FileEntry, "hash" | "label" | "masked"> | undefined>;

const accessOf = ({ mode, uid, gid }: fs.Stats) => ({ mode: mode & 0o7777, uid, gid });

export function fileEntry(stat: fs.Stats): FileEntry {
  const tick = stat.ctimeMs % 10 === 0 ? COARSE_TICK_MS : FINE_TICK_MS;
  const ctime = Math.abs(Date.now() - stat.ctimeMs) < tick ? 0 : stat.ctimeMs;
  return { kind: "file", ...accessOf(stat), size: stat.size, stamp: stampOf(stat), ctime };
}

/** Returns `known` itself if nothing has changed, or if the path's folder is closed. Pipes and sockets count as absent. */
export async function observe(
  suspect: Suspect,
  known: Entry | undefined,
  keep: Keep,
  enter = inFolder,
): Promise<Entry | undefined> {
  const name = path.basename(suspect.path);
  let fd: number | undefined;
  const look = (at: string): Entry | undefined => {
    const stat = statIn(at, name);
    if (stat?.isSymbolicLink()) return { kind: "link", target: fs.readlinkSync(nameIn(at, name), "latin1") };
    if (stat?.isDirectory()) {
      const state = suspect.state ?? (known?.kind === "folder" ? known.state : undefined);
      return { kind: "folder", ...accessOf(stat), stamp: stampOf(stat), state };
    }
    if (!stat?.isFile()) return undefined;
    if (!suspect.reported && isUnchanged(known, stat) && (known as FileEntry).hash) return known;
    fd = attempt(() => fs.openSync(nameIn(at, name), READ_SAFELY));
    const opened = fd === undefined ? stat : fs.fstatSync(fd);
    return opened.isFile() ? fileEntry(opened) : undefined;
  };
  try {
    const found = attempt(() => [enter(path.dirname(suspect.path), look)]);
    const entry = found ? found[0] : known;
    if (entry?.kind !== "file" || entry === known) return entry;
    const kept = fd === undefined ? undefined : await keep(fd, entry.size).catch(() => undefined);
    // A file that only lost its read permission still has the content that was kept.
    const before = known?.kind === "file" && known.stamp === entry.stamp ? known : undefined;
    return { ...entry, ...(kept ?? { hash: before?.hash, label: before?.label }) };
  } finally {
    if (fd !== undefined) fs.closeSync(fd);
  }
}
