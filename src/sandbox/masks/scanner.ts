import fs from "node:fs";
import { codeOf, Failure } from "../../lib/errors.ts";
import type { WatchEvent } from "../../lib/fs/watch.ts";
import { MAX_FOLDERS, parentOf, WatchedTree } from "../../lib/fs/watched-tree.ts";
import { within } from "../../lib/paths.ts";
import { join, type Label, type Labels, PUBLIC } from "../../trust/labels/labels.ts";
import { isProtected } from "../../trust/labels/protected.ts";

/** Deeper than this, a mask's path could be too long to mount. */
const MAX_PATH_BYTES = 3000;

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

/** `exposed` is a labelled file that has no mask now. Without it, the change may have brought one further down. */
export type ScannerListener = (exposed: string | undefined) => void;

/** Keeps track of what must be masked or protected under some roots. */
export class MaskScanner {
  /** The label of all that it has left in sight. */
  visible: Label = PUBLIC;
  readonly listeners = new Set<ScannerListener>();
  readonly #tree: WatchedTree<Found>;
  readonly #hidden = new Map<string, boolean>();
  #queue: Promise<unknown> = Promise.resolve();
  #scanned: Found[] = [];
  #last: Found[] = [];
  #labelled = new Set<string>();

  constructor(
    readonly roots: readonly string[],
    readonly sight: Sight,
  ) {
    this.#tree = new WatchedTree(roots, {
      read: (folder, inner) => this.#examine(folder, inner),
      changed: (path, event) => this.#changed(path, event),
    });
  }

  /** What is there by the watches' reports, in the order of paths: the same list if none came. */
  look(poll = true): Promise<Found[]> {
    const looked = this.#queue.then(async () => {
      const scanned = await this.#tree.scan(poll);
      if (this.#tree.truncated) {
        this.#tree.close();
        const next = "The operator can grant narrower ones.";
        throw new Failure("folders_too_large", `Your folders hold over ${MAX_FOLDERS} folders to check. ${next}`);
      }
      if (scanned === this.#scanned) return this.#last;
      this.#scanned = scanned;
      this.#last = scanned.toSorted((a, b) => (a.path < b.path ? -1 : 1));
      this.#labelled = new Set(scanned.flatMap(({ path, why }) => (why === "label" ? [path] : [])));
      return this.#last;
    });
    this.#queue = looked.catch(() => {});
    return looked;
  }

  /** The labels at and below a path may have changed. */
  relabelled(path: string): void {
    const affected = this.roots.flatMap((root) => (within(path, root) ? [root] : within(root, path) ? [path] : []));
    for (const each of affected) this.#tree.invalidate(each, true);
    if (affected.length > 0) for (const listener of this.listeners) listener(undefined);
  }

  /** The next look starts afresh. */
  close(): void {
    // A tree that is closed in the middle of a scan would report too little.
    this.#queue = this.#queue.then(() => this.#tree.close());
  }

  #changed(path: string, event: WatchEvent): void {
    if (event === "rename" && this.listeners.size === 0) return;
    try {
      const stat = fs.lstatSync(path, { throwIfNoEntry: false });
      const isLabelled = stat?.isFile() === true && this.#hides(this.sight.labels.of(path));
      // New content can make a file a secret, or end that.
      if (event === "change" && (!stat?.isFile() || isLabelled === this.#labelled.has(path))) return;
      this.#tree.invalidate(parentOf(path));
      if (!isLabelled && (!stat || (stat.isFile() && !/\.git\//.test(path)))) return;
      for (const listener of this.listeners) listener(isLabelled ? path : undefined);
    } catch {
      // The next look meets the same fault, and reports it.
      this.#tree.invalidate(parentOf(path));
    }
  }

  #examine(folder: string, folders: string[]): Found[] {
    const closed: Found[] = [{ path: folder, isFolder: true, why: "closed" }];
    let entries: fs.Dirent[];
    try {
      const stat = fs.lstatSync(folder);
      if (!stat.isDirectory()) return this.#file(folder, stat);
      const label = this.sight.labels.ofAllIn(folder);
      if (label && this.#hides(label)) return [{ path: folder, isFolder: true, why: "label", label }];
      if (!canEnter(folder, stat) || Buffer.byteLength(folder) > MAX_PATH_BYTES) return closed;
      entries = fs.readdirSync(folder, { withFileTypes: true });
      // A name that is not UTF-8 cannot be mounted on. If it leads to something hidden, its folder is masked.
      if (entries.some(({ name }) => name.includes("\uFFFD"))) {
        this.#tree.invalidate(folder);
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

/** In a sandbox root has no capabilities, so a folder's mode holds for it as for anyone. */
function canEnter(folder: string, { uid, gid, mode }: fs.Stats): boolean {
  if (process.getuid?.() === 0) return (mode & (uid === 0 ? 0o100 : gid === 0 ? 0o010 : 0o001)) !== 0;
  fs.accessSync(folder, fs.constants.X_OK);
  return true;
}
