import fs from "node:fs";
import path from "node:path";
import type * as z from "zod";
import { messageOf } from "../lib/errors.ts";
import { namesIn } from "../lib/fs/files.ts";
import { log } from "../lib/log.ts";
import { readStored, writeStored } from "./stored.ts";

interface Options<Stored, Entry> {
  /** For the log: "job" or "task". */
  noun: string;
  folder: string;
  schema: z.ZodType<Stored>;
  /** What stays in memory of a record that is loaded. */
  entryOf(record: Stored): Entry;
  /** The order in which to load them. */
  compare?(a: Entry, b: Entry): number;
  /** The extension of a second file that belongs to each record. */
  sidecar?: string;
}

/** A folder with one JSON file for each record, and an index of them in memory. */
export class RecordStore<Stored extends { id: string }, Entry> {
  #index: Map<string, Entry> | undefined;

  constructor(private readonly options: Options<Stored, Entry>) {}

  /** By id. It is loaded on first use, and the store's owner adds each new record to it. */
  get index(): Map<string, Entry> {
    const { noun, folder, entryOf, compare } = this.options;
    if (this.#index) return this.#index;
    const loaded: [string, Entry][] = [];
    for (const name of namesIn(folder).filter((name) => name.endsWith(".json"))) {
      try {
        const record = this.read(path.basename(name, ".json"));
        if (record) loaded.push([record.id, entryOf(record)]);
      } catch (error) {
        log("warn", `A ${noun} is left out. ${messageOf(error)}`);
      }
    }
    this.#index = new Map(compare ? loaded.sort(([, a], [, b]) => compare(a, b)) : loaded);
    return this.#index;
  }

  file(id: string, extension = "json"): string {
    return path.join(this.options.folder, `${id}.${extension}`);
  }

  read(id: string): Stored | undefined {
    return readStored(this.file(id), this.options.schema);
  }

  write(record: Stored): void {
    writeStored(this.file(record.id), record);
  }

  /** Removes the finished records that exceed the limits. Whoever holds the most loses its oldest. */
  prune(items: readonly Kept[], limits: Retention, spared: string): void {
    const { noun, sidecar } = this.options;
    for (const { id } of overflow(items, limits, spared)) {
      this.index.delete(id);
      // A large sidecar is slow to remove. The record goes at once, since its id may be used again.
      if (sidecar) fs.rm(this.file(id, sidecar), () => {});
      try {
        fs.rmSync(this.file(id), { force: true });
      } catch (error) {
        log("warn", `An old ${noun} cannot be removed: ${messageOf(error)}`);
      }
    }
  }
}

interface Retention {
  maxPerOwner: number;
  maxCount: number;
  maxBytes: number;
}

interface Kept {
  id: string;
  owner: string;
  bytes: number;
}

/**
 * The items to evict, given newest first. The owner that uses the most of the exceeded limit loses its oldest item,
 * so no owner is evicted for one that holds more. The item `spared` has just ended, and always stays.
 */
export function overflow(items: readonly Kept[], limits: Retention, spared: string): Kept[] {
  const owners = new Map<string, { count: number; bytes: number; removable: Kept[] }>();
  const total = { count: 0, bytes: 0 };
  for (const item of items) {
    const held = owners.get(item.owner) ?? { count: 0, bytes: 0, removable: [] };
    owners.set(item.owner, held);
    if (item.id !== spared) held.removable.push(item);
    for (const sum of [held, total]) [sum.count, sum.bytes] = [sum.count + 1, sum.bytes + item.bytes];
  }
  const removed: Kept[] = [];
  for (;;) {
    const holders = [...owners.values()];
    const crowded = total.count > limits.maxCount || holders.some(({ count }) => count > limits.maxPerOwner);
    if (!crowded && total.bytes <= limits.maxBytes) return removed;
    const measure = crowded ? "count" : "bytes";
    const max = Math.max(...holders.map((held) => held[measure]));
    const largest = holders.find((held) => held[measure] === max && held.removable.length > 0);
    const item = largest?.removable.pop();
    // The spared item alone outweighs what any other owner holds. It can go next time.
    if (!largest || !item) return removed;
    removed.push(item);
    for (const sum of [largest, total]) [sum.count, sum.bytes] = [sum.count - 1, sum.bytes - item.bytes];
  }
}
