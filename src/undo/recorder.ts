// Brings the baseline up to date, and records each difference as a change by whoever could have made it.
import { Mutex } from "../lib/mutex.ts";
import { TimeSlice } from "../lib/parallel.ts";
import { covers, INTERNAL, join, type Label } from "../trust/labels/labels.ts";
import { ENTRY_BYTES } from "./baseline.ts";
import { digest } from "./blobs.ts";
import { type Limits, makeRoom, rebalance } from "./budget.ts";
import type { Suspect } from "./cover.ts";
import { LastFolder } from "./disk.ts";
import { type Author, authorSchema, blocksOf, type Entry, keptBytes, type Row, same } from "./entry.ts";
import { gitFolderOf, isObject, removesObject } from "./git.ts";
import { type Keep, observe } from "./observe.ts";
import type { Store } from "./store.ts";

/** Other callers get a turn after a batch of this many paths or bytes. */
const BATCH_PATHS = 2000;
const BATCH_BYTES = 16 * 1024 * 1024;

export interface RecorderDeps {
  store: Store;
  limits(): Limits;
  labelOf(path: string): Label;
  /** Whether every command has a mask over a file with this label. */
  isMasked(label: Label): boolean;
  now(): number;
}

/** Says who made a difference. With nobody, it only goes into the baseline. */
export type Blame = (row: Pick<Row, "path" | "before" | "after">) => Author | undefined;

export class Recorder {
  readonly #mutex = new Mutex();
  readonly #folder = new LastFolder();

  constructor(private readonly deps: RecorderDeps) {}

  /** Runs work that changes the store, and resolves once that is on disk. */
  commit(work: () => void | Promise<void>): Promise<void> {
    return this.#mutex.run(async () => {
      await work();
      await this.deps.store.flush();
    });
  }

  /** For what a scan of `root` found. If not all fits, small files come first, and git's objects last. */
  async recordScan(suspects: Suspect[], roots: readonly string[], root: string, blame: Blame): Promise<void> {
    const { store } = this.deps;
    const limits = this.deps.limits();
    const growth = suspects.flatMap(({ path, size }) =>
      size !== undefined && size <= limits.file && !keptBytes(store.baseline.get(path)) ? size : [],
    );
    await this.#mutex.run(() => rebalance(store, limits, roots, root, growth));
    const ranked = suspects.map((suspect) => {
      const rank = suspect.size === undefined ? -1 : suspect.size + (isObject(suspect.path) ? limits.total : 0);
      return { suspect, rank };
    });
    const sorted = ranked.sort((a, b) => a.rank - b.rank).map(({ suspect }) => suspect);
    await this.record(sorted, blame, true);
  }

  /** With `isScan`, content must also fit the baseline's part of the store. */
  async record(suspects: readonly Suspect[], blame: Blame, isScan = false): Promise<void> {
    for (let next = 0; next < suspects.length; ) {
      await this.commit(async () => {
        const limits = this.deps.limits();
        const end = Math.min(suspects.length, next + BATCH_PATHS);
        const slice = new TimeSlice();
        try {
          for (let bytes = 0; next < end && bytes < BATCH_BYTES; next++) {
            bytes += await this.#recordOne(suspects[next] as Suspect, blame, limits, isScan);
            if (!slice.isOver) continue;
            this.#folder.release();
            await slice.pause();
          }
        } finally {
          this.#folder.release();
        }
      });
    }
  }

  /** Returns how many bytes it read. */
  async #recordOne(suspect: Suspect, blame: Blame, limits: Limits, isScan: boolean): Promise<number> {
    const { store } = this.deps;
    const file = suspect.path;
    const before = store.baseline.get(file);
    if (suspect.made && !before) {
      const row = { path: file, after: suspect.made, seq: store.seq + 1, time: this.deps.now() };
      makeRoom(store, limits, 0);
      this.#addRow(row, blame(row));
      return 0;
    }
    let read = 0;
    const keep: Keep = async (fd, size) => {
      const label = this.#labelOf(file);
      const isWanted = (): boolean =>
        !isScan || blame({ path: file, before: this.#relabelled(file, before), after: before }) !== undefined;
      if (label && this.deps.isMasked(label) && !isWanted()) return { label, masked: true };
      const growth = blocksOf(size) + ENTRY_BYTES - keptBytes(before);
      if (size > limits.file) return undefined;
      if (isScan && growth > ENTRY_BYTES && store.baseline.bytes + growth > limits.baseline) return undefined;
      if (size > limits.free) {
        // Content that the store already has, as after an undo, needs no room on the disk.
        read = size;
        const hash = await digest(fd, size);
        return store.blobs.has(hash) ? { label, hash } : undefined;
      }
      const changes = store.changes.size;
      if (!makeRoom(store, limits, size)) return undefined;
      if (store.changes.size < changes) await store.flush();
      limits.free -= blocksOf(size);
      read = size;
      return { label, hash: await store.blobs.put(fd, size) };
    };
    const after = await observe(suspect, before, keep, this.#folder.enter);
    if (after === before || (before && JSON.stringify(after) === JSON.stringify(before))) return read;
    if (!same(before, after) && (before || !suspect.revealed)) {
      const row = {
        path: file,
        before: this.#relabelled(file, before),
        after,
        seq: store.seq + 1,
        time: this.deps.now(),
      };
      this.#addRow(row, blame(row) ?? this.#pruner(row));
    }
    store.add({ file, entry: after });
    return read;
  }

  #addRow(row: Row, author: Author | undefined): void {
    const { store } = this.deps;
    if (!author) return;
    if (!store.changes.has(author.id)) store.add({ change: authorSchema.parse(author) });
    store.add({ of: author.id, row });
  }

  /** Objects that another program's `git gc` removes are kept too, since an earlier state may need them. */
  #pruner(row: Row): Author | undefined {
    const { changes } = this.deps.store;
    if (changes.size === 0 || !removesObject(row)) return undefined;
    const id = `gc-${Math.floor(row.time / 3_600_000)}`;
    return { id, caller: "", owner: "", kind: "other", folders: [], time: row.time };
  }

  /** A git folder's files are never shown, and get their label anew from the history that they hold. */
  #labelOf(file: string): Label | undefined {
    const label = gitFolderOf(file) ? INTERNAL : this.deps.labelOf(file);
    return covers(INTERNAL, label) ? undefined : label;
  }

  /** A rule may have raised a file's label since its content was kept. */
  #relabelled(file: string, entry: Entry | undefined): Entry | undefined {
    const label = entry?.kind === "file" ? this.#labelOf(file) : undefined;
    return label && entry?.kind === "file" ? { ...entry, label: join(label, entry.label ?? INTERNAL) } : entry;
  }
}
