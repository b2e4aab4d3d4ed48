// Copies a file or a folder to a peer, from one, or between two, by scp's rules.
import crypto from "node:crypto";
import fs from "node:fs";
import path from "node:path";
import type * as z from "zod";
import { codeOf, Failure, messageOf } from "../../lib/errors.ts";
import { folderModeToCopy } from "../../lib/fs/access.ts";
import { canCreateInBulk, createAll, type NewFile } from "../../lib/fs/create-all.ts";
import { draftName, isDraft } from "../../lib/fs/draft-name.ts";
import { headOf, linkFreePath, statOf } from "../../lib/fs/files.ts";
import { holdFolder } from "../../lib/fs/hold.ts";
import { forEachAtOnce, mapInSlices, TimeSlice } from "../../lib/parallel.ts";
import { foldName } from "../../lib/paths.ts";
import { oneLine } from "../../lib/text.ts";
import {
  BULK_FILE_BYTES,
  excluder,
  type Found,
  MAX_COPY_DEPTH,
  placeSchema,
  type RemoteFolder,
} from "../../protocol/copy.ts";
import { type PeerFile, peerTree, relayFile } from "./between.ts";
import { downloadFile, keepTime, type MaySave, wrongDigest } from "./download.ts";
import { findAll, findOne, type Source } from "./find.ts";
import { explained, explaining, isInside, isPlainName, nameOf, TakenNames } from "./paths.ts";
import { type Pruning, prune, remove } from "./prune.ts";
import type { CopySession } from "./session.ts";
import { type LocalFile, localTree, uploadFile } from "./upload.ts";
import { type FolderUpload, type Tree, type TreeFile, TreeUpload } from "./upload-folder.ts";

/** These concern one file, so the rest of its folder is still copied. */
const PER_FILE_ERRORS = [
  ...["held", "approval_denied", "arguments_invalid", "call_failed", "not_cleared", "write_down", "file_too_large"],
  ...["source_changed", "digest_wrong", "target_busy", "not_a_file", "local_fault", "local_refused", "name_refused"],
  ...["file_busy", "path_moved"],
];

/**
 * Returns the real path of a file on this machine, or throws if the copy may not use it. To `locate` is only to find
 * where a target leads. A `write` comes with its source.
 */
export type Admit = (file: string, use: "read" | "locate" | "write", source?: Found) => string;

/** A source folder above the current entry. */
type Ancestor = { path: string; mode?: number };

/** An entry of a peer's folder. `name` is relative to the copy's source. */
type Entry = { name: string; source: string; above: Ancestor[] };

/** One that is being downloaded. */
interface Wanted extends Entry {
  local: string;
  /** The SHA-256 of the local file. */
  has?: string;
  /** Nothing is at `local`, so that is its real path. */
  isNew: boolean;
  /** `--delete` applies to its folder. */
  isPruned: boolean;
  /** Gives its real path. */
  claim(): string;
}

/** As the flags of `cp`. */
export interface CopyOptions {
  preserve?: boolean;
  exclude?: string[];
  delete?: boolean;
}

const SAVES_AT_ONCE = 16;

function smallHashOf(file: string, stat: fs.Stats | undefined): string | undefined {
  const content = stat && stat.size <= BULK_FILE_BYTES ? headOf(file, BULK_FILE_BYTES) : undefined;
  return content && crypto.hash("sha256", content);
}

const anywhere: Admit = (file) => linkFreePath(path.resolve(file));

/** The copy of one source. Its counters stay valid after a failure. */
export class Copy {
  files = 0;
  bytes = 0;
  /** Of the files, those that the target had already. */
  unchanged = 0;
  removed = 0;
  /** How many entries failed, which another run may copy. The session's `note` has said why. */
  faults = 0;
  /** The peer left entries out of a listing. Another run would get no more of them. */
  withheld = false;
  /** Where the source went, once that is known. */
  target: string | undefined;
  isFolder = false;
  readonly #excludes: ReturnType<typeof excluder>;
  readonly #pruning: Pruning;
  readonly #slice = new TimeSlice();

  constructor(
    private readonly session: CopySession,
    private readonly admit: Admit = anywhere,
    private readonly maySave?: MaySave,
    private readonly options: CopyOptions = {},
  ) {
    this.#excludes = excluder(options.exclude ?? []);
    this.#pruning = {
      excludes: this.#excludes,
      removed: () => this.removed++,
      failed: (file, error) => this.#failed(file, error, "Not deleted"),
    };
  }

  /** `into` demands that the target is a folder, as with several sources. */
  async up(source: string, typed: string, into = false): Promise<void> {
    await explaining(source, async () => {
      this.isFolder = fs.statSync(this.admit(source, "read")).isDirectory();
      const aiming = this.#aim(typed, nameOf(source, path), into);
      const preserve = this.options.preserve === true;
      if (!this.isFolder) {
        const target = await aiming;
        return this.#count(await uploadFile(this.session, this.#regular(source).real, target, undefined, preserve));
      }
      const tree = localTree(this.session, preserve);
      const [target] = await Promise.all([aiming, this.#walk(source, ".", [], tree)]);
      await this.#upTree(source, target, tree);
    });
  }

  /** As `up`, with a source on the peer of `from`. */
  async across(from: CopySession, source: string, typed: string, into = false): Promise<void> {
    const found = await this.#find(source, from);
    this.isFolder = found.kind === "folder";
    const target = await this.#aim(typed, nameOf(source, path.posix), into);
    if (from.remote.name === this.session.remote.name && isInside(found.path, target, path.posix))
      throw new Failure("usage", `${oneLine(found.path)} cannot be copied onto or into itself.`, 2);
    if (found.kind === "file") {
      await relayFile(from, found, this.session, target);
      return this.#count(found.size);
    }
    // A copy of a folder's content into the folder above could delete the source.
    if (
      this.options.delete &&
      from.remote.name === this.session.remote.name &&
      isInside(target, found.path, path.posix)
    )
      throw new Failure("usage", `--delete would remove the source, which lies in ${oneLine(target)}.`, 2);
    const tree = peerTree(from, this.session);
    await this.#walkPeer(from, found, tree);
    // An approval is bound to the list, so each run must give the same.
    tree.files.sort((a, b) => (a.name < b.name ? -1 : 1));
    tree.empty.sort();
    tree.folders = new Map([...tree.folders].sort(([a], [b]) => (a < b ? -1 : 1)));
    await this.#upTree(found.path, target, tree);
  }

  async down(source: string, typed: string, into = false): Promise<void> {
    await explaining(typed, async () => {
      const root = this.admit(typed, "locate");
      const isThere = fs.statSync(root, { throwIfNoEntry: false })?.isDirectory();
      const slashed = typed.endsWith("/") || typed.endsWith(path.sep);
      if (into && !isThere && !slashed) throw notAFolder(typed);
      const found = await this.#find(source);
      this.isFolder = found.kind === "folder";
      const inside = isThere || into || (slashed && !this.isFolder);
      const name = inside ? nameOf(source, path.posix) : "";
      this.target = this.admit(name ? below(root, name) : root, "write", found);
      await this.#down(found, this.target);
    });
  }

  /** Sets the target of an upload whose source has this `name`. */
  async #aim(typed: string, name: string, into: boolean): Promise<string> {
    const place = await this.#place(typed);
    if (into && !place.folder && !typed.endsWith("/")) throw notAFolder(typed);
    // A missing folder that is written with a slash is made, as file_write makes it.
    const inside = place.folder || into || (typed.endsWith("/") && !this.isFolder);
    this.target = path.posix.join(place.path, inside ? name : "");
    return this.target;
  }

  /** Resolves an upload's target. One outside the grant is passed on, since the write's denial gives better advice. */
  #place(typed: string): Promise<z.infer<typeof placeSchema>> {
    return this.session
      .retry(() => this.session.call("file_put_place", { path: typed }, placeSchema))
      .catch((error) => (codeOf(error) === "path_outside" ? { path: typed, folder: false } : Promise.reject(error)));
  }

  async #find(source: string, session = this.session): Promise<Source> {
    return this.#timed(await findOne(session, source));
  }

  #upTree<T extends TreeFile>(source: string, target: string, tree: Tree<T>): Promise<void> {
    const { session, options } = this;
    // As in rsync: a source that could not be read whole must not empty its copy.
    const removes = options.delete && this.faults === 0 && !this.withheld;
    if (options.delete && !removes)
      session.options.note("Nothing is deleted, since not all of the source could be read.");
    const job: FolderUpload = {
      ...{ session, source, target, removeAllBut: removes ? (options.exclude ?? []) : undefined },
      failed: (name, error) => this.#failed(path.join(source, name), error),
      count: (size, isSame) => this.#count(size, isSame),
      removed: (count) => (this.removed += count),
    };
    return new TreeUpload(job, tree).run();
  }

  #regular(source: string): { real: string; stat: fs.Stats } {
    const real = this.admit(source, "read");
    const stat = fs.statSync(real);
    if (stat.isFile() || stat.isDirectory()) return { real, stat };
    throw new Failure("not_a_file", `${oneLine(source)} is not a regular file or a folder.`);
  }

  async #walk(source: string, name: string, above: Ancestor[], tree: Tree<LocalFile>): Promise<void> {
    const { real, stat } = this.#regular(source);
    if (stat.isFile()) return void tree.files.push({ name, real, size: stat.size });
    const mode = folderModeToCopy(real);
    const entered = enter(source, { path: real, mode }, above);
    const prefix = name === "." ? "" : `${name}/`;
    const entries = fs
      .readdirSync(real, { withFileTypes: true })
      .filter((entry) => !isDraft(entry.name) && !this.#excludes(prefix + entry.name, entry.isDirectory()))
      .sort((a, b) => (a.name < b.name ? -1 : 1));
    tree.folders.set(name, mode);
    if (entries.length === 0) tree.empty.push(name);
    for (const entry of entries) {
      if (this.#slice.isOver) await this.#slice.pause(this.session.options.signal);
      // A regular file in a real folder needs no resolving.
      const file = path.join(real, entry.name);
      const own = this.admit === anywhere && entry.isFile() ? statOf(file) : undefined;
      if (own?.isFile()) tree.files.push({ name: prefix + entry.name, real: file, size: own.size });
      else {
        const inner = path.join(source, entry.name);
        await this.#skipping(inner, () => this.#walk(inner, prefix + entry.name, entered, tree));
      }
    }
  }

  /** Lists a peer's folder level by level, with the hashes of its small files and none of their bytes. */
  async #walkPeer(from: CopySession, top: RemoteFolder, tree: Tree<PeerFile>): Promise<void> {
    const queue: Entry[] = [];
    const add = (folder: RemoteFolder, name: string, above: Ancestor[]): void => {
      const entries = this.#entriesOf(folder, name, enter(folder.path, folder, above));
      tree.folders.set(name || ".", folder.mode);
      if (entries.length === 0) tree.empty.push(name || ".");
      for (const entry of entries) queue.push(entry);
    };
    add(top, "", []);
    for await (const answers of findAll(from, queue, true))
      for (const [{ name, source, above }, answer] of answers)
        await this.#skipping(source, async () => {
          const { bytes: _, ...found } = answer ? this.#timed(answer) : await this.#find(source, from);
          if (found.kind === "file") tree.files.push({ name, size: found.size, found });
          else if (!this.#excludes(name, true)) add(found, name, above);
        });
  }

  /** Without those that are excluded whatever they are. `above` ends with this folder. */
  #entriesOf(folder: RemoteFolder, prefix: string, above: Ancestor[]): Entry[] {
    this.#noteLeftOut(folder);
    return folder.names.flatMap((own) => {
      const [name, source] = [prefix ? `${prefix}/${own}` : own, `${folder.path}/${own}`];
      if (isPlainName(own, false)) return this.#excludes(name, false) ? [] : { name, source, above };
      this.#failed(source, new Failure("name_refused", `"${oneLine(own)}" cannot name a file here.`));
      return [];
    });
  }

  #noteLeftOut({ path, leftOut }: RemoteFolder): void {
    for (const note of leftOut) {
      this.withheld = true;
      this.session.options.note(`${oneLine(path)}: ${note.split("\n").map(oneLine).join("\n  ")}`);
    }
  }

  /** Takes a folder level by level, and saves each answer's new files while it waits for the next. */
  async #down(found: Source, target: string): Promise<void> {
    if (found.kind === "file") return this.#save(found, target, []);
    const queue = await this.#enter(found, { name: "", target, above: [] });
    const whole = { name: found.path, done: 0, size: 0 };
    this.session.whole = whole;
    let creating: Promise<void> | undefined;
    try {
      for await (const answers of findAll(this.session, queue)) {
        await creating;
        const [fresh, others] = [[] as (NewFile & { sha256: string })[], [] as typeof answers];
        for (const [wanted, answer] of answers) {
          const file = answer && this.#timed(answer);
          whole.size += file?.kind === "file" ? file.size : 0;
          if (!wanted.isNew || file?.kind !== "file" || !file.sha256 || !canCreateInBulk(file))
            others.push([wanted, file]);
          else fresh.push(newFileOf(wanted, file, file.sha256));
        }
        // Saves that run together share the disk's syncs. Names that may be one on this file system must go in turn.
        const isSerial = this.maySave || new Set(others.map(([{ local }]) => foldName(local))).size < others.length;
        const isPlain = others.every(([, answer]) => answer && (answer.kind === "folder" || answer.sha256));
        await forEachAtOnce(others, isSerial || !isPlain ? 1 : SAVES_AT_ONCE, ([wanted, answer]) =>
          this.#skipping(wanted.local, async () => {
            const entry = await this.#take(wanted, answer, queue);
            whole.done += entry.kind === "file" ? entry.size : 0;
          }),
        );
        creating = createAll(fresh, {
          // The same in each run, so that the next one removes what an interrupted one has left.
          draftOf: (file) => draftName(path.basename(file.path), crypto.hash("sha256", file.path).slice(0, 12)),
          prepare({ path, bytes, sha256 }) {
            if (crypto.hash("sha256", bytes) !== sha256) throw wrongDigest("its source", path);
          },
          created: ({ bytes }) => {
            this.#count(bytes.length);
            whole.done += bytes.length;
            this.session.progress("", 0, 0, "copying");
          },
          failed: ({ path }, error) => this.#failed(path, error),
        });
        creating.catch(() => {});
      }
    } finally {
      await creating?.finally(() => (this.session.whole = undefined));
    }
  }

  /** Saves one entry of a folder, or adds what it holds to the queue. */
  async #take(wanted: Wanted, answer: Source | undefined, queue: Wanted[]): Promise<Source> {
    const { name, local, source, above, has } = wanted;
    const inner = wanted.claim();
    const entry = answer ?? (await this.#find(source));
    if (this.#excludes(name, entry.kind === "folder")) return entry;
    const old = wanted.isPruned && inner === local ? statOf(local) : undefined;
    if (old && old.isDirectory() !== (entry.kind === "folder")) remove(local, name, this.#pruning);
    const target = this.admit(inner, "write", entry);
    if (entry.kind === "folder") for (const next of await this.#enter(entry, { name, target, above })) queue.push(next);
    else await this.#save(entry, target, above, answer !== undefined && has !== undefined && entry.sha256 === has);
    return entry;
  }

  async #save(file: Source & { kind: "file" }, target: string, above: Ancestor[], isSame = false): Promise<void> {
    if (isSame && (file.executable === ((fs.statSync(target).mode & 0o100) !== 0) || process.platform === "win32")) {
      keepTime(target, file);
      return this.#count(file.size, true);
    }
    const source = isSame ? ((await this.#find(file.path)) as typeof file) : file;
    await downloadFile(
      this.session,
      source,
      target,
      above.map(({ mode }) => mode),
      this.maySave,
    );
    this.#count(file.size);
  }

  /** Returns the entries of a folder that are to be fetched. */
  async #enter(
    found: RemoteFolder,
    { name, target, above }: { name: string; target: string; above: Ancestor[] },
  ): Promise<Wanted[]> {
    const entered = enter(target, found, above);
    const stat = fs.statSync(target, { throwIfNoEntry: false });
    if (stat && !stat.isDirectory())
      throw new Failure("not_a_file", `${oneLine(target)} is a file, where a folder is needed.`);
    // Through a link, this listing would be applied to another folder of the target.
    const mayPrune = this.options.delete && stat && target === path.join(this.target ?? "", name);
    const isPruned = Boolean(mayPrune && found.leftOut.length === 0);
    if (isPruned) prune(target, name, found.names, this.#pruning);
    else if (mayPrune)
      this.session.options.note(`Nothing is deleted in ${oneLine(target)}, since not all of its source could be read.`);
    const entries = this.#entriesOf(found, name, entered);
    // As in an upload, files make the folders above them. So a download that is refused leaves none.
    if (!stat && entries.length === 0 && found.leftOut.length === 0) {
      await this.maySave?.(found, target);
      holdFolder(target, [...above.map(({ mode }) => mode), found.mode]).release();
    }
    const taken = new TakenNames();
    // Two names that may be one here, and all of an editor's downloads, need each file's own checks.
    const isBulk =
      this.admit === anywhere && !this.maySave && new Set(found.names.map(foldName)).size === found.names.length;
    return mapInSlices(entries, (entry) => {
      const own = path.posix.basename(entry.name);
      const claim = (): string => {
        const inner = below(target, own, this.target);
        taken.take(target, own);
        return inner;
      };
      const local = path.join(target, own);
      // Only a plain name is looked up here, so that the peer learns nothing of other files.
      const isPlain = !this.maySave && isPlainName(own);
      const old = isPlain && stat ? statOf(local) : undefined;
      const isNew = isBulk && isPlain && !old;
      return Object.assign(entry, { local, has: smallHashOf(local, old), isNew, isPruned, claim });
    });
  }

  /** A source's time counts only under `preserve`. */
  #timed(found: Source): Source {
    return this.options.preserve || found.kind === "folder" ? found : Object.assign(found, { mtime: undefined });
  }

  #count(size: number, isSame = false): void {
    if (isSame) this.unchanged++;
    this.files++;
    this.bytes += size;
  }

  #skipping(local: string, work: () => Promise<void>): Promise<void> {
    return work().catch((error) => this.#failed(local, error));
  }

  /** Reports a fault that concerns one file, and throws any other. */
  #failed(local: string, thrown: unknown, heading = "Not copied"): void {
    const error = explained(local, thrown);
    if (!PER_FILE_ERRORS.includes(codeOf(error) ?? "")) throw error;
    this.faults++;
    this.session.options.note(`${heading}: ${oneLine(local)}\n${messageOf(error)}`);
  }
}

function newFileOf({ local, above }: Wanted, file: Source & { kind: "file" }, sha256: string) {
  const { bytes, mode, executable, mtime } = file;
  return { path: local, bytes, sha256, mode, executable, mtime, folder_modes: above.map(({ mode }) => mode) };
}

const notAFolder = (typed: string): Failure =>
  new Failure("not_a_folder", `${oneLine(typed)} is not a folder. End it with / to have it made.`, 2);

/** Adds a folder to the ancestors. Refuses a loop of links, and too great a depth. */
function enter(shown: string, folder: Ancestor, above: Ancestor[]): Ancestor[] {
  if (!above.some(({ path }) => path === folder.path) && above.length < MAX_COPY_DEPTH) return [...above, folder];
  const why = `links to a folder above it, or lies ${MAX_COPY_DEPTH} levels deep`;
  throw new Failure("not_a_file", `${oneLine(shown)} ${why}.`);
}

/** Joins a name from the peer to a folder. Refuses one that would leave `root`, also through a symlink. */
function below(folder: string, name: string, root = folder): string {
  const real = isPlainName(name) && linkFreePath(path.join(folder, name));
  if (real && isInside(root, real)) return real;
  const why = real ? `is a link that leads out of ${oneLine(root)}` : "cannot name a file here";
  throw new Failure("name_refused", `"${oneLine(name)}" ${why}.`);
}
