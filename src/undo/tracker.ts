// Knows who can change which folders at each moment, and has the changes recorded whenever that changes: before a call
// starts, and after it ends.
import path from "node:path";
import { messageOf } from "../lib/errors.ts";
import { log } from "../lib/log.ts";
import { KeyedMutex } from "../lib/mutex.ts";
import { outermost, within, withinAny } from "../lib/paths.ts";
import type { Label } from "../trust/labels/labels.ts";
import { drop } from "./budget.ts";
import { Cover, type CoverDeps } from "./cover.ts";
import type { Author, FileEntry } from "./entry.ts";
import { gitFolderOf, isIndex } from "./git.ts";
import { type Blame, Recorder, type RecorderDeps } from "./recorder.ts";
import { countsOf } from "./report.ts";
import { type Change, rowsOf, type Store, type Writer } from "./store.ts";

/** How often background processes are looked for. Once they are gone, changes are other programs' again. */
const BACKGROUND_POLL_MS = 100;
/** A full scan follows commands, and takes at most this share of the time. */
const AUDIT_SHARE = 0.01;
/** The commands that are remembered until then. */
const MAX_RECENT = 1000;
/** A folder that no command has used for this long is no longer watched. */
const IDLE_MS = 60 * 60_000;

export type TrackerDeps = RecorderDeps &
  Omit<CoverDeps, "baseline"> & {
    /** The parts of the config that decide what is kept. */
    settings(): unknown;
    journal: { note(entry: { kind: "changes"; id: string; caller: string } & ReturnType<typeof countsOf>): void };
    /** Brings the labels in these folders up to date. */
    prepareLabels(folders: readonly string[]): Promise<void>;
  };

/** What is known of a writer only while the service runs. */
export interface Traits {
  /** Its command line was scored as a read, so any other writer is the likelier one. */
  reads?: boolean;
  /** Whether its sandbox has a mask over files with this label. */
  hides?: (label: Label) => boolean;
  /** For background processes: whether any is left. */
  isAlive?: () => boolean;
}

export interface Active extends Traits {
  key: number;
  writer: Writer;
  paths?: Set<string>;
  /** Those of `paths` that it has made, where it knows their content. */
  made?: Map<string, FileEntry>;
  /** By the wall clock, which is the one that files are stamped with. */
  began: number;
  ended?: number;
}

/** The writer with the highest rank gets a change, and among equals the one that began last. */
const rankOf = ({ paths, reads, writer }: Active): number =>
  paths ? 3 : reads ? 0 : writer.kind === "command" ? 2 : 1;

function couldMake({ writer, paths, hides }: Active, { path, before, after }: Parameters<Blame>[0]): boolean {
  if (paths) return paths.has(path);
  // A file that is masked for a command can be moved with its folder, but not edited.
  const isMasked = before?.kind === "file" && before.label && hides?.(before.label);
  return withinAny(writer.folders, path) && !(isMasked && after?.kind === "file");
}

export class Tracker {
  readonly recorder: Recorder;
  readonly #store: Store;
  readonly #active = new Set<Active>();
  readonly #covers = new Map<
    string,
    { cover: Cover; key: string; used: number; nextAudit: number; isRecorded?: true; relabels?: number }
  >();
  readonly #mutex = new KeyedMutex();
  /** Commands that have ended since their folders were last scanned in full. */
  #recent: Active[] = [];
  #keys = 0;
  #syncs = 0;
  /** Grows whenever labels may have changed. */
  relabels = 0;
  #poll: NodeJS.Timeout | undefined;

  constructor(private readonly deps: TrackerDeps) {
    this.#store = deps.store;
    this.recorder = new Recorder(deps);
  }

  /**
   * After a kill: gives what changed to the calls that were running. A power cut may have lost the record of those, so
   * anything else that was replaced or removed goes to `unknown`.
   */
  async recover(unknown: Author): Promise<void> {
    const cut = [...this.#store.writers].map(([key, writer]) => this.#activate(key, writer, {}));
    for (const { writer } of cut) if (writer.paths) await this.notice(writer.paths);
    const covered = this.#roots().filter((root) => this.#store.baseline.namesIn(root).length > 0);
    const folders = [...covered, ...cut.flatMap(({ writer }) => (writer.paths ? [] : writer.folders))];
    for (const root of this.#rootsOf(folders))
      await this.#scan(root, false, (row) => this.#blame(row) ?? (row.before && unknown));
    for (const active of cut) await this.end(active);
  }

  /** Whether the first scan of these folders is done. */
  isCovered(folders: readonly string[]): boolean {
    return this.#rootsOf(folders).every((root) => this.#covers.get(root)?.isRecorded);
  }

  /** Resolves once all that is in these folders now is in the baseline, and on disk. */
  async sync(folders: readonly string[]): Promise<void> {
    this.#syncs++;
    try {
      for (const root of this.#rootsOf(folders)) await this.#scan(root, false, this.#blame);
    } finally {
      this.#syncs--;
    }
  }

  /** As `sync`, for single paths, which need not be in a covered folder. */
  notice(paths: readonly string[], made?: Active["made"]): Promise<void> {
    const suspects = paths.map((path) => ({
      path,
      revealed: !this.#isClaimed(path) && !this.#isListed(path),
      made: made?.get(path),
    }));
    return this.recorder.record(suspects, this.#blame);
  }

  /** Call it after `sync` or `notice`, and before the writer can change anything. */
  begin(writer: Writer, traits: Traits = {}): Active {
    const active = this.#activate(++this.#keys, writer, traits);
    this.#store.mark(active.key, writer);
    if (traits.isAlive) this.#poll ??= setInterval(() => this.#endFinished(), BACKGROUND_POLL_MS).unref();
    return active;
  }

  /** Records what a writer has changed, and returns that. `next` runs before anything else can be blamed. */
  async end(active: Active, next?: () => void): Promise<Change | undefined> {
    const { writer, key } = active;
    try {
      await (writer.paths
        ? this.notice(writer.paths, this.#isQuiet(writer) ? active.made : undefined)
        : this.sync(writer.folders));
    } catch (error) {
      log("warn", `Undo could not record what call ${writer.id} changed: ${messageOf(error)}`);
    }
    if (!this.#active.delete(active)) return undefined;
    this.#store.mark(key);
    next?.();
    if (!writer.paths) this.#recent = [...this.#recent.slice(1 - MAX_RECENT), { ...active, ended: Date.now() }];
    const strays =
      writer.paths?.filter(
        (file) => this.#store.baseline.get(file) && !this.#isListed(file) && !this.#isClaimed(file),
      ) ?? [];
    if (strays.length > 0) await this.recorder.commit(() => strays.forEach((file) => void this.#store.add({ file })));
    const change = this.#store.changes.get(writer.id);
    if (!change) return undefined;
    // `git status` rewrites the index with the same content.
    if (change.rows.size === 0 || (active.reads && rowsOf(change).every(({ path }) => isIndex(path)))) {
      await this.recorder.commit(() => drop(this.#store, change));
      return undefined;
    }
    // The parts of a folder's copy share one change, and each counts its own rows.
    const rows = writer.paths?.flatMap((file) => change.rows.get(file) ?? []) ?? rowsOf(change);
    this.deps.journal.note({ kind: "changes", id: writer.id, caller: writer.caller, ...countsOf(rows) });
    return change;
  }

  /** The background writer of a caller, if it has one. */
  backgroundOf(owner: string): Active | undefined {
    return [...this.#active].find(({ writer }) => writer.kind === "background" && writer.owner === owner);
  }

  isOpen(id: string): boolean {
    return [...this.#active].some(({ writer }) => writer.id === id && writer.kind !== "background");
  }

  isWriting(id: string): boolean {
    return [...this.#active].some(({ writer }) => writer.id === id);
  }

  /** Records what running work has changed so far, and looks for what the watches missed. */
  async settle(): Promise<void> {
    await this.sync([...this.#active].flatMap(({ writer }) => (writer.paths ? [] : writer.folders)));
    await this.#audit(true);
  }

  /** Called periodically. */
  async review(): Promise<void> {
    const roots = this.#roots();
    const used = this.#rootsOf([...this.#active].flatMap(({ writer }) => writer.folders));
    for (const [root, state] of this.#covers) {
      const isWanted = roots.includes(root) && (used.includes(root) || performance.now() - state.used < IDLE_MS);
      if (isWanted || this.#mutex.busy(root)) continue;
      state.cover.close();
      this.#covers.delete(root);
    }
    await this.#audit(false);
  }

  /** Forgets the baseline of folders that no caller can write any more. */
  forgetRevoked(): Promise<void> {
    const kept = [...this.deps.writable(), ...[...this.#active].flatMap(({ writer }) => writer.folders)];
    return this.recorder.commit(() => {
      for (const [file] of [...this.#store.baseline.below()]) if (!withinAny(kept, file)) this.#store.add({ file });
    });
  }

  async close(): Promise<void> {
    clearInterval(this.#poll);
    for (const active of [...this.#active]) await this.end(active);
    for (const [root, { cover }] of this.#covers) await this.#mutex.run(root, async () => cover.close());
    await this.recorder.commit(() => {});
  }

  #activate(key: number, writer: Writer, traits: Traits): Active {
    const active = { ...traits, key, writer, paths: writer.paths && new Set(writer.paths), began: Date.now() };
    this.#active.add(active);
    return active;
  }

  readonly #blame: Blame = (row) => {
    let best: Active | undefined;
    for (const active of this.#active)
      if ((!best || rankOf(active) >= rankOf(best)) && couldMake(active, row)) best = active;
    return best?.writer;
  };

  /** No command is running or about to, so a scan comes before anything can change what this writer has made. */
  #isQuiet({ folders }: Writer): boolean {
    const isScanned = this.#syncs > 0 || this.#rootsOf(folders).some((root) => this.#mutex.busy(root));
    return !isScanned && [...this.#active].every(({ paths }) => paths);
  }

  #isClaimed(file: string): boolean {
    return [...this.#active].some(({ paths }) => paths?.has(file));
  }

  /** Whether a scan keeps track of the path. */
  #isListed(file: string): boolean {
    const [own, parent] = [this.#store.baseline.get(file), this.#store.baseline.get(path.dirname(file))];
    if (own?.kind === "folder" && own.state) return true;
    if (parent?.kind === "folder" && parent.state) return parent.state !== "build";
    return file !== path.dirname(file) && this.#isListed(path.dirname(file));
  }

  #endFinished(): void {
    const watched = [...this.#active].filter(({ isAlive }) => isAlive);
    if (watched.length === 0) this.#poll = void clearInterval(this.#poll);
    for (const active of watched.filter(({ isAlive }) => !isAlive?.())) {
      active.isAlive = undefined;
      void this.end(active);
    }
  }

  /** A change that no watch reported belongs to the command during which the file's ctime was set. */
  async #audit(now: boolean): Promise<void> {
    for (const root of this.#rootsOf(this.#recent.flatMap(({ writer }) => writer.folders))) {
      const state = this.#covers.get(root);
      if (!state || (!now && (performance.now() < state.nextAudit || this.#mutex.busy(root)))) continue;
      const recent = this.#recent;
      const byTime: Blame = (row) => {
        const time = row.after?.kind === "file" ? row.after.ctime || Date.now() : Number.NaN;
        const during = recent.findLast((one) => one.began <= time && time <= (one.ended ?? 0) && couldMake(one, row));
        return during?.writer ?? this.#blame(row);
      };
      await this.#scan(root, false, this.#blame);
      const started = performance.now();
      await this.#scan(root, true, byTime);
      state.nextAudit = performance.now() + (performance.now() - started) / AUDIT_SHARE;
      const isElsewhere = (folder: string): boolean => !within(root, folder);
      this.#recent = this.#recent.flatMap((one) => {
        const folders = recent.includes(one) ? one.writer.folders.filter(isElsewhere) : one.writer.folders;
        return folders.length > 0 ? { ...one, writer: { ...one.writer, folders } } : [];
      });
    }
  }

  #roots(): string[] {
    return outermost(this.deps.writable());
  }

  /** The granted folders that hold these. One whose grant has just ended stands for itself. */
  #rootsOf(folders: readonly string[]): string[] {
    const roots = folders.length > 0 ? this.#roots() : [];
    return [...new Set(folders.map((folder) => roots.find((root) => within(root, folder)) ?? folder))];
  }

  #scan(root: string, full: boolean, blame: Blame): Promise<void> {
    return this.#mutex.run(root, async () => {
      const state = this.#covers.get(root) ?? {
        ...{ cover: new Cover(root, { ...this.deps, baseline: this.#store.baseline }) },
        ...{ key: "", used: 0, nextAudit: 0 },
      };
      this.#covers.set(root, state);
      // More room, or a new grant inside a build folder, can bring more under cover.
      const key = JSON.stringify([this.deps.settings(), this.deps.writable().filter((folder) => within(root, folder))]);
      const suspects = await state.cover.scan(full || key !== state.key);
      [state.key, state.used] = [key, performance.now()];
      try {
        // A file whose label was lowered is open to commands from now on.
        const { baseline } = this.#store;
        if (baseline.masked.size > 0) await this.deps.prepareLabels([root]);
        for (const path of state.relabels === this.relabels ? [] : baseline.masked)
          if (within(root, path)) suspects.push({ path, size: 0 });
        state.relabels = this.relabels;
        if (suspects.some(({ path }) => !gitFolderOf(path))) await this.deps.prepareLabels([root]);
        if (suspects.length > 0) await this.recorder.recordScan(suspects, this.#roots(), root, blame);
        state.isRecorded = true;
      } catch (error) {
        state.cover.close();
        throw error;
      }
    });
  }
}
