// Finds the paths under one granted folder that may differ from the baseline. After the first scan it looks only where
// the kernel has reported a change, so its cost follows what changed.
import type fs from "node:fs";
import path from "node:path";
import { attempt } from "../lib/errors.ts";
import { isDraft } from "../lib/fs/draft-name.ts";
import { statOf } from "../lib/fs/files.ts";
import { caughtUp, overflowCount, watchFolder } from "../lib/fs/watch.ts";
import { TimeSlice } from "../lib/parallel.ts";
import { within } from "../lib/paths.ts";
import type { Baseline } from "./baseline.ts";
import { hasBuildName, isPlainlyBuild } from "./build-folders.ts";
import { inFolder, isEscaped, isUnchanged, namesOf, stampOf, statIn } from "./disk.ts";
import type { FileEntry, FolderState } from "./entry.ts";
import { type Git, gitFolderOf, isObject, isTransient } from "./git.ts";

/** Under one granted folder. A folder that would pass it is closed. */
export const MAX_PATHS = 100_000;
/** With more reports waiting than this, the next scan is a full one. */
const MAX_REPORTED = 50_000;
const NAMES_AT_ONCE = 256;

/** A path that may have changed. */
export interface Suspect {
  path: string;
  /** Of a file. */
  size?: number;
  /** Of a folder. */
  state?: FolderState;
  /** The kernel reported it, so its content is read even if its times are the same. */
  reported?: boolean;
  /** Its folder was left out until now. It is new to undo, and not to the disk. */
  revealed?: boolean;
  /** A copy has just made it so. Its content is read only once a call could change it. */
  made?: FileEntry;
}

export interface CoverDeps {
  baseline: Baseline;
  git: Git;
  /** postern's home. */
  home: string;
  /** The folders that any caller can write. None of them is left out. */
  writable(): string[];
}

interface Scan {
  suspects: Suspect[];
  reported: Set<string>;
  /** Folders that wait for git's word on whether it ignores them. */
  undecided: { suspect: Suspect; stat: fs.Stats }[];
  /** How many paths are new. The known ones are counted only when there may be too many. */
  added: number;
  known?: number;
  isFull: boolean;
  slice: TimeSlice;
}

export class Cover {
  /** A full scan has finished since the watches were set. */
  isWatching = false;
  #reported = new Set<string>();
  readonly #watches = new Map<string, { unwatch: (() => void) | undefined; stamp: string }>();
  readonly #unwatched = new Set<string>();
  /** A write through another hard link is not reported in this folder. */
  readonly #linked = new Set<string>();
  /** The folders that are left out because git ignores them, with their inodes. */
  readonly #ignored = new Map<string, string>();
  #identity = "";

  constructor(
    readonly root: string,
    private readonly deps: CoverDeps,
    private readonly watch: typeof watchFolder = watchFolder,
  ) {}

  /** One call at a time. A `full` scan also finds what no watch reports, such as a write through `mmap`. */
  async scan(full = false): Promise<Suspect[]> {
    await caughtUp();
    const stat = statOf(this.root);
    const identity = [overflowCount(), stat?.ino, stat?.birthtimeMs, stat?.mode].join();
    if (identity !== this.#identity || this.#reported.size >= MAX_REPORTED) this.close();
    const reported = this.#reported;
    this.#reported = new Set();
    // If this scan fails half-way, the next one starts afresh.
    this.#identity = "";
    const isFull = full || !this.isWatching || reported.has(this.root);
    const scan: Scan = { suspects: [], reported, undecided: [], added: 0, isFull, slice: new TimeSlice() };
    if (this.#ignored.size > 0 && [...reported].some((file) => /\/(\.gitignore|info\/exclude)$/.test(file))) {
      for (const folder of this.#ignored.keys()) reported.add(folder);
      this.#ignored.clear();
    }
    if (isFull) await this.#visit(scan, path.dirname(this.root), [path.basename(this.root)]);
    else await this.#visitReported(scan);
    while (scan.undecided.length > 0) {
      const folders = scan.undecided.splice(0);
      const ignored = await this.deps.git.ignored(folders.map(({ suspect }) => suspect.path));
      for (const { suspect, stat } of folders) {
        if (ignored.includes(suspect.path)) this.#ignored.set(suspect.path, stampOf(stat));
        await this.#folder(scan, suspect, stat, ignored.includes(suspect.path));
      }
    }
    [this.#identity, this.isWatching] = [identity, true];
    return scan.suspects;
  }

  close(): void {
    for (const folder of this.#watches.keys()) this.#unwatch(folder);
    for (const table of [this.#reported, this.#linked, this.#ignored]) table.clear();
    this.isWatching = false;
  }

  async #visitReported(scan: Scan): Promise<void> {
    const due = new Map<string, string[]>();
    for (const file of new Set([...scan.reported, ...this.#linked])) {
      if (!due.has(path.dirname(file))) due.set(path.dirname(file), []);
      due.get(path.dirname(file))?.push(path.basename(file));
    }
    const polled = [...this.#unwatched].filter((folder) => !this.#unwatched.has(path.dirname(folder)));
    const isCovered = (folder: string): boolean =>
      within(this.root, folder) &&
      (scan.reported.has(folder) || this.#unwatched.has(folder) || isCovered(path.dirname(folder)));
    // A folder that is reported or polled is read with all below it.
    for (const [folder, names] of due)
      if (this.#watches.has(folder) && !isCovered(folder)) await this.#visit(scan, folder, names);
    for (const folder of polled)
      if (!scan.reported.has(folder) && !isCovered(path.dirname(folder)))
        await this.#visit(scan, path.dirname(folder), [path.basename(folder)]);
  }

  async #visit(scan: Scan, folder: string, names: readonly string[], revealed?: boolean): Promise<void> {
    for (let first = 0; first < names.length; first += NAMES_AT_ONCE) {
      const some = names.slice(first, first + NAMES_AT_ONCE);
      const look = (at: string) => some.map((name) => statIn(at, name));
      const stats = attempt(() => inFolder(folder, look) ?? []);
      for (const [index, name] of stats ? some.entries() : []) {
        const file = path.join(folder, name);
        if (isDraft(name) || file === this.deps.home || isTransient(file)) continue;
        if (stats?.[index] && !this.deps.baseline.get(file) && !this.#hasRoom(scan)) {
          if (scan.suspects.at(-1)?.path !== folder) scan.suspects.push({ path: folder, state: "closed" });
          continue;
        }
        await this.#path(scan, { path: file, reported: scan.reported.has(file), revealed }, stats?.[index]);
      }
      if (scan.slice.isOver) await scan.slice.pause();
    }
  }

  async #path(scan: Scan, suspect: Suspect, stat: fs.Stats | undefined): Promise<void> {
    const file = suspect.path;
    const known = this.deps.baseline.get(file);
    if (stat?.isFile() && stat.nlink > 1 && !isObject(file)) this.#linked.add(file);
    else this.#linked.delete(file);
    if (!stat?.isDirectory()) {
      const isSame = stat && !suspect.reported && isUnchanged(known, stat);
      const mayFitNow = scan.isFull && known?.kind === "file" && !known.hash;
      if ((known || stat) && (!isSame || mayFitNow)) scan.suspects.push({ ...suspect, size: stat?.size });
      this.#unwatch(file);
      return this.#visit(scan, file, this.deps.baseline.namesIn(file));
    }
    // A covered folder stays so: a caller could otherwise uncover it, by editing .gitignore or adding a marker.
    const isCovered =
      !hasBuildName(file) ||
      (known?.kind === "folder" && known.state === "listed") ||
      gitFolderOf(file) !== undefined ||
      this.deps.writable().some((granted) => within(file, granted));
    const isBuild = !isCovered && (isPlainlyBuild(file) || this.#ignored.get(file) === stampOf(stat));
    if (isCovered || isBuild) return this.#folder(scan, suspect, stat, isBuild);
    scan.undecided.push({ suspect, stat });
  }

  async #folder(scan: Scan, suspect: Suspect, stat: fs.Stats, isBuild: boolean): Promise<void> {
    const folder = suspect.path;
    const known = this.deps.baseline.get(folder);
    const names = isBuild ? undefined : this.#list(scan, folder, stat);
    const state = isBuild ? "build" : names ? "listed" : "closed";
    const was = known?.kind === "folder" ? known : undefined;
    if (was?.state !== state || was.mode !== (stat.mode & 0o7777) || was.stamp !== stampOf(stat))
      scan.suspects.push({ ...suspect, state });
    if (!names) return this.#unwatch(folder);
    await this.#visit(scan, folder, names, suspect.revealed || (was?.state ?? "listed") !== "listed");
  }

  /** The names that a folder has or had. The watch comes first, so that no change falls between the two. */
  #list(scan: Scan, folder: string, stat: fs.Stats): string[] | undefined {
    const old = this.#watches.get(folder);
    // A new folder may get the inode of one that was just removed, so a reported one is always watched anew.
    if (!scan.isFull || !old?.unwatch || scan.reported.size > 0 || old.stamp !== stampOf(stat)) {
      const report = (name: string): void => {
        // A name that is not UTF-8 arrives garbled, so the whole folder is read.
        if (this.#reported.size < MAX_REPORTED)
          this.#reported.add(name.includes("\uFFFD") ? folder : path.join(folder, name));
      };
      // Under a folder that is not watched, a watch could move away with its folder unnoticed.
      const unwatch = this.#unwatched.has(path.dirname(folder)) ? undefined : this.watch(folder, report);
      old?.unwatch?.();
      this.#watches.set(folder, { unwatch, stamp: stampOf(stat) });
      if (unwatch) this.#unwatched.delete(folder);
      else this.#unwatched.add(folder);
    }
    const listed = isEscaped(folder) ? undefined : attempt(() => inFolder(folder, namesOf) ?? []);
    return listed && [...new Set([...listed, ...this.deps.baseline.namesIn(folder)])];
  }

  /** Whether one more path may join the baseline. */
  #hasRoom(scan: Scan): boolean {
    const { baseline } = this.deps;
    if (baseline.size + ++scan.added <= MAX_PATHS) return true;
    scan.known ??= baseline.countBelow(this.root);
    return scan.known + scan.added <= MAX_PATHS;
  }

  #unwatch(folder: string): void {
    this.#watches.get(folder)?.unwatch?.();
    this.#watches.delete(folder);
    this.#unwatched.delete(folder);
  }
}
