// The limits that follow from the size of the machine.
import fs from "node:fs";
import os from "node:os";
import type { Scope } from "../trust/scope.ts";

export const MIB = 1024 * 1024;
const MIN_PROCESSES = 256;
const MAX_PROCESSES = 2048;

/** The limits that cover all of a caller's commands together. */
export type SharedLimits = Pick<Scope["limits"], "memory_mb" | "processes" | "disk_mb">;

/** Of the file system that holds `folder`. `used` is in bytes, as `size` and `free` are. */
export function diskOf(folder: string): { size: number; free: number; used: number } {
  const { bsize, blocks, bfree, bavail, files, ffree } = fs.statfsSync(folder);
  // Empty files fill a disk too, by taking its inodes. Some file systems have no fixed number of those.
  const free = Math.min(bavail * bsize, files > 0 ? ffree * 4096 : Number.POSITIVE_INFINITY);
  // A RAM disk may have no size of its own.
  if (blocks === 0) return { size: os.totalmem(), free: os.freemem(), used: os.totalmem() - os.freemem() };
  return { size: blocks * bsize, free, used: (blocks - bfree) * bsize + (files - ffree) * 4096 };
}

let memory: number | undefined;

/** Half the memory, a process for each 2 MiB of it, and a quarter of the disk that holds postern's home. */
export function defaultLimits(home: string): SharedLimits {
  memory ??= Math.min(os.totalmem(), process.constrainedMemory() || Number.POSITIVE_INFINITY);
  const memory_mb = Math.floor(memory / 2 / MIB);
  const processes = Math.min(Math.max(memory_mb, MIN_PROCESSES), MAX_PROCESSES);
  return { memory_mb, processes, disk_mb: Math.ceil(diskOf(home).size / 4 / MIB) };
}

/** `key` covers a pinned key with all its sub-grants. `own` is the caller's part of that, which a sub-grant may lower. */
export function sharedLimits({ limits, granted }: Scope, home: string): { key: SharedLimits; own: SharedLimits } {
  const key = defaultLimits(home);
  const own = { ...key };
  for (const name of ["memory_mb", "processes", "disk_mb"] as const) {
    key[name] = granted[name] ?? key[name];
    own[name] = Math.min(key[name], limits[name]);
  }
  return { key, own };
}
