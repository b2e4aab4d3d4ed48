// Disk space that the service preallocates, and frees piece by piece once the disk is full.
import { randomBytes } from "node:crypto";
import fs from "node:fs";
import path from "node:path";
import { makeFolder, namesIn } from "../lib/fs/files.ts";

/** Each piece is a file, so that it frees an inode too. */
const PIECES = 64;
const MAX_PIECE_BYTES = 64 * 1024;
/** On a small disk the reserve takes at most this fraction. */
const MAX_PART_OF_DISK = 1 / 12;
/** What one call may need for its records, a posture or an approval, and the folders of a new sandbox. */
const HEADROOM = { bytes: 128 * 1024, inodes: 24 };

/** Which calls may run: all, read-only ones and deletions, or only deletions, which can end the shortage. */
export type Room = "anything" | "looking" | "deleting";

export class Reserve {
  /** Undefined in a process that keeps no reserve. */
  #pieces: number | undefined;
  /** Pieces were freed, and not all have been recreated yet. */
  #depleted = false;

  constructor(private readonly folder: string) {}

  get room(): Room {
    if (this.#depleted) this.refill();
    const left = this.#depleted ? (this.#pieces ?? PIECES) / PIECES : 1;
    return left > 1 / 2 ? "anything" : left > 1 / 8 ? "looking" : "deleting";
  }

  /** Recreates missing pieces, while the disk has space to spare. The service calls this regularly. */
  refill(): void {
    if (this.#pieces === PIECES) return;
    try {
      makeFolder(this.folder);
      this.#pieces ??= namesIn(this.folder).length;
      const { blocks, bsize } = fs.statfsSync(this.folder);
      const size = Math.min(MAX_PIECE_BYTES, Math.floor((blocks * bsize * MAX_PART_OF_DISK) / PIECES));
      // Random bytes, since a compressing file system would store zeros in no space.
      for (; this.#pieces < PIECES && Math.max(...Object.values(this.#shortfall(2))) <= 0; this.#pieces++)
        fs.writeFileSync(this.#piece(this.#pieces), randomBytes(size), { mode: 0o600 });
      if (this.#pieces === PIECES) this.#depleted = false;
    } catch {
      // The disk is full or failing, which the journal reports. The next call tries again.
    }
  }

  /** Before a call: frees pieces until the disk has space for what the call must store. */
  makeRoom(): void {
    if (this.#pieces === undefined) return;
    try {
      // Count the bytes freed, not the free space: a process that is still filling the disk takes each piece at once.
      for (let { bytes, inodes } = this.#shortfall(1); bytes > 0 || inodes > 0; inodes--) {
        const freed = this.release();
        if (freed === undefined) return;
        bytes -= freed;
      }
    } catch {
      // The journal's own write reports what is wrong with the disk.
    }
  }

  /** Frees one piece, and returns its size. Undefined if none is left. */
  release(): number | undefined {
    const left = this.#pieces ?? namesIn(this.folder).length;
    this.#depleted = true;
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

  /** What the disk lacks of `times` the headroom. Some file systems report no inodes. */
  #shortfall(times: number): typeof HEADROOM {
    const { bfree, bavail, bsize, files, ffree } = fs.statfsSync(this.folder);
    const free = (process.getuid?.() === 0 ? bfree : bavail) * bsize;
    return { bytes: times * HEADROOM.bytes - free, inodes: files > 0 ? times * HEADROOM.inodes - ffree : 0 };
  }
}
