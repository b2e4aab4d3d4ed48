// A mask is a mount that covers a file or a folder which commands may not read. This adds the masks of one lease
// (a running sandbox), at its start and whenever a labelled file appears or is replaced while its processes run.

import fs from "node:fs";
import path from "node:path";
import { Failure, messageOf } from "../../lib/errors.ts";
import { statOf } from "../../lib/fs/files.ts";
import type { WatchEvent } from "../../lib/fs/watch.ts";
import { Mutex } from "../../lib/mutex.ts";
import { between, within, withinAny } from "../../lib/paths.ts";
import { COPY_FOLDER } from "../../trust/git.ts";
import { sha256 } from "../../trust/keys.ts";
import type { StandIn } from "../../trust/labels/labels.ts";
import type { RunningSandbox } from "../backend.ts";
import { COPY_LINK } from "../guard/config-copy.ts";
import type { Layout } from "../layout.ts";
import { type Bind, type Row, rowsOf } from "../mounts.ts";
import { INSIDE } from "../system.ts";
import { gitSettings } from "./git.ts";
import { holdersOf } from "./holders.ts";
import type { Found, MaskScanner } from "./scanner.ts";

/** Each is a mount, and each mount slows the next. */
const MAX_MASKS = 1000;
const MAX_ANCHORS = 1000;
/** How often to try again when files keep being replaced as they are masked. */
const MAX_ROUNDS = 10;
/** After a scan, the next waits this many times as long as that one took. */
const REST_FACTOR = 4;
/** Folders that cannot be watched are polled at most this often. */
const POLL_MS = 2000;

/** A file's mask is a link to a device node that cannot be opened. Unlike that node, `cp -r` can copy it. */
const MASK_LINK = `${INSIDE.lease}/mask`;
/** What covers a git config that has a private copy. */
const CONFIG_LINK = `${INSIDE.lease}/config-link`;

/** What the masks need of their lease. */
export interface MaskedLease {
  /** Its own folder on the host. */
  folder: string;
  /** The part of git's system-wide config that does not change. */
  gitConfig: string;
  layout: Layout;
  scanner: MaskScanner;
  /** Brings the labels of files up to date. */
  prepare(): Promise<void>;
  /** The sockets in all grants of the device. */
  grantedSockets(): readonly string[];
  table(): string;
  /** Whether any command or background process is in it. */
  isActive(): boolean;
  /** Signals processes by their ids in the sandbox. -1 is all of them. */
  signal(name: "STOP" | "CONT" | "KILL", pids: number[]): void;
  /** Tells the running commands. */
  note(text: string): void;
  end(why: string): void;
}

const nameOf = (standIn: StandIn): string =>
  `stand-in-${sha256(standIn.map(({ name, content, executable }) => `${name} ${executable} ${sha256(content)}`).join())}`;

export class Masks {
  /** The masks as of the last scan. */
  current: readonly Found[] = [];
  readonly #mutex = new Mutex();
  /** Absent before the lease has started and after it has ended. */
  #sandbox: RunningSandbox | undefined;
  /** How many pieces of work need the processes stopped. */
  #stops = 0;
  /** A change came while no process was running, and has not been handled. */
  #missed = false;
  #scanning: "no" | "yes" | "again" = "no";
  #nextPoll = 0;
  #gitSettingsFor = "";
  /** Socket files that the lease's own processes have bound, by inode and time of birth. */
  readonly #ownSockets = new Set<string>();
  readonly #anchored = new Set<string>();
  readonly #standIns = new Set<string>();
  /** The git configs that no link could be mounted on. The guard then treats them as those of a new clone. */
  readonly #unlinkable = new Set<string>();

  constructor(private readonly lease: MaskedLease) {}

  /** From now on, a labelled file is masked as soon as its watch reports it. */
  attach(sandbox: RunningSandbox): void {
    this.#sandbox = sandbox;
    fs.symlinkSync(INSIDE.null, `${this.lease.folder}/${path.basename(MASK_LINK)}`);
    fs.symlinkSync(COPY_LINK, `${this.lease.folder}/${path.basename(CONFIG_LINK)}`);
    this.lease.scanner.listeners.add(this.#changed);
  }

  close(): void {
    this.#sandbox = undefined;
    this.lease.scanner.listeners.delete(this.#changed);
  }

  /**
   * Adds the masks that are missing, before a command. Returns false if the lease also has masks that it should not,
   * since masks are never unmounted.
   */
  update(): Promise<boolean> {
    this.#missed = false;
    return this.#mutex.run(() => this.#update(false));
  }

  /** A command has just been started. */
  started(): void {
    if (this.#stops > 0) this.lease.signal("STOP", [-1]);
    if (this.#missed) this.#sweep(true);
  }

  /** A git config with a private copy has changed. If it was saved by rename, that has taken its link off. */
  restore(): void {
    if (!this.lease.isActive()) this.#missed = true;
    else if (this.#unlinked(rowsOf(this.lease.table())).length > 0) this.#sweep(true);
  }

  /** Rescans for what inotify misses: a remote file system, an overflow of its queue, a link outside the folders. */
  async review(): Promise<void> {
    if (!this.lease.isActive()) return;
    await this.#sweep(false);
    this.#changed(undefined);
  }

  readonly #changed = (file?: string, event?: WatchEvent): void => {
    if (event === "change" && this.current.some(({ path }) => path === file)) return;
    const isUrgent = file !== undefined && !this.lease.scanner.sight.labels.isUnsettled(file);
    if (!isUrgent && this.#scanning !== "no") this.#scanning = "again";
    else if (!this.lease.isActive()) this.#missed = true;
    else if (isUrgent) this.#sweep(true);
    else this.#scan();
  };

  async #scan(): Promise<void> {
    this.#scanning = "yes";
    const started = performance.now();
    // Labelling a git history can take long, and the masks in a new folder must not wait for that.
    await Promise.all([this.#sweep(false), this.lease.prepare().catch(() => {})]);
    if (started >= this.#nextPoll) {
      await this.lease.scanner.look(true).catch(() => {});
      this.#nextPoll = performance.now() + Math.max(POLL_MS, 20 * (performance.now() - started));
    }
    await this.#sweep(false);
    setTimeout(
      () => {
        const again = this.#scanning === "again";
        this.#scanning = "no";
        if (again) this.#changed(undefined);
      },
      Math.min(1000, REST_FACTOR * (performance.now() - started)),
    ).unref();
  }

  /** With `stop`, the processes are stopped from now until the masks are on. */
  async #sweep(stop: boolean): Promise<void> {
    if (!this.#sandbox) return;
    this.#missed &&= !stop;
    await this.#whileStopped(stop, () => this.#mutex.run(() => this.#update(true))).catch((error) =>
      this.lease.end(`a labelled file could not be masked (${messageOf(error)})`),
    );
  }

  /** After a failure they stay stopped, until the lease is ended. */
  async #whileStopped<T>(stop: boolean, work: () => Promise<T>): Promise<T> {
    if (stop && this.#stops++ === 0) this.lease.signal("STOP", [-1]);
    const result = await work();
    if (stop && --this.#stops === 0) this.lease.signal("CONT", [-1]);
    return result;
  }

  /** `live` is false just before a command starts. When true, a repository that git is still writing is left alone. */
  async #update(live: boolean, round = 1, error = ""): Promise<boolean> {
    const { scanner, layout } = this.lease;
    const { labels, hides } = scanner.sight;
    let [found, own]: [Found[], Set<Found>] = [[], new Set()];
    // A mask is never unmounted, so none may rest on a label that was lifted during the scan.
    for (let scans = 0; scans === 0 || (scanner.isOutdated && scans < MAX_ROUNDS); scans++) {
      found = outermostOf(layout.masksOf(await scanner.look(!live)));
      if (found.length > MAX_MASKS) throw tooMany(found);
      own = await this.#ownSocketsAmong(found);
    }
    const sandbox = this.#sandbox;
    if (!sandbox) return false;
    const rows = rowsOf(this.lease.table());
    const [mounted, linked] = [masksIn(rows), linkedIn(rows)];
    const masks = found.filter(
      (mask) =>
        !own.has(mask) && !linked.has(mask.path) && !(mask.why === "label" && labels.isAccepted(mask.path, hides)),
    );
    const isBusy = ({ path }: Found): boolean => !mounted.has(path) && labels.isUnsettled(path);
    // A new command gets a lease of its own, so that a running one does not lose the repository that it is writing.
    if (!live && this.lease.isActive() && masks.some(isBusy)) return false;
    const wanted = live ? masks.filter((mask) => !isBusy(mask)) : masks;
    const isCovered = ({ path }: Found): boolean => between("/", path).some((folder) => mounted.has(folder));
    const differing = wanted
      .filter((mask) => !isCovered(mask))
      .map((mask): Bind => ({ from: this.#sourceOf(mask), at: mask.path }))
      .filter(({ from, at }) => (mounted.get(at) === MASK_LINK ? INSIDE.null : mounted.get(at)) !== from);
    // The second try does without the link, which an old kernel may refuse.
    const missing = differing
      .filter(({ at }) => mounted.get(at) !== MASK_LINK)
      .map((bind) => (bind.from === INSIDE.null && round === 1 ? { ...bind, from: MASK_LINK, isLink: true } : bind));
    const anchors = this.#anchorsOf(wanted);
    const points = new Set(rows.map(({ at }) => at));
    const binds = [...anchors.filter((at) => !points.has(at)).map((at) => ({ from: at, at })), ...missing];
    this.#adopt(wanted);
    // These come last, so a config that holds a credential has first been taken from whoever had it open.
    const unlinked = binds.length === 0 ? this.#unlinked(rows).filter((at) => mounted.get(at) !== MASK_LINK) : [];
    if (unlinked.length > 0) {
      await sandbox.bind(unlinked.map((at) => ({ from: CONFIG_LINK, at, isLink: true })));
      for (const at of round > 2 ? this.#unlinked(rowsOf(this.lease.table())) : []) this.#unlinkable.add(at);
      return this.#update(live, round + 1, error);
    }
    if (binds.length === 0) {
      return (
        differing.length === 0 &&
        mounted.size === wanted.length &&
        !wanted.some(isCovered) &&
        [...this.#anchored].every((at) => anchors.includes(at) || !points.has(at))
      );
    }
    if (round > MAX_ROUNDS)
      throw new Failure("sandbox_failed", `${binds.at(-1)?.at} kept changing while it was being masked. ${error}`);
    for (const at of anchors) this.#anchored.add(at);
    return this.#whileStopped(this.lease.isActive(), async () => {
      const said = await sandbox.bind(binds);
      // A mask does not reach a process that has the file open already.
      const paths = missing.map(({ at }) => at);
      for (const { pid, file } of paths.length > 0 ? holdersOf(sandbox.pid, paths) : []) {
        this.lease.signal("KILL", [pid]);
        this.lease.note(`A process was ended, because it had ${file} open when that was masked.`);
      }
      return this.#update(live, round + 1, said);
    });
  }

  #unlinked(rows: readonly Row[]): string[] {
    const linked = linkedIn(rows);
    const hasCopy = (gitDir: string): boolean => rows.some(({ at }) => at === `${gitDir}/${COPY_FOLDER}`);
    return this.lease.layout.copies
      .filter(({ gitDir, real }) => !linked.has(real) && !this.#unlinkable.has(real) && hasCopy(gitDir))
      .flatMap(({ real }) => (statOf(real)?.isFile() ? [real] : []));
  }

  /** A server in the lease must keep its own socket, and be able to remove it later. */
  async #ownSocketsAmong(found: readonly Found[]): Promise<Set<Found>> {
    const own = new Set<Found>();
    let bound: Set<number> | undefined;
    for (const socket of found.filter(({ why }) => why === "socket")) {
      const stat = fs.lstatSync(socket.path, { throwIfNoEntry: false });
      const id = `${stat?.ino} ${stat?.birthtimeMs}`;
      if (
        !this.#ownSockets.has(id) &&
        !this.current.some(({ path }) => path === socket.path) &&
        this.lease.isActive()
      ) {
        bound ??= await this.#sandbox?.socketInodes();
        if (stat && bound?.has(stat.ino) && this.#ownSockets.size < MAX_MASKS) this.#ownSockets.add(id);
      }
      if (this.#ownSockets.has(id)) own.add(socket);
    }
    return own;
  }

  /** `INSIDE.null` is a device node on a mount without devices: it cannot be opened, and a search for files passes it by. */
  #sourceOf(mask: Found): string {
    const { labels, hides } = this.lease.scanner.sight;
    const standIn = mask.why === "label" ? labels.standIn(mask.path, hides) : undefined;
    if (!standIn || standIn.some(({ name }) => (name !== "") !== mask.isFolder))
      return mask.isFolder ? INSIDE.empty : INSIDE.null;
    const source = nameOf(standIn);
    if (this.#standIns.has(source)) return `${INSIDE.lease}/${source}`;
    for (const { name, content, executable } of standIn) {
      const file = `${this.lease.folder}/${source}${name}`;
      fs.mkdirSync(path.dirname(file), { recursive: true });
      fs.writeFileSync(file, content, { mode: executable ? 0o755 : 0o644 });
    }
    this.#standIns.add(source);
    return `${INSIDE.lease}/${source}`;
  }

  /**
   * Labels go by path, so no folder above a mask may be renamed. The kernel renames no mount point, so each gets an
   * "anchor": a mount on itself. Anchors lie in a second view of the folder, where they do not hinder `git mv`.
   */
  #anchorsOf(masks: readonly Found[]): string[] {
    // Sockets are granted by path too, and a renamed folder could put one with the same name in a granted one's place.
    const names = new Set(this.lease.grantedSockets().map((socket) => path.basename(socket)));
    const fixed = masks.filter((mask) => mask.why !== "socket" || names.has(path.basename(mask.path)));
    const anchors = this.lease.layout.write.flatMap((top, index) => {
      const labelled = fixed.filter(({ path }) => within(top, path));
      const folders = [...new Set(labelled.flatMap(({ path }) => between(top, path)))].sort();
      return folders.map((folder) => `${INSIDE.hidden}/views/${index}${folder.slice(top.length)}`);
    });
    if (anchors.length > MAX_ANCHORS) throw tooMany(masks);
    return anchors;
  }

  #adopt(masks: readonly Found[]): void {
    const { folder, gitConfig, layout } = this.lease;
    const known = new Set(this.current.map(({ path }) => path));
    for (const { path, why } of this.lease.isActive() ? masks : []) {
      if (why === "label" && !known.has(path) && !layout.copies.some(({ real }) => real === path))
        this.lease.note(`${path} is labelled, so it was masked when it appeared, and git leaves it out.`);
    }
    this.current = masks;
    const key = JSON.stringify(masks.map(({ path }) => path));
    if (key === this.#gitSettingsFor) return;
    for (const [name, content] of gitSettings(gitConfig, layout.folders, masks))
      fs.writeFileSync(`${folder}/${name}`, content);
    this.#gitSettingsFor = key;
  }
}

/** The scanner also reports the folders inside a labelled one that git tracks. */
function outermostOf(found: readonly Found[]): Found[] {
  const folders = new Set(found.flatMap(({ path, isFolder }) => (isFolder ? [path] : [])));
  return found.filter(({ path, isFolder }) => !isFolder || !between("/", path).some((above) => folders.has(above)));
}

function tooMany(masks: readonly Found[]): Failure {
  const reason = `${masks.length} files would have to be masked, such as ${masks[0]?.path}, and that is too many.`;
  return new Failure("masks_too_many", `${reason} The operator can label whole folders, or grant narrower ones.`);
}

/** The masks in a mount table: each one's path, and the source that it shows. */
export const masksIn = (rows: readonly Row[]): Map<string, string> =>
  new Map([...sourcesIn(rows)].filter(([, source]) => source !== CONFIG_LINK));

/** The git configs in a mount table that lead to private copies. */
export const linkedIn = (rows: readonly Row[]): Set<string> =>
  new Set([...sourcesIn(rows)].flatMap(([at, source]) => (source === CONFIG_LINK ? [at] : [])));

function sourcesIn(rows: readonly Row[]): Map<string, string> {
  const sources = [INSIDE.null, INSIDE.empty, INSIDE.lease].flatMap(
    (place) => rows.find(({ at }) => at === place) ?? [],
  );
  const masks = new Map<string, string>();
  for (const { at, device, root } of rows) {
    if (withinAny(["/run/postern", "/dev"], at)) continue;
    const source = sources.find((each) => each.device === device && within(each.root, root));
    if (source) masks.set(at, source.at + root.slice(source.root.length));
    else masks.delete(at);
  }
  return masks;
}
