import fs from "node:fs";
import { attempt, codeOf, Failure } from "../../lib/errors.ts";
import type { WatchEvent } from "../../lib/fs/watch.ts";
import { MAX_FOLDERS, parentOf, WatchedTree } from "../../lib/fs/watched-tree.ts";
import { Mutex } from "../../lib/mutex.ts";
import { within } from "../../lib/paths.ts";
import { join, type Label, type Labels, PUBLIC } from "../../trust/labels/labels.ts";
import { editorFilesIn, isProtected } from "../../trust/labels/protected.ts";

/** Deeper than this, a mask's path could be too long to mount. */
const MAX_PATH_BYTES = 3000;

/** Something to mask or to guard. A `closed` folder cannot be searched, so it may hold anything. */
export interface Found {
  path: string;
  isFolder: boolean;
  why: "label" | "closed" | "socket" | "pipe" | "protected" | "repository";
  label?: Label;
}

/** Which labels a caller's commands may not see. */
export interface Sight {
  labels: Labels;
  hides(label: Label): boolean;
}

/** `file` is a labelled file that has changed. Without it, a change may have brought one further down. */
export type ScannerListener = (file: string | undefined, event?: WatchEvent) => void;

/** Whether a folder with these entries is one that git would take for a repository, under whatever name. */
export function isRepository(entries: readonly fs.Dirent[]): boolean {
  const has = (wanted: string): boolean => entries.some(({ name }) => name === wanted);
  return has("HEAD") && (has("commondir") || (has("objects") && has("refs")));
}

/** Whether the operator's git or editor acts on what is at this path, which is no folder. */
export const isGuarded = (path: string, entry: { isSymbolicLink(): boolean }): boolean =>
  isProtected(path) || path.endsWith("/.git") || (entry.isSymbolicLink() && editorFilesIn(path).length > 0);

/** Keeps track of the files under some roots that commands may not read (masked) or may not change (protected). */
export class MaskScanner {
  /** The highest label among the files that it leaves unmasked. */
  visible: Label = PUBLIC;
  /** Labels have changed since the last scan began, so its result may hold masks that are no longer wanted. */
  isOutdated = false;
  readonly listeners = new Set<ScannerListener>();
  /** They hear of every change. */
  readonly watchers = new Set<(path: string, event: WatchEvent) => void>();
  readonly #tree: WatchedTree<Found>;
  readonly #hidden = new Map<string, boolean>();
  readonly #mutex = new Mutex();
  #scanned: Found[] = [];
  #last: Found[] = [];
  #labelled = new Set<string>();

  constructor(
    readonly roots: readonly string[],
    readonly sight: Sight,
  ) {
    this.#tree = new WatchedTree(roots, {
      read: (folder, inner) => this.#read(folder, inner),
      changed: (path, event) => this.#changed(path, event),
    });
  }

  /** What is there now, in the order of paths. It is the very same array if no watch has reported a change. */
  look(poll = true): Promise<Found[]> {
    return this.#mutex.run(async () => {
      this.isOutdated = false;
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
  }

  /** The labels at and below a path may have changed. */
  relabelled(path: string): void {
    const affected = this.roots.flatMap((root) => (within(path, root) ? [root] : within(root, path) ? [path] : []));
    for (const each of affected) this.#tree.invalidate(each, true);
    this.isOutdated ||= affected.length > 0;
    if (affected.length > 0) for (const listener of this.listeners) listener(undefined);
  }

  /** Stops watching. A later `look` scans everything again. */
  close(): void {
    // A tree that is closed in the middle of a scan would report too little.
    void this.#mutex.run(() => this.#tree.close());
  }

  #changed(path: string, event: WatchEvent): void {
    for (const watcher of this.watchers) watcher(path, event);
    if (event === "rename" && this.listeners.size === 0) return;
    const tell = (file?: string): void => this.listeners.forEach((listener) => void listener(file, event));
    // A save by rename takes the mask off, so this does not even wait to look at the file.
    if (event === "rename" && this.#labelled.has(path)) {
      tell(path);
      return;
    }
    try {
      const stat = fs.lstatSync(path, { throwIfNoEntry: false });
      const isLabelled = stat?.isFile() === true && this.#hides(this.sight.labels.of(path));
      // New content can make a file a secret or end that, and a new mode can open a folder.
      if (isLabelled !== this.#labelled.has(path)) this.#tree.invalidate(parentOf(path));
      if (stat?.isDirectory()) this.#tree.invalidate(path);
      if (isLabelled) tell(path);
      else if (stat && (stat.isFile() ? event === "rename" && path.includes(".git/") : true)) tell();
    } catch {
      // The next look meets the same fault, and reports it.
      this.#tree.invalidate(parentOf(path));
    }
  }

  *#read(folder: string, inner: string[]): Generator<Found | undefined> {
    const listed = this.#list(folder);
    if (!Array.isArray(listed)) {
      // A labelled folder is shown while it holds only accepted versions, so changes all through it must be seen.
      if (listed?.isFolder && this.sight.labels.hasAcceptedUnder(folder)) inner.push(...foldersIn(folder));
      return yield listed;
    }
    if (isRepository(listed)) yield { path: folder, isFolder: true, why: "repository" };
    for (const entry of listed) {
      const path = `${folder}/${entry.name}`;
      if (entry.isDirectory()) inner.push(path);
      else yield this.#file(path, entry);
    }
  }

  /** A folder's entries, unless it needs a mask as a whole. */
  #list(folder: string): fs.Dirent[] | Found | undefined {
    const closed: Found = { path: folder, isFolder: true, why: "closed" };
    try {
      const stat = fs.lstatSync(folder);
      if (!stat.isDirectory()) return this.#file(folder, stat);
      const label = this.sight.labels.ofAllIn(folder);
      if (label && this.#hides(label)) return { path: folder, isFolder: true, why: "label", label };
      const entries = fs.readdirSync(folder, { withFileTypes: true });
      if (entries.length > 0 && (!canEnter(folder, stat) || Buffer.byteLength(folder) > MAX_PATH_BYTES)) return closed;
      // A name that is not UTF-8 cannot be mounted on. If it leads to something hidden, its folder is masked.
      if (entries.some(({ name }) => name.includes("\uFFFD"))) {
        this.#tree.invalidate(folder);
        if (this.#hidesUnder(Buffer.from(folder))) return closed;
      }
      return entries;
    } catch (error) {
      if (error instanceof Error && !("errno" in error)) throw error;
      return codeOf(error) === "ENOENT" ? undefined : closed;
    }
  }

  #file(path: string, entry: fs.Stats | fs.Dirent<string | Buffer>): Found | undefined {
    // A link has the label of what it leads to, which is masked where it lies.
    const guarded = (): Found | undefined =>
      isGuarded(path, entry) ? { path, isFolder: false, why: "protected" } : undefined;
    if (entry.isSymbolicLink()) return guarded();
    if (entry.isSocket()) return { path, isFolder: false, why: "socket" };
    const label = this.sight.labels.of(path);
    if (this.#hides(label)) return { path, isFolder: false, why: "label", label };
    if (entry.isFIFO()) return { path, isFolder: false, why: "pipe" };
    return guarded();
  }

  #hidesUnder(folder: Buffer): boolean {
    return fs.readdirSync(folder, { withFileTypes: true, encoding: "buffer" }).some((entry) => {
      const path = Buffer.concat([folder, Buffer.from("/"), entry.name]);
      if (!String(path).includes("\uFFFD")) return false;
      return entry.isDirectory() ? this.#hidesUnder(path) : this.#file(String(path), entry) !== undefined;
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

const foldersIn = (folder: string): string[] =>
  (attempt(() => fs.readdirSync(folder, { withFileTypes: true })) ?? []).flatMap((entry) =>
    entry.isDirectory() ? [`${folder}/${entry.name}`] : [],
  );

/** In a sandbox root has no capabilities, so a folder's mode holds for it as for anyone. */
function canEnter(folder: string, { uid, gid, mode }: fs.Stats): boolean {
  if (process.getuid?.() === 0) return (mode & (uid === 0 ? 0o100 : gid === 0 ? 0o010 : 0o001)) !== 0;
  fs.accessSync(folder, fs.constants.X_OK);
  return true;
}
