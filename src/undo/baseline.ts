// The last known state of each covered path. A change is a difference from it.
import path from "node:path";
import { within } from "../lib/paths.ts";
import { type Entry, isUncovered, keptBytes } from "./entry.ts";

/** The share of the store's log that one path may take. */
export const ENTRY_BYTES = 512;

export class Baseline {
  size = 0;
  /** The disk space of all entries, counting equal content each time. */
  bytes = 0;
  /** The paths that undo could not bring back, apart from the masked ones. */
  readonly uncovered = new Set<string>();
  readonly masked = new Set<string>();
  readonly #folders = new Map<string, Map<string, Entry>>();

  get(file: string): Entry | undefined {
    return this.#folders.get(path.dirname(file))?.get(path.basename(file));
  }

  set(file: string, entry: Entry | undefined): void {
    const [folder, name] = [path.dirname(file), path.basename(file)];
    const entries = this.#folders.get(folder) ?? new Map<string, Entry>();
    const old = entries.get(name);
    const added = Number(entry !== undefined) - Number(old !== undefined);
    this.size += added;
    this.bytes += added * ENTRY_BYTES + keptBytes(entry) - keptBytes(old);
    if (entry) entries.set(name, entry);
    else entries.delete(name);
    if (entries.size > 0) this.#folders.set(folder, entries);
    else this.#folders.delete(folder);
    for (const set of [this.masked, this.uncovered]) set.delete(file);
    if (isUncovered(entry)) (entry?.kind === "file" && entry.masked ? this.masked : this.uncovered).add(file);
  }

  namesIn(folder: string): string[] {
    return [...(this.#folders.get(folder)?.keys() ?? [])];
  }

  /** Everything below a folder, or with none everything. */
  *below(top?: string): Generator<[string, Entry]> {
    for (const [folder, entries] of this.#folders) {
      if (top !== undefined && !within(top, folder)) continue;
      for (const [name, entry] of entries) yield [path.join(folder, name), entry];
    }
  }

  countBelow(top: string): number {
    let count = 0;
    for (const [folder, entries] of this.#folders) if (within(top, folder)) count += entries.size;
    return count;
  }
}
