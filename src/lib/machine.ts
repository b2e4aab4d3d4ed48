import fs from "node:fs";
import os from "node:os";

export const MIB = 1024 * 1024;

export type MachineSize = { memory: number; disk: number };

/** The size, free space and used space, in bytes, of the file system that holds `folder`. */
export function diskOf(folder: string): { size: number; free: number; used: number } {
  const { bsize, blocks, bfree, bavail, files, ffree } = fs.statfsSync(folder);
  // Empty files fill a disk too, by taking its inodes. Some file systems have no fixed number of those.
  const free = Math.min(bavail * bsize, files > 0 ? ffree * 4096 : Number.POSITIVE_INFINITY);
  // A RAM disk may have no size of its own.
  if (blocks === 0) return { size: os.totalmem(), free: os.freemem(), used: os.totalmem() - os.freemem() };
  return { size: blocks * bsize, free, used: (blocks - bfree) * bsize + (files - ffree) * 4096 };
}

let memory: number | undefined;

/** In bytes: the memory that this process may use, and the size of the disk that holds `folder`. */
export function machineSize(folder: string): MachineSize {
  memory ??= Math.min(os.totalmem(), process.constrainedMemory() || Number.POSITIVE_INFINITY);
  return { memory, disk: diskOf(folder).size };
}
