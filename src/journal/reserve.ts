// Room that the service holds on the home's disk, and gives up piece by piece once that disk is full.
import { randomBytes } from "node:crypto";
import fs from "node:fs";
import path from "node:path";
import { makeFolder, namesIn } from "../lib/fs/files.ts";

/** Each piece is a file, so that it frees an inode too. */
const PIECES = 64;
const MAX_PIECE_BYTES = 64 * 1024;
/** On a small disk the reserve takes no more than this part. */
const MAX_PART_OF_DISK = 1 / 12;
/** What one call may need for its records, a posture or an approval, and the folders of a new sandbox. */
const HEADROOM = { bytes: 128 * 1024, inodes: 24 };

/** What may still run. The last of the reserve is kept for the calls that can end the shortage. */
export type Room = "anything" | "looking" | "deleting";

export class Reserve {
  /** Undefined in a process that keeps no reserve. */
  #pieces: number | undefined;
  /** The disk has been full, and the reserve has not been whole since. */
  #drawn = false;

  constructor(private readonly folder: string) {}

  get room(): Room {
    if (this.#drawn) this.refill();
    const left = this.#drawn ? (this.#pieces ?? PIECES) / PIECES : 1;
    return left > 1 / 2 ? "anything" : left > 1 / 8 ? "looking" : "deleting";
  }

  /** Makes the pieces that are missing, as far as that leaves the disk some room. The service calls it regularly. */
  refill(): void {
    if (this.#pieces === PIECES) return;
    try {
      makeFolder(this.folder);
      this.#pieces ??= namesIn(this.folder).length;
      const { blocks, bsize } = fs.statfsSync(this.folder);
      const size = Math.min(MAX_PIECE_BYTES, Math.floor((blocks * bsize * MAX_PART_OF_DISK) / PIECES));
      // Random, since a file system that compresses would store zeros in no room at all.
      for (; this.#pieces < PIECES && Math.max(...Object.values(this.#lacking(2))) <= 0; this.#pieces++)
        fs.writeFileSync(this.#piece(this.#pieces), randomBytes(size), { mode: 0o600 });
      if (this.#pieces === PIECES) this.#drawn = false;
    } catch {
      // The disk is full or failing, which the journal reports. The next call tries again.
    }
  }

  /** Before a call: gives up pieces until the disk has room for what the call must store. */
  makeRoom(): void {
    if (this.#pieces === undefined) return;
    try {
      // What is freed counts, and not what is then free: a process that still fills the disk takes each piece at once.
      for (let { bytes, inodes } = this.#lacking(1); bytes > 0 || inodes > 0; inodes--) {
        const freed = this.release();
        if (freed === undefined) return;
        bytes -= freed;
      }
    } catch {
      // The journal's own write reports what is wrong with the disk.
    }
  }

  /** Gives up one piece, and returns its size. Undefined if none is left. */
  release(): number | undefined {
    const left = this.#pieces ?? namesIn(this.folder).length;
    this.#drawn = true;
    if (left === 0) return undefined;
    const piece = this.#piece(left - 1);
    const size = fs.statSync(piece, { throwIfNoEntry: false })?.size ?? 0;
    fs.rmSync(piece, { force: true });
    this.#pieces = left - 1;
    return size;
  }

  #piece(index: number): string {
    return path.join(this.folder, String(index));
  }

  /** How far the disk is from having the headroom so many times. Some file systems count no inodes. */
  #lacking(times: number): typeof HEADROOM {
    const { bfree, bavail, bsize, files, ffree } = fs.statfsSync(this.folder);
    const free = (process.getuid?.() === 0 ? bfree : bavail) * bsize;
    return { bytes: times * HEADROOM.bytes - free, inodes: files > 0 ? times * HEADROOM.inodes - ffree : 0 };
  }
}
