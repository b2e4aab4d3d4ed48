// Reserves space on the disk of postern's home, so that a sandbox can still start and delete files when it is full.
import fs from "node:fs";
import { diskOf, MIB } from "../../lib/machine.ts";
import { randomId } from "../../trust/keys.ts";

const MIN_FREE_BYTES = 64 * MIB;
const MAX_RESERVE_BYTES = 4 * MIB;
const BLOCK_BYTES = 64 * 1024;
/** More than a lease's own files take. */
const START_BYTES = 256 * 1024;

/** With less than this free, homes, temp folders and stored output may not grow. */
export const minFreeBytes = (diskSize: number): number => Math.min(diskSize / 32, MIN_FREE_BYTES);

export function isNearlyFull(folder: string): boolean {
  const { size, free } = diskOf(folder);
  return free < minFreeBytes(size);
}

/** An unlinked file, whose blocks are freed when they are needed or when the service ends. */
export class DiskReserve {
  #fd: number | undefined;
  #bytes = 0;

  constructor(private readonly folder: string) {}

  /** Reserves the space if the disk has plenty, and frees some if a sandbox could not start otherwise. */
  adjust(): void {
    const { size, free } = diskOf(this.folder);
    const wanted = Math.min(size / 6, MAX_RESERVE_BYTES);
    if (free < START_BYTES) this.release(START_BYTES);
    else if (this.#bytes < wanted && free > 2 * wanted + minFreeBytes(size)) this.#take(wanted);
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
