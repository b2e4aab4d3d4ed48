// Keeps the masks of one running lease in step with what is in its folders.
import fs from "node:fs";
import path from "node:path";
import { Failure, messageOf } from "../../lib/errors.ts";
import { within, withinAny } from "../../lib/paths.ts";
import { sha256 } from "../../trust/keys.ts";
import type { StandIn } from "../../trust/labels/labels.ts";
import type { Bind } from "../bubblewrap/mounter.ts";
import { type Row, rowsOf } from "../bubblewrap/mounts.ts";
import { between, type Layout } from "../layout.ts";
import { INSIDE } from "../system.ts";
import { gitSettings } from "./git.ts";
import { holdersOf, isListenedOnInside } from "./holders.ts";
import type { Found, MaskScanner } from "./scanner.ts";

/** Each is a mount, and each mount slows the next. */
const MAX_MASKS = 1000;
const MAX_ANCHORS = 1000;
/** Files that keep being replaced as they are masked. */
const MAX_ROUNDS = 10;
/** Changes that need a scan are taken up at once, but in at most a fifth of the time. */
const REST_FACTOR = 4;
/** Folders that cannot be watched are read at most this often, and in at most a twentieth of the time. */
const POLL_MS = 2000;

/** What the masks need of their lease. */
export interface MaskedLease {
  /** Its own folder on the host. */
  folder: string;
  author: string;
  layout: Layout;
  scanner: MaskScanner;
  /** Catches up with links and histories. */
  prepare(): Promise<void>;
  pid(): number;
  table(): string;
  /** Whether any command or background process is in it. */
  isActive(): boolean;
  bind(binds: Bind[]): Promise<string>;
  /** Signals processes by their ids in the sandbox. -1 is all of them. */
  signal(name: "STOP" | "CONT" | "KILL", pids: number[]): void;
  /** Tells the running commands. */
  note(text: string): void;
  end(why: string): void;
}

const nameOf = (standIn: StandIn): string =>
  `stand-in-${sha256(standIn.map(({ name, content, executable }) => `${name} ${executable} ${sha256(content)}`).join())}`;

export class Masks {
  /** As of the last look. */
  current: readonly Found[] = [];
  #queue: Promise<unknown> = Promise.resolve();
  #stops = 0;
  #missed = false;
  #closed = false;
  #scanning: "no" | "yes" | "again" = "no";
  #nextPoll = 0;
  #settings = "";
  readonly #standIns = new Set<string>();

  constructor(private readonly lease: MaskedLease) {}

  /** From now on, a labelled file is masked as soon as its watch reports it. */
  watch(): void {
    this.lease.scanner.listeners.add(this.#changed);
  }

  close(): void {
    this.#closed = true;
    this.lease.scanner.listeners.delete(this.#changed);
  }

  /**
   * Adds the masks that are missing, before a command. Returns false if the lease also has masks that it should not,
   * which nothing takes off.
   */
  update(): Promise<boolean> {
    this.#missed = false;
    return this.#inTurn(() => this.#update(false));
  }

  /** A command has just been started. */
  started(): void {
    if (this.#stops > 0) this.lease.signal("STOP", [-1]);
    if (this.#missed) this.#sweep(true);
  }

  /** For what no watch reports: a remote file system, an overflow, a link outside the folders. */
  async review(): Promise<void> {
    if (!this.lease.isActive()) return;
    await this.#sweep(false);
    this.#changed(undefined);
  }

  readonly #changed = (exposed: string | undefined): void => {
    const isUrgent = exposed !== undefined && !this.lease.scanner.sight.labels.isUnsettled(exposed);
    if (!isUrgent && this.#scanning !== "no") this.#scanning = "again";
    else if (!this.lease.isActive()) this.#missed = true;
    else if (isUrgent) this.#sweep(true);
    else this.#scan();
  };

  async #scan(): Promise<void> {
    this.#scanning = "yes";
    const started = performance.now();
    // Reading a history can take long, and a new folder must not wait for that.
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

  /** With `stop`, the processes stand still from now until the masks are on. */
  async #sweep(stop: boolean): Promise<void> {
    if (this.#closed) return;
    this.#missed &&= !stop;
    await this.#standingStill(stop, () => this.#inTurn(() => this.#update(true))).catch((error) =>
      this.lease.end(`a labelled file could not be masked (${messageOf(error)})`),
    );
  }

  #inTurn<T>(work: () => Promise<T>): Promise<T> {
    const done = this.#queue.then(work);
    this.#queue = done.catch(() => {});
    return done;
  }

  /** After a failure they stay stopped, until the lease is ended. */
  async #standingStill<T>(stop: boolean, work: () => Promise<T>): Promise<T> {
    if (stop && this.#stops++ === 0) this.lease.signal("STOP", [-1]);
    const result = await work();
    if (stop && --this.#stops === 0) this.lease.signal("CONT", [-1]);
    return result;
  }

  /** `live` spares what a running command is itself at work on. */
  async #update(live: boolean, round = 1, complaint = ""): Promise<boolean> {
    const { scanner, layout } = this.lease;
    const masks = layout.masksOf(await scanner.look(!live));
    if (this.#closed) return false;
    if (masks.length > MAX_MASKS) throw tooMany(masks);
    const rows = rowsOf(this.lease.table());
    const present = masksIn(rows);
    const isBusy = ({ path }: Found): boolean => !present.has(path) && scanner.sight.labels.isUnsettled(path);
    // A new command gets a lease of its own rather than take a repository from under a running one.
    if (!live && this.lease.isActive() && masks.some(isBusy)) return false;
    const isSpared = (mask: Found): boolean =>
      (live && isBusy(mask)) || (mask.why === "socket" && isListenedOnInside(this.lease.pid(), mask.path));
    const isCovered = ({ path }: Found): boolean => between("/", path).some((folder) => present.has(folder));
    const wanted = masks.filter((mask) => present.has(mask.path) || !isSpared(mask));
    const missing = wanted.flatMap((mask): Bind[] => {
      const source = this.#sourceOf(mask);
      return present.get(mask.path) === source || isCovered(mask)
        ? []
        : [{ from: `${INSIDE.private}/${source}`, at: mask.path }];
    });
    const points = new Set(rows.map(({ at }) => at));
    const anchors = this.#anchorsOf(wanted).filter(({ at }) => !points.has(at));
    this.#adopt(wanted);
    if (missing.length + anchors.length === 0) return present.size === wanted.length && !wanted.some(isCovered);
    if (round > MAX_ROUNDS) {
      throw new Failure(
        "sandbox_failed",
        `${(missing[0] ?? anchors[0])?.at} kept changing while it was being masked. ${complaint}`,
      );
    }
    return this.#standingStill(this.lease.isActive(), async () => {
      const said = await this.lease.bind([...anchors, ...missing]);
      // A mask does not reach a process that has the file open already.
      for (const { pid, file } of holdersOf(
        this.lease.pid(),
        missing.map(({ at }) => at),
      )) {
        this.lease.signal("KILL", [pid]);
        this.lease.note(`A process was ended, because it had ${file} open when that was masked.`);
      }
      return this.#update(live, round + 1, said);
    });
  }

  /** A file's mask is a device node on a mount without devices: it cannot be opened, and a search for files passes it by. */
  #sourceOf(mask: Found): string {
    const { labels, hides } = this.lease.scanner.sight;
    const standIn = mask.why === "label" ? labels.standIn(mask.path, hides) : undefined;
    if (!standIn || standIn.some(({ name }) => (name !== "") !== mask.isFolder))
      return mask.isFolder ? "empty" : "null";
    const source = nameOf(standIn);
    if (this.#standIns.has(source)) return source;
    for (const { name, content, executable } of standIn) {
      const file = `${this.lease.folder}/sources/${source}${name}`;
      fs.mkdirSync(path.dirname(file), { recursive: true });
      fs.writeFileSync(file, content, { mode: executable ? 0o755 : 0o644 });
    }
    this.#standIns.add(source);
    return source;
  }

  /**
   * Labels go by path, so no folder above a mask may be renamed, and the kernel renames no mount point. These mounts
   * are made in a second view of the folder. In the first they would stop `git mv` and hard links at each one.
   */
  #anchorsOf(masks: readonly Found[]): Bind[] {
    const anchors = this.lease.layout.write.flatMap((top, index) => {
      const labelled = masks.filter(({ path, why }) => why !== "socket" && within(top, path));
      const folders = [...new Set(labelled.flatMap(({ path }) => between(top, path)))].sort();
      return folders.map((folder) => `${INSIDE.views}/${index}${folder.slice(top.length)}`);
    });
    if (anchors.length > MAX_ANCHORS) throw tooMany(masks);
    return anchors.map((at) => ({ from: at, at }));
  }

  #adopt(masks: readonly Found[]): void {
    const { folder, author, layout } = this.lease;
    this.current = masks;
    const key = JSON.stringify(masks.map(({ path }) => path));
    if (key === this.#settings) return;
    for (const [name, content] of gitSettings(author, layout.folders, masks))
      fs.writeFileSync(`${folder}/${name}`, content);
    this.#settings = key;
  }
}

function tooMany(masks: readonly Found[]): Failure {
  const reason = `${masks.length} files would have to be masked, such as ${masks[0]?.path}, and that is too many.`;
  return new Failure("masks_too_many", `${reason} The operator can label whole folders, or grant narrower ones.`);
}

/** The masks in a mount table: each one's path, and the name of its source. */
export function masksIn(rows: readonly Row[]): Map<string, string> {
  const [sources, node] = [INSIDE.private, `${INSIDE.private}/null`].map((place) =>
    rows.find(({ at }) => at === place),
  );
  const masks = new Map<string, string>();
  for (const { at, device, root, options } of rows) {
    if (withinAny([INSIDE.hidden, "/dev"], at)) continue;
    if (device === node?.device && root === node.root && options.includes("nodev")) masks.set(at, "null");
    else if (device === sources?.device && within(sources.root, root)) masks.set(at, path.basename(root));
    else masks.delete(at);
  }
  return masks;
}
