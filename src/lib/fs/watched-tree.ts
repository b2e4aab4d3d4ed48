import fs from "node:fs";
import { TimeSlice } from "../parallel.ts";
import { overflowCount, type WatchEvent, watchFolder } from "./watch.ts";

export const MAX_FOLDERS = 200_000;

interface Listing {
  folders: Set<string>;
  unwatch: (() => void) | undefined;
}

interface TreeReader<T> {
  /** Yields the items of one folder, or undefined to allow a pause. Adds the folders to enter to `inner`. */
  read(folder: string, inner: string[]): Iterable<T | undefined>;
  /** Called on each event. A folder in which a name appears or goes is read again without it. */
  changed?(path: string, event: WatchEvent): void;
}

/** An index of items under some root folders. After the first scan it reads only the folders that changed. */
export class WatchedTree<T> {
  /** The last scan stopped at `MAX_FOLDERS`. */
  truncated = false;
  readonly #listings = new Map<string, Listing>();
  readonly #found = new Map<string, T[]>();
  readonly #stale = new Set<string>();
  readonly #replaced = new Set<string>();
  readonly #unwatched = new Set<string>();
  #stamp = "";
  #last: T[] = [];

  constructor(
    readonly roots: readonly string[],
    private readonly reader: TreeReader<T>,
  ) {}

  /**
   * The current items: the same array if nothing changed. One call at a time. Folders that cannot be watched are
   * read each time, unless `poll` is false.
   */
  async scan(poll = true): Promise<T[]> {
    const stamp = [overflowCount(), ...this.roots.map(identityOf)].join();
    if (stamp !== this.#stamp) this.close();
    for (const folder of this.#replaced) this.#forget(folder);
    const due = [...new Set([...this.#stale, ...(poll ? this.#unwatched : [])])].filter((folder) =>
      this.#listings.has(folder),
    );
    due.push(...this.roots.filter((root) => !this.#listings.has(root)));
    this.#stale.clear();
    this.#replaced.clear();
    if (due.length === 0 && this.#stamp) return this.#last;
    // If this scan fails half-way, the next one starts afresh.
    this.#stamp = "";
    this.truncated = false;
    const slice = new TimeSlice();
    for (const folder of due) {
      // Its parent was removed from the index after this folder was queued.
      if (!this.roots.includes(folder) && !this.#listings.get(parentOf(folder))?.folders.has(folder)) continue;
      for (const inner of await this.#list(folder, slice)) {
        if (this.#listings.has(inner)) continue;
        if (this.#listings.size < MAX_FOLDERS) due.push(inner);
        else this.truncated = true;
      }
      if (slice.isOver) await slice.pause();
    }
    this.#stamp = stamp;
    this.#last = [...this.#found.values()].flat();
    return this.#last;
  }

  /** Has the next scan read a folder, and with `below` all that is under it. */
  invalidate(folder: string, below = false): void {
    this.#stale.add(below ? parentOf(folder) : folder);
    if (below) this.#replaced.add(folder);
  }

  close(): void {
    for (const folder of this.#listings.keys()) this.#forget(folder);
    this.#stamp = "";
  }

  #forget(folder: string): void {
    const listing = this.#listings.get(folder);
    this.#listings.delete(folder);
    this.#found.delete(folder);
    this.#unwatched.delete(folder);
    listing?.unwatch?.();
    for (const inner of listing?.folders ?? []) this.#forget(inner);
  }

  /** Reads one folder, and returns those in it. The watch comes first, so that no change falls between the two. */
  async #list(folder: string, slice: TimeSlice): Promise<string[]> {
    const before = this.#listings.get(folder);
    const parent = this.#listings.get(parentOf(folder));
    const changed = (name: string, event: WatchEvent): void => {
      const path = `${folder}/${name}`;
      if (event === "rename") this.invalidate(folder);
      if (event === "rename" && this.#listings.has(path)) this.#replaced.add(path);
      this.reader.changed?.(path, event);
    };
    // Under a folder that is not watched, a watch could move away with its folder unnoticed.
    const unwatch = before?.unwatch ?? (parent && !parent.unwatch ? undefined : watchFolder(folder, changed));
    const listing: Listing = { folders: new Set(), unwatch };
    this.#listings.set(folder, listing);
    if (unwatch) this.#unwatched.delete(folder);
    else this.#unwatched.add(folder);
    const [found, folders]: [T[], string[]] = [[], []];
    for (const item of this.reader.read(folder, folders)) {
      if (item !== undefined) found.push(item);
      if (slice.isOver) await slice.pause();
    }
    if (found.length > 0) this.#found.set(folder, found);
    else this.#found.delete(folder);
    listing.folders = new Set(folders);
    for (const inner of before?.folders ?? []) if (!listing.folders.has(inner)) this.#forget(inner);
    return folders;
  }
}

export const parentOf = (path: string): string => path.slice(0, Math.max(0, path.lastIndexOf("/")));

function identityOf(root: string): string {
  const stat = fs.lstatSync(root, { throwIfNoEntry: false });
  return `${stat?.dev} ${stat?.ino} ${stat?.birthtimeMs}`;
}
