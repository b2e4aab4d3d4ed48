// Keeps the store within its size and age. The baseline may take half of it, and past changes get the rest.
import { diskOf, MIB } from "../lib/machine.ts";
import { within } from "../lib/paths.ts";
import { blocksOf, keptBytes } from "./entry.ts";
import { gitFolderOf, removesObject } from "./git.ts";
import { type Change, ROW_BYTES, rowsOf, type Store } from "./store.ts";

/** Content above this gives way first: what people write by hand is small. */
const LARGE_BYTES = MIB;
/** The store stops growing with less than this free, or a sixteenth of a smaller disk. */
const MIN_FREE_BYTES = 128 * MIB;

export interface Limits {
  /** For the whole store, for the baseline, and for one file. */
  total: number;
  baseline: number;
  file: number;
  /** The most that the total can be on this disk, and how much more the disk can spare now. */
  most: number;
  free: number;
}

export function limitsOf(home: string, maxMiB: number): Limits {
  const { size, free } = diskOf(home);
  const most = size / 4;
  const total = Math.min(maxMiB * MIB, most);
  return { most, total, baseline: total / 2, file: total / 8, free: free - Math.min(MIN_FREE_BYTES, size / 16) };
}

/** Forgets a change. Earlier states of a repository may need the objects that it removed, so that is remembered. */
export function drop(store: Store, change: Change): void {
  const lost = new Map(rowsOf(change).flatMap((row) => (removesObject(row) ? [[gitFolderOf(row.path), row.seq]] : [])));
  for (const [pruned, seq] of lost) if (pruned) store.add({ pruned, seq });
  store.add({ drop: change.id });
}

/**
 * Drops old changes until `size` more bytes fit, and says whether they do. Only a caller that holds more than an equal
 * part loses any: its oldest large one first.
 */
export function makeRoom(store: Store, limits: Limits, size: number): boolean {
  const fits = (): boolean => store.bytes + blocksOf(size) + ROW_BYTES <= limits.total;
  if (fits()) return true;
  const open = new Set([...store.writers.values()].map(({ id }) => id));
  const callers = new Map<string, { weight: number; closed: Change[] }>();
  for (const change of store.changes.values()) {
    const held = callers.get(change.caller) ?? { weight: 0, closed: [] };
    callers.set(change.caller, held);
    held.weight += change.weight;
    if (!open.has(change.id)) held.closed.push(change);
  }
  for (const { closed } of callers.values())
    closed.sort((a, b) => Number(b.weight > LARGE_BYTES) - Number(a.weight > LARGE_BYTES));
  const part = (limits.total - limits.baseline) / callers.size;
  while (!fits()) {
    const over = [...callers.values()].filter(({ weight, closed }) => weight > part && closed.length > 0);
    const [most] = over.sort((a, b) => b.weight - a.weight);
    const change = most?.closed.shift();
    if (!most || !change) return false;
    most.weight -= change.weight;
    drop(store, change);
  }
  return true;
}

/**
 * Before files of these sizes join the baseline under `root`: lets go of that folder's large files for its small ones,
 * and of the largest files in any other folder that holds more than an equal part.
 */
export function rebalance(store: Store, limits: Limits, roots: readonly string[], root: string, sizes: number[]): void {
  const { baseline } = store;
  const sum = (some: number[]): number => some.reduce((bytes, size) => bytes + blocksOf(size), 0);
  const [all, small] = [sum(sizes), sum(sizes.filter((size) => size <= LARGE_BYTES))];
  if (baseline.bytes + all <= limits.baseline) return;
  const held = new Map<string, number>();
  const kept = roots.flatMap((top) =>
    [...baseline.below(top)].flatMap(([file, entry]) => {
      held.set(top, (held.get(top) ?? 0) + keptBytes(entry));
      return entry.kind === "file" && entry.hash ? { top, file, entry } : [];
    }),
  );
  const part = limits.baseline / Math.max(1, held.size + Number(!held.has(root)));
  for (const { top, file, entry } of kept.sort((a, b) => b.entry.size - a.entry.size)) {
    const isOwn = within(root, file);
    const wanted = isOwn ? small : Math.min(all, part - (held.get(root) ?? 0));
    const isSpare = isOwn ? entry.size > LARGE_BYTES : (held.get(top) ?? 0) > part;
    if (!isSpare || baseline.bytes + wanted <= limits.baseline) continue;
    held.set(top, (held.get(top) ?? 0) - keptBytes(entry));
    store.add({ file, entry: { ...entry, hash: undefined } });
  }
}
