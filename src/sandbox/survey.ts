import fs from "node:fs";
import { setImmediate as turn } from "node:timers/promises";
import { codeOf, Failure } from "../trust/errors.ts";
import { join, type Label, type Labels, PUBLIC } from "../trust/labels.ts";
import { isProtected } from "../trust/protected.ts";
import { lossesOfReports, watchNames } from "./watch.ts";

const MOST_FOLDERS = 200_000;
/** Deeper than this, a mask's path could be too long to mount. */
const MOST_PATH_BYTES = 3000;
/** How long a survey may keep other callers waiting. */
const SLICE_MS = 8;

/** Something that needs a mount of its own. A `closed` folder cannot be searched, so it may hold anything. */
export interface Found {
  path: string;
  isFolder: boolean;
  why: "label" | "closed" | "socket" | "pipe" | "protected";
  label?: Label;
}

/** Which labels a caller's commands may not see. */
export interface Sight {
  labels: Labels;
  hides(label: Label): boolean;
}

interface Listing {
  folders: string[];
  unwatch: (() => void) | undefined;
}

/** Keeps track of what must be masked or protected under some roots. After the first look it reads only what changed. */
export class Survey {
  /** The label of all that it has left in sight. */
  visible: Label = PUBLIC;
  readonly #listings = new Map<string, Listing>();
  readonly #found = new Map<string, Found[]>();
  readonly #stale = new Set<string>();
  readonly #replaced = new Set<string>();
  readonly #hidden = new Map<string, boolean>();
  #stamp = "";
  #last: Found[] = [];

  constructor(
    readonly roots: readonly string[],
    readonly sight: Sight,
  ) {}

  /** What is there by the watches' reports, in the order of paths: the same list if none came. One call at a time. */
  async look(): Promise<Found[]> {
    const stamp = [lossesOfReports(), ...this.roots.map(identityOf)].join();
    if (stamp !== this.#stamp) this.close();
    for (const folder of this.#replaced) this.#forget(folder);
    const due = [...this.#stale].filter((folder) => this.#listings.has(folder));
    due.push(...this.roots.filter((root) => !this.#listings.has(root)));
    this.#stale.clear();
    this.#replaced.clear();
    if (due.length === 0 && this.#stamp) return this.#last;
    // If this look fails half-way, the next one starts afresh.
    this.#stamp = "";
    let sliced = performance.now();
    for (let folder = due.pop(); folder !== undefined; folder = due.pop()) {
      for (const inner of this.#list(folder)) if (!this.#listings.has(inner)) due.push(inner);
      if (this.#listings.size > MOST_FOLDERS) {
        const next = "The operator can grant narrower ones.";
        throw new Failure("folders_too_large", `Your folders hold over ${MOST_FOLDERS} folders to check. ${next}`);
      }
      if (performance.now() - sliced > SLICE_MS) sliced = await turn().then(() => performance.now());
    }
    this.#stamp = stamp;
    this.#last = [...this.#found.values()].flat().sort((a, b) => (a.path < b.path ? -1 : 1));
    return this.#last;
  }

  close(): void {
    for (const folder of this.#listings.keys()) this.#forget(folder);
    this.#stamp = "";
  }

  #forget(folder: string): void {
    const listing = this.#listings.get(folder);
    this.#listings.delete(folder);
    this.#found.delete(folder);
    listing?.unwatch?.();
    for (const inner of listing?.folders ?? []) this.#forget(inner);
  }

  /** Reads one folder, and returns those in it. The watch comes first, so that no change falls between the two. */
  #list(folder: string): string[] {
    const before = this.#listings.get(folder);
    const parent = this.#listings.get(folder.slice(0, folder.lastIndexOf("/")));
    const changed = (name: string): void => {
      this.#stale.add(folder);
      if (this.#listings.has(`${folder}/${name}`)) this.#replaced.add(`${folder}/${name}`);
    };
    // Under a folder that is not watched, a watch could move away with its folder unnoticed.
    const unwatch = before?.unwatch ?? (parent && !parent.unwatch ? undefined : watchNames(folder, changed));
    const listing: Listing = { folders: [], unwatch };
    this.#listings.set(folder, listing);
    if (!unwatch) this.#stale.add(folder);
    const found = this.#examine(folder, listing.folders);
    if (found.length > 0) this.#found.set(folder, found);
    else this.#found.delete(folder);
    const kept = new Set(listing.folders);
    for (const inner of before?.folders ?? []) if (!kept.has(inner)) this.#forget(inner);
    return listing.folders;
  }

  #examine(folder: string, folders: string[]): Found[] {
    const closed: Found[] = [{ path: folder, isFolder: true, why: "closed" }];
    let entries: fs.Dirent[];
    try {
      const stat = fs.lstatSync(folder);
      if (!stat.isDirectory()) return this.#file(folder, stat);
      const label = this.sight.labels.ofAllIn(folder);
      if (label && this.#hides(label)) return [{ path: folder, isFolder: true, why: "label", label }];
      if (!canEnter(folder, stat) || Buffer.byteLength(folder) > MOST_PATH_BYTES) return closed;
      entries = fs.readdirSync(folder, { withFileTypes: true });
      // A name that is not UTF-8 cannot be mounted on. If it leads to something hidden, its folder is masked.
      if (entries.some(({ name }) => name.includes("\uFFFD"))) {
        this.#stale.add(folder);
        if (this.#hidesUnder(Buffer.from(folder))) return closed;
      }
    } catch (error) {
      if (error instanceof Error && !("errno" in error)) throw error;
      return codeOf(error) === "ENOENT" ? [] : closed;
    }
    const found: Found[] = [];
    if (isProtected(folder) && !isProtected(folder.slice(0, folder.lastIndexOf("/")))) {
      found.push({ path: folder, isFolder: true, why: "protected" });
    }
    for (const entry of entries) {
      const path = `${folder}/${entry.name}`;
      if (entry.isDirectory()) folders.push(path);
      else found.push(...this.#file(path, entry));
    }
    return found;
  }

  #file(path: string, entry: fs.Stats | fs.Dirent<string | Buffer>): Found[] {
    // A link has the label of what it leads to, which is masked where it lies.
    if (entry.isSymbolicLink()) return [];
    if (entry.isSocket()) return [{ path, isFolder: false, why: "socket" }];
    const label = this.sight.labels.of(path);
    if (this.#hides(label)) return [{ path, isFolder: false, why: "label", label }];
    if (entry.isFIFO()) return [{ path, isFolder: false, why: "pipe" }];
    return isProtected(path) ? [{ path, isFolder: false, why: "protected" }] : [];
  }

  #hidesUnder(folder: Buffer): boolean {
    return fs.readdirSync(folder, { withFileTypes: true, encoding: "buffer" }).some((entry) => {
      const path = Buffer.concat([folder, Buffer.from("/"), entry.name]);
      if (!String(path).includes("\uFFFD")) return false;
      return entry.isDirectory() ? this.#hidesUnder(path) : this.#file(String(path), entry).length > 0;
    });
  }

  #hides(label: Label): boolean {
    const key = label.compartments.length > 0 ? [label.level, ...label.compartments].join() : label.level;
    const known = this.#hidden.get(key);
    if (known !== undefined) return known;
    const hides = this.sight.hides(label);
    this.#hidden.set(key, hides);
    if (!hides) this.visible = join(this.visible, label);
    return hides;
  }
}

function identityOf(root: string): string {
  const stat = fs.lstatSync(root, { throwIfNoEntry: false });
  return `${stat?.dev} ${stat?.ino} ${stat?.birthtimeMs}`;
}

/** In a sandbox root has no capabilities, so a folder's mode holds for it as for anyone. */
function canEnter(folder: string, { uid, gid, mode }: fs.Stats): boolean {
  if (process.getuid?.() === 0) return (mode & (uid === 0 ? 0o100 : gid === 0 ? 0o010 : 0o001)) !== 0;
  fs.accessSync(folder, fs.constants.X_OK);
  return true;
}
