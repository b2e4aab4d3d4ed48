// Keeps room on the disk of postern's home, so that a sandbox can start, and delete, when that disk is full.
import fs from "node:fs";
import { diskOf, MIB } from "../../lib/machine.ts";
import { randomId } from "../../trust/keys.ts";

const MAX_FLOOR_BYTES = 64 * MIB;
const MAX_SPARE_BYTES = 4 * MIB;
const BLOCK_BYTES = 64 * 1024;
/** More than a lease's own files take. */
const START_BYTES = 256 * 1024;

/** With less than this free, homes, temp folders and stored output may not grow. */
export const floorOf = (diskSize: number): number => Math.min(diskSize / 32, MAX_FLOOR_BYTES);

export function isNearlyFull(folder: string): boolean {
  const { size, free } = diskOf(folder);
  return free < floorOf(size);
}

/** A file without a name, whose blocks go back to the disk when they are needed, or when the service ends. */
export class SpareRoom {
  #fd: number | undefined;
  #bytes = 0;

  constructor(private readonly folder: string) {}

  /** Takes the room if the disk has plenty, and gives some back if a sandbox could not start otherwise. */
  adjust(): void {
    const { size, free } = diskOf(this.folder);
    const wanted = Math.min(size / 6, MAX_SPARE_BYTES);
    if (free < START_BYTES) this.release(START_BYTES);
    else if (this.#bytes < wanted && free > 2 * wanted + floorOf(size)) this.#take(wanted);
  }

  release(bytes = this.#bytes): void {
    this.#bytes = Math.max(0, this.#bytes - bytes);
    if (this.#fd !== undefined) fs.ftruncateSync(this.#fd, this.#bytes);
  }

  #take(wanted: number): void {
    // Random, since some file systems compress.
    const block = crypto.getRandomValues(new Uint8Array(BLOCK_BYTES));
    try {
      if (this.#fd === undefined) {
        const file = `${this.folder}/spare-${randomId()}`;
        this.#fd = fs.openSync(file, "wx", 0o600);
        fs.unlinkSync(file);
      }
      while (this.#bytes < wanted) this.#bytes += fs.writeSync(this.#fd, block, 0, block.length, this.#bytes);
    } catch {
      // The disk is read-only, or has just filled. The next command tries again.
    }
  }
}
