// The entry point of undo. Whatever changes a granted folder tells it before and after: `write` for one path, and
// `command` for a sandbox. Nothing is read from disk until it is first needed.

import fs from "node:fs";
import path from "node:path";
import type { ConfigFile } from "../home/config/config.ts";
import type { Home } from "../home/home.ts";
import { milliseconds } from "../lib/duration.ts";
import { attempt, Failure, messageOf } from "../lib/errors.ts";
import { statOf, writeAtomic } from "../lib/fs/files.ts";
import { log } from "../lib/log.ts";
import { Mutex } from "../lib/mutex.ts";
import { between, outermost, withinAny } from "../lib/paths.ts";
import type { CallContext, Effect, Targets, TargetVerdict } from "../trust/effects.ts";
import type { RunSandboxed } from "../trust/git.ts";
import { randomId } from "../trust/keys.ts";
import { covers, type Label, RUNS_FOLDER, taints } from "../trust/labels/labels.ts";
import { type Caller, clearanceOf, type Scope } from "../trust/scope.ts";
import { drop, type Limits, limitsOf, makeRoom } from "./budget.ts";
import { assess, type Survey, survey } from "./coverage.ts";
import { type Author, type FileEntry, isUncovered, type Row, same } from "./entry.ts";
import { Git, gitFolderOf } from "./git.ts";
import { fileEntry } from "./observe.ts";
import { type Left, type Plan, planUndo, type Step } from "./plan.ts";
import { buildLossOf, type Diff, diffOf, itemsOf, labelOf, lossOf, summaryOf } from "./report.ts";
import { type RestoreDeps, restore } from "./restore.ts";
import { type Change, rowsOf, Store } from "./store.ts";
import { Tracker, type TrackerDeps } from "./tracker.ts";

/** An unused store is opened after this long, to remove what has expired. */
const MAX_UNOPENED_MS = 60 * 60_000;
/** Spares a look at the disk for each small file. */
const MIN_FILE_LIMIT = 64 * 1024;
/** A larger step of the clock is a correction, and ages nothing. */
const CLOCK_JUMP_MS = 60_000;

export interface UndoDeps extends Pick<TrackerDeps, "journal" | "writable" | "prepareLabels" | "now"> {
  home: Home;
  config: ConfigFile;
  run: RunSandboxed;
  diff: Diff;
  files(): Omit<RestoreDeps, "blobs">;
  /** The call that ran as this task, or as the task that this call submitted. */
  callOf(id: string): string | undefined;
  labelOf(path: string): Label;
  highestLabelAt(path: string): Label;
}

/** What undo needs of a command. `lingers` says whether any process is left that could write what it could. */
interface Tracked {
  ended: Promise<unknown>;
  changes: string | undefined;
  lingers: () => boolean;
}

/** Resolves to the line for the command's result. */
type CommandEnd = (lingers: () => boolean) => Promise<string | undefined>;

/** A coding run's checkout is a copy, and what the run keeps of it is a branch. */
const isCheckout = (file: string): boolean => file.includes(`/${RUNS_FOLDER}/`);

function withMissingFolders(paths: readonly string[]): string[] {
  const folders = new Set(
    [...new Set(paths.map((file) => path.dirname(file)))].flatMap((folder) => [...between("/", folder), folder]),
  );
  return [...new Set([...[...folders].filter((folder) => !statOf(folder)), ...paths])];
}

/** A caller's own changes include those of its coding runs and of the sub-grants that it signed. */
export const isOwn = (change: Change, caller: Caller): boolean => `${change.owner}>`.startsWith(`${caller.id}>`);

/** The rows whose names a caller may see, without being tainted by them. */
export const visibleTo = (call: CallContext, rows: readonly Row[]): Row[] =>
  rows.filter((row) => {
    const effects: Effect[] = [
      { kind: "read", path: row.path },
      { kind: "see", what: row.path, label: labelOf(row) },
    ];
    return effects.every((effect) => {
      const { denial, taints } = call.peek(effect);
      return !denial && !taints;
    });
  });

export class Undo {
  readonly #store: Store;
  readonly #tracker: Tracker;
  readonly #parts: TrackerDeps;
  /** Exists while the store is open, so one that is found at a start tells of a kill. */
  readonly #openFlag: string;
  readonly #inBulk = new WeakMap<CallContext, Map<string, FileEntry>>();
  readonly #undoing = new Mutex();
  #opened: Promise<void> | undefined;
  #reviewing: Promise<void> | undefined;
  #writable = "";
  readonly #started = performance.now();
  /** How far the device's clock is ahead of the time that has really passed, and that for each change. */
  #clockOffset: number;
  readonly #jumped = new WeakMap<Change, number>();

  constructor(private readonly deps: UndoDeps) {
    this.#store = new Store(deps.home.state("undo"));
    this.#openFlag = deps.home.state("undo", "open");
    const git = new Git(deps.run, deps.writable);
    const settings = (): unknown => [deps.config.current.undo.maxMiB, deps.config.current.policy.taintAt];
    // A caller that has read such a file is tainted, and the commands of a tainted caller cannot write.
    const isMasked = (label: Label): boolean => taints(label, deps.config.current.policy.taintAt);
    this.#parts = {
      ...deps,
      home: deps.home.dir,
      store: this.#store,
      git,
      settings,
      isMasked,
      limits: () => this.limits,
    };
    this.#tracker = new Tracker(this.#parts);
    this.#clockOffset = deps.now() - performance.now();
  }

  get limits(): Limits {
    return limitsOf(this.deps.home.dir, this.deps.config.current.undo.maxMiB);
  }

  /** The disk space of the content that it holds. */
  get keptBytes(): number {
    return this.#store.blobs.bytes;
  }

  relabelled(): void {
    this.#tracker.relabels++;
  }

  /** After a kill, records what the interrupted calls had changed, before anyone else changes more. */
  resume(): void {
    if (fs.existsSync(this.#openFlag)) this.#open().catch((error) => log("warn", messageOf(error)));
  }

  /** Runs work that changes one path, and any missing folders above it. `loss` says what could not be kept. */
  async write<T>(call: CallContext, real: string, work: () => Promise<T>): Promise<{ result: T; loss?: string }> {
    if (this.#inBulk.has(call)) return { result: await work() };
    const { result, change } = await this.#write(call, call.id, [real], work);
    return { result, loss: change && lossOf(itemsOf(rowsOf(change))) };
  }

  /** As `write`, for many paths at the cost of one, recorded under the call `id`. */
  async writeAll<T>(call: CallContext, id: string, paths: string[], work: () => Promise<T>): Promise<T> {
    this.#inBulk.set(call, new Map());
    return (await this.#write(call, id, paths, work).finally(() => this.#inBulk.delete(call))).result;
  }

  /** Within `writeAll`: a file with this SHA-256 was made where there was none, so undo need not read it. */
  created(call: CallContext, real: string, stat: fs.Stats, digest: string): void {
    if (!gitFolderOf(real)) this.#inBulk.get(call)?.set(real, Object.assign(fileEntry(stat), { digest }));
  }

  async #write<T>(call: CallContext, id: string, named: string[], work: () => Promise<T>) {
    if (named.every(isCheckout)) return { result: await work() };
    await this.#open();
    const { scope } = call.callerState();
    // Which build folders are left out is settled before a caller can change what git ignores.
    if (named.some((file) => /\/(\.gitignore|info\/exclude)$/.test(file))) await this.#tracker.sync(scope.write);
    const paths = withMissingFolders(named);
    await this.#tracker.notice(paths);
    const active = this.#tracker.begin({ ...this.#author(call, "write", scope.write), id, paths });
    active.made = this.#inBulk.get(call);
    const result = await work().catch(async (error) => {
      await this.#tracker.end(active);
      throw error;
    });
    return { result, change: await this.#tracker.end(active) };
  }

  /** Starts a command once all that it could change is on disk. What it changed is in `changes` when it has ended. */
  async command<T extends Tracked>(
    call: CallContext,
    effect: Effect,
    start: () => Promise<T>,
    onHost = false,
  ): Promise<T> {
    const writable = (): string[] => {
      const { mode, write } = call.callerState().scope;
      return mode === "plan" ? [] : write;
    };
    const end = await this.#begin(call, writable, !onHost, effect);
    let command: T;
    try {
      command = await start();
    } catch (error) {
      await end?.(() => false);
      throw error;
    }
    command.ended = command.ended.then(async (ending) => {
      command.changes = await end?.(command.lingers);
      return ending;
    });
    return command;
  }

  /** For a call that works through a program which is running already. A connector's has `foreign` folders, of which the granted part is covered. */
  async during<T>(
    call: CallContext,
    foreign: string[] | undefined,
    work: () => Promise<T>,
  ): Promise<{ result: T; changes?: string }> {
    const folders = foreign ?? call.callerState().scope.write;
    const granted = (): string[] => {
      const writable = this.deps.writable();
      return outermost([
        ...folders.filter((one) => withinAny(writable, one)),
        ...writable.filter((one) => withinAny(folders, one)),
      ]);
    };
    const end = folders.length > 0 ? await this.#begin(call, granted, !foreign) : undefined;
    const result = await work().catch(async (error) => {
      await end?.(() => false);
      throw error;
    });
    return { result, changes: await end?.(() => false) };
  }

  /** Unless it `isSandboxed` as the caller, the program may open labelled files too. */
  async #begin(
    call: CallContext,
    foldersOf: () => string[],
    isSandboxed: boolean,
    effect?: Effect,
  ): Promise<CommandEnd | undefined> {
    const tracker = this.#tracker;
    const foldersNow = (): string[] => foldersOf().filter((folder) => !isCheckout(folder));
    const reads = effect?.kind === "run" && effect.risk === "R0" && !effect.unjudged;
    if (foldersNow().length === 0) return undefined;
    await this.#open();
    // Reading does not wait for the first cover. git is no plain reader, since its settings can name programs.
    if (reads && effect.programs?.every((name) => !name.endsWith("git")) && !tracker.isCovered(foldersNow())) {
      tracker.sync(foldersNow()).catch((error) => log("warn", `Undo cannot cover a folder: ${messageOf(error)}`));
      return undefined;
    }
    let folders: string[];
    do {
      folders = foldersNow();
      await tracker.sync(folders);
    } while (folders.join() !== foldersNow().join());
    if (!isSandboxed) await tracker.notice([...this.#store.baseline.masked].filter((file) => withinAny(folders, file)));
    const { scope } = call.callerState();
    const hides = isSandboxed
      ? (label: Label) => !covers(clearanceOf(scope), label) || this.#parts.isMasked(label)
      : undefined;
    const active = tracker.begin(this.#author(call, "command", folders), { reads, hides });
    return async (isAlive) => {
      const lingers = isAlive();
      const background = { ...this.#author(call, "background", folders), id: randomId() };
      const earlier = tracker.backgroundOf(call.caller.id);
      const next = (): void => void (lingers && tracker.begin(background, { hides, isAlive }));
      const change = await tracker.end(active, next);
      if (earlier && (lingers || !earlier.isAlive?.())) await tracker.end(earlier);
      if (!change) return undefined;
      const all = itemsOf(rowsOf(change));
      const items = itemsOf(visibleTo(call, rowsOf(change)));
      const summary = summaryOf(items, scope.start, all.length - items.length);
      const losses = [lossOf(items, scope.start), buildLossOf(items, scope.start)];
      return [`It ${summary}.`, ...losses, `To take that back: file_undo {"id":"${call.id}"}`]
        .filter(Boolean)
        .join(" ");
    };
  }

  /** Whether replacing this file would destroy content that undo cannot keep. */
  isTooLarge(real: string): boolean {
    const stat = statOf(real);
    return stat?.isFile() === true && stat.size > MIN_FILE_LIMIT && stat.size > this.limits.file;
  }

  /** Judges the paths that a command line names. */
  async assess(targets: Targets, scope: Scope): Promise<TargetVerdict> {
    if (scope.mode === "plan") return { uncovered: false, harmless: false };
    await this.#open();
    await this.#tracker.sync(scope.write);
    return assess(targets, scope, { baseline: this.#store.baseline, git: this.#parts.git });
  }

  survey(folder: string): Promise<Survey> {
    return survey(folder, this.#parts, this.limits);
  }

  /** Every kept change, oldest first, with all that running work has done so far. */
  async changes(): Promise<Change[]> {
    await this.#open();
    await this.#tracker.settle();
    await this.#expire();
    return [...this.#store.changes.values()].filter(({ rows, caller }) => rows.size > 0 && caller !== "");
  }

  /** The changes of one call, with those of the calls that it made, as a coding run does. */
  async changesOf(given: string): Promise<Change[]> {
    const id = this.deps.callOf(given) ?? given;
    return (await this.changes()).filter((change) => change.id === id || change.owner.split(">").indexOf(id) > 0);
  }

  isRunning(id: string): boolean {
    return this.#tracker.isOpen(id);
  }

  diff(row: Pick<Row, "path" | "before" | "after">, name: string, maxBytes: number): Promise<string> {
    return diffOf(this.#store.blobs, this.deps.diff, row, name, maxBytes);
  }

  async plan(changes: Change[], { since = 0, force = false } = {}): Promise<Plan> {
    const running = changes.find(({ id }) => this.isRunning(id));
    if (running) {
      const next = "Wait for it, or end it with job_cancel or postern work cancel.";
      throw new Failure("call_running", `Call ${running.id} is still running, so nothing was undone. ${next}`);
    }
    const folders = changes.flatMap((change) => change.folders);
    const granted = folders.filter((folder) => withinAny(this.deps.writable(), folder));
    // Another program may have removed git objects that the old state needs.
    await this.#tracker.sync(granted.filter((folder) => this.#store.baseline.namesIn(folder).length > 0));
    await this.deps.prepareLabels(granted);
    return planUndo({ ...this.deps, ...this.#parts }, changes, since, force);
  }

  /** Carries out a plan as a change of its own. Returns the steps that were done, and all that was left. */
  apply(
    plan: Plan,
    by: { id: string; caller: Caller; force?: boolean },
    confirm: (step: Step) => void = () => {},
  ): Promise<{ steps: Step[]; left: Left[] }> {
    return this.#undoing.run(async () => {
      const named = plan.steps.flatMap(({ path, movedTo }) => (movedTo ? [path, movedTo] : path));
      const paths = withMissingFolders(named);
      await this.#tracker.notice(paths);
      const check = (step: Step): void => {
        confirm(step);
        const held = this.#store.baseline.get(step.path);
        if (!same(held, step.from) && step.from?.kind === "file") throw new Failure("path_moved", "");
        const isReplaced = !(step.to?.kind === "file" && held?.kind === "file" && step.to.stamp === held.stamp);
        if (held?.kind === "file" && isUncovered(held) && isReplaced && !by.force)
          throw new Failure("undo_full", "there is no room to keep its present content. Raise undo.maxMiB");
      };
      const active = this.#tracker.begin({ ...this.#author(by, "undo", plan.folders), paths });
      const { drafts, backups, onWrite } = this.deps.files();
      const deps = { drafts, backups, onWrite, blobs: this.#store.blobs };
      const failed = await restore(deps, plan, check).finally(() => this.#tracker.end(active));
      const notDone = new Set(failed.map(({ path }) => path));
      return { steps: plan.steps.filter(({ path }) => !notDone.has(path)), left: [...plan.left, ...failed] };
    });
  }

  /** Called periodically. It does not wait for its work. */
  review(): void {
    const waited = performance.now() - this.#started > Math.min(MAX_UNOPENED_MS, this.#keepMs);
    if (!this.#opened && !(waited && fs.existsSync(this.deps.home.state("undo")))) return;
    this.#reviewing ??= this.#review()
      .catch((error) => log("warn", `Undo: ${messageOf(error)}`))
      .finally(() => (this.#reviewing = undefined));
  }

  async close(): Promise<void> {
    if (!(await this.#opened?.then(() => true).catch(() => false))) return;
    await Promise.all([this.#reviewing, this.#undoing.run(() => {})]);
    await this.#tracker.close();
    this.#store.close();
    attempt(() => fs.rmSync(this.#openFlag));
  }

  get #keepMs(): number {
    return milliseconds(this.deps.config.current.undo.keep);
  }

  async #review(): Promise<void> {
    await this.#open();
    await this.#expire();
    const writable = JSON.stringify(this.deps.writable());
    if (writable !== this.#writable) await this.#tracker.forgetRevoked();
    this.#writable = writable;
    await this.#tracker.review();
  }

  async #expire(): Promise<void> {
    const store = this.#store;
    const now = this.deps.now();
    const jump = now - performance.now() - this.#clockOffset;
    this.#clockOffset += jump;
    const changes = [...store.changes.values()];
    for (const change of jump > CLOCK_JUMP_MS ? changes : [])
      this.#jumped.set(change, (this.#jumped.get(change) ?? 0) + jump);
    const keepMs = this.#keepMs;
    const expired = changes.filter(
      (change) => now - change.time - (this.#jumped.get(change) ?? 0) > keepMs && !this.#tracker.isWriting(change.id),
    );
    if (expired.length === 0 && store.bytes <= this.limits.total) return;
    await this.#tracker.recorder.commit(() => {
      for (const change of expired) drop(store, change);
      makeRoom(store, this.limits, 0);
    });
  }

  #author({ id, caller }: { id: string; caller: Caller }, kind: Author["kind"], folders: string[]): Author {
    return { id, caller: caller.name, owner: caller.id, kind, folders, time: this.deps.now() };
  }

  #open(): Promise<void> {
    this.#opened ??= (async () => {
      await this.#store.load();
      const unknown: Author = {
        id: randomId(),
        caller: "(unknown)",
        owner: "",
        kind: "other",
        folders: this.deps.writable(),
        time: this.deps.now(),
      };
      if (fs.existsSync(this.#openFlag)) await this.#tracker.recover(unknown);
      else attempt(() => writeAtomic(this.#openFlag, ""));
      await this.#tracker.recorder.commit(() => {});
    })();
    return this.#opened;
  }
}
