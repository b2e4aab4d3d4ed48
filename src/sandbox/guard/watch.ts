// The guard's part of one lease (a running sandbox): it has the guard look before and after each command, and whenever
// a guarded file changes in between. The kernel does not say who changed a file, so this also tells whether the lease's
// processes can have.

import fs from "node:fs";
import path from "node:path";
import { attempt, messageOf } from "../../lib/errors.ts";
import { isDraft } from "../../lib/fs/draft-name.ts";
import { namesIn, statOf } from "../../lib/fs/files.ts";
import { caughtUp, type WatchEvent } from "../../lib/fs/watch.ts";
import { log } from "../../lib/log.ts";
import { Mutex } from "../../lib/mutex.ts";
import { withinAny } from "../../lib/paths.ts";
import { COPY_FOLDER } from "../../trust/git.ts";
import { editorFilesIn, isProtected } from "../../trust/labels/protected.ts";
import type { Caller } from "../../trust/scope.ts";
import type { Command } from "../command.ts";
import type { Layout } from "../layout.ts";
import { emailOf } from "../masks/git.ts";
import { linkedIn, type Masks, masksIn } from "../masks/masks.ts";
import type { Found, MaskScanner } from "../masks/scanner.ts";
import { rowsOf } from "../mounts.ts";
import { type Guard, type Kind, kindOf, type Writer } from "./guard.ts";
import { holdsRefs } from "./provenance.ts";
import { isRequest, Removals } from "./removals.ts";
import { searchUnscanned } from "./unscanned.ts";

/** How long a program gets to finish writing a file. While processes run, the checks then slow down to `POLL_MS`. */
const SETTLE_MS = 100;
const POLL_MS = 1000;
/** A lease with more threads always counts as having run. */
const MAX_THREADS = 200;
/** The repositories whose refs are followed. In the others, no new commit vouches for a file. */
const MAX_OBSERVED = 200;
const MAX_NOTES = 10;

export interface WatchedLease {
  caller: Caller;
  layout: Layout;
  scanner: MaskScanner;
  masks: Masks;
  /** The host's id of its first process. */
  pid: number;
  table(): string;
  commands(): Command[];
}

/** A text that changes whenever a process of a sandbox's commands runs. Undefined if that cannot be told. */
function activityOf(pid: number): string | undefined {
  const proc = `/proc/${pid}/root/proc`;
  const read = (name: string): string => fs.readFileSync(`${proc}/${name}`, "latin1");
  const ids = (attempt(() => fs.readdirSync(proc)) ?? []).filter((name) => Number(name) > 1);
  if (ids.length > MAX_THREADS) return undefined;
  return attempt(() => {
    // A command's processes have a limit on file locks, and those of the supervisor have none (lease/supervisor.ts).
    const theirs = ids.filter((id) => /locks +\d/.test(attempt(() => read(`${id}/limits`)) ?? ""));
    const threads = theirs.flatMap((id) => fs.readdirSync(`${proc}/${id}/task`).map((task) => `${id}/task/${task}`));
    if (threads.length > MAX_THREADS) return undefined;
    const states = threads.map((thread) => read(`${thread}/status`));
    const isAsleep = states.every((state) => /^State:\s[STZ]/m.test(state) && state.includes("ctxt_switches"));
    // A process that forked and ended during the reading would otherwise hide its child.
    const isWhole = (attempt(() => fs.readdirSync(proc)) ?? []).every((id) => !(Number(id) > 1) || ids.includes(id));
    return isAsleep && isWhole
      ? [...threads, ...states.flatMap((state) => state.match(/_switches:.*/g))].join()
      : undefined;
  });
}

/** Neither git nor an editor reads it. */
const isIdle = (file: string): boolean => file.endsWith(".sample") || isDraft(path.basename(file));

export class LeaseWatch implements Writer {
  readonly caller: Caller;
  readonly folders: readonly string[];
  readonly #removals: Removals;
  readonly #mutex = new Mutex();
  #started = 0;
  /** The commands whose first process has not been reported as ended. */
  readonly #open = new Set<Command>();
  /** As of the start of the last complete check: its activity, and the files that mounts kept from it. */
  #checked = { activity: "0 " as string | undefined, masked: [] as string[], linked: new Set<string>() };
  /** For each file with a mount on it, the number of events since it was saved by rename, with that one. */
  readonly #events = new Map<string, number>();
  #scanned: readonly Found[] = [];
  /** The scan for which the refs were last read. */
  #observed: readonly Found[] | undefined;
  #timer: { handle: NodeJS.Timeout; due: number } | undefined;
  #delay = SETTLE_MS;
  #closed = false;
  /** For the next command, if none was running. */
  readonly #untold: string[] = [];
  /** Notes that wait for the gate's answer. */
  readonly #telling = new Set<Promise<void>>();

  constructor(
    private readonly guard: Guard,
    private readonly lease: WatchedLease,
  ) {
    this.caller = lease.caller;
    this.folders = lease.layout.folders;
    this.#removals = new Removals(guard, this, lease.layout);
    guard.provenance.addCommitter(emailOf(lease.caller.name));
    this.#checked.masked = this.#masked();
    guard.writers.add(this);
    lease.scanner.watchers.add(this.#changed);
  }

  /** A command has just been started. */
  started(command: Command): void {
    this.#started++;
    this.#open.add(command);
    for (const note of this.#untold.splice(0)) command.notes.add(`Since your last command: ${note}`);
    this.#delay = SETTLE_MS;
    this.#schedule(SETTLE_MS);
  }

  /** Resolves once all that its processes have changed so far is accepted or put back. */
  async settle(ended?: Command): Promise<void> {
    if (ended) this.#open.delete(ended);
    await this.#mutex.run(() => this.#closed || this.#check(true));
    await Promise.all(this.#telling);
  }

  /** Call it once its processes are gone. */
  async close(): Promise<void> {
    this.#closed = true;
    clearTimeout(this.#timer?.handle);
    this.lease.scanner.watchers.delete(this.#changed);
    await this.#mutex.run(() => this.#hasRun() && this.#check(true));
    this.guard.remove(this);
    await Promise.all(this.#telling);
  }

  mayHaveWritten(file: string): boolean {
    const { write, hooks } = this.lease.layout;
    if (!withinAny(write, file) || !this.#hasRun()) return false;
    // A file loses its mount when the operator saves it by rename, so whatever happens next can be a command's doing.
    const events = this.#events.get(file) ?? 0;
    if (withinAny(this.#checked.masked, file)) return events > 1;
    // Unlike a mask, these mounts move with the folder above them, which frees their paths.
    const folder = path.dirname(file);
    const linked = [file, `${folder}/${COPY_FOLDER}`][events];
    const mount = this.#checked.linked.has(file) ? linked : hooks.find((each) => each === folder);
    return !mount || !rowsOf(this.lease.table()).some(({ at }) => at === mount);
  }

  isRunning(): boolean {
    return this.#running().length > 0;
  }

  isConnected(): boolean {
    return [...this.#running(), ...this.lease.commands().slice(-1)].some(({ call }) => call.connected);
  }

  refuse(note: string | Promise<string | undefined>): void {
    const told = Promise.resolve(note)
      .catch((error) => `A change to a protected file was put back, and could not be held: ${messageOf(error)}`)
      .then((text) => {
        this.#telling.delete(told);
        if (!text) return;
        const latest = this.#running().at(-1);
        if (latest) latest.isOverruled = true;
        this.#tell(text);
      });
    this.#telling.add(told);
  }

  #tell(note: string): void {
    for (const command of this.#running()) command.notes.add(note);
    if (!this.isRunning() && this.#untold.length < MAX_NOTES) this.#untold.push(note);
  }

  #masked(): string[] {
    return [...masksIn(rowsOf(this.lease.table())).keys()];
  }

  #running(): Command[] {
    return this.lease.commands().filter(({ running }) => running);
  }

  #activity(): string | undefined {
    const activity = this.#started > 0 ? activityOf(this.lease.pid) : "";
    // An open command may be just about to begin.
    return activity === undefined || (activity === "" && this.#open.size > 0)
      ? undefined
      : `${this.#started} ${activity}`;
  }

  #hasRun(): boolean {
    return this.#checked.activity === undefined || this.#checked.activity !== this.#activity();
  }

  readonly #changed = (file: string, event: WatchEvent): void => {
    if (holdsRefs(file)) this.#observed = undefined;
    const hasCopy = this.lease.layout.copies.some(({ real }) => real === file);
    if (this.#events.has(file) || (event === "rename" && (hasCopy || this.#checked.masked.includes(file))))
      this.#events.set(file, (this.#events.get(file) ?? 0) + 1);
    if (hasCopy) this.lease.masks.restore();
    const isGuarded = this.guard.knows(file) || (isProtected(file) && !isIdle(file));
    if (isGuarded && statOf(file)?.isDirectory() === false) this.guard.suspect(file, this);
    if (isRequest(file) && statOf(file))
      void this.#mutex.run(() => this.#closed || this.#check(false)).then(() => this.#removals.answer(file));
    else if (this.guard.knows(file) || isProtected(file) || editorFilesIn(file).length > 0)
      this.#schedule(this.isRunning() || this.#hasRun() ? SETTLE_MS : 0);
  };

  /** An earlier check that is planned stays. */
  #schedule(ms: number): void {
    const due = performance.now() + ms;
    if (this.#closed || (this.#timer && this.#timer.due <= due)) return;
    clearTimeout(this.#timer?.handle);
    this.#timer = { due, handle: setTimeout(() => this.#tick(), ms).unref() };
  }

  async #tick(): Promise<void> {
    this.#timer = undefined;
    await this.#mutex.run(() => this.#closed || this.#check(!this.isRunning(), false));
    this.#delay = Math.min(POLL_MS, 2 * this.#delay);
    if (this.#checked.activity !== `${this.#started} `) this.#schedule(this.#delay);
  }

  async #check(final: boolean, poll = true): Promise<true> {
    const { guard, lease } = this;
    const state = { activity: this.#activity(), masked: this.#masked(), linked: linkedIn(rowsOf(lease.table())) };
    const events = new Map(this.#events);
    let isComplete = true;
    const failed = (error: unknown): void => {
      isComplete = false;
      if (this.#hasRun()) log("warn", `A guarded file could not be checked: ${messageOf(error)}`);
    };
    await caughtUp();
    const scanned = (await lease.scanner.look(poll).catch(failed)) ?? this.#scanned;
    this.#scanned = scanned;
    const isOpen = (folder: string): boolean =>
      withinAny(lease.layout.write, folder) && !withinAny(this.#checked.masked, folder);
    const unsearched = scanned.filter(({ path, why, isFolder }) => isFolder && why !== "repository" && isOpen(path));
    const more = searchUnscanned(unsearched.map(({ path }) => path));
    const found = unsearched.length > 0 ? [...scanned, ...more.found] : scanned;
    const repositories = found.flatMap(({ path, why }) => (why === "repository" ? [path] : []));
    if (found !== this.#observed) for (const gitDir of repositories.slice(0, MAX_OBSERVED)) guard.observe(gitDir);
    this.#observed = found;
    this.#removals.note(scanned);
    const files = this.#filesAmong(found, repositories);
    for (const [file, kind] of files) {
      if (!(await guard.check(file, kind, final).catch(failed))) isComplete = false;
      for (const behind of guard.filesBehind(file))
        if (!files.has(behind) && withinAny(lease.layout.write, behind)) files.set(behind, "other");
    }
    for (const file of guard.knownIn(lease.layout.write))
      if (!files.has(file) && !statOf(file)) await guard.check(file, "other", final).catch(failed);
    more.close();
    for (const copy of lease.layout.copies) {
      const note = await guard.sync(copy).catch(failed);
      if (note) this.#tell(note);
    }
    guard.provenance.save();
    if (!isComplete) return true;
    // Putting a file back takes its mask off.
    const masked = new Set(this.#masked());
    this.#checked = { ...state, masked: state.masked.filter((file) => masked.has(file)) };
    for (const [file, count] of events) if (this.#events.get(file) === count) this.#events.delete(file);
    return true;
  }

  /** The guarded files that it can write. Those of a repository are named whether or not they exist. */
  #filesAmong(found: readonly Found[], repositories: readonly string[]): Map<string, Kind> {
    const files = new Map<string, Kind>();
    const add = (file: string, kind: Kind): void => {
      if (!isIdle(file) && withinAny(this.lease.layout.write, file)) files.set(file, kind);
    };
    for (const { path: file, why, isFolder } of found)
      if (!isFolder && (why === "protected" || (why === "label" && isProtected(file)))) add(file, kindOf(file));
    for (const gitDir of repositories) {
      const hooks = (statOf(`${gitDir}/hooks`)?.isDirectory() && attempt(() => namesIn(`${gitDir}/hooks`))) || [];
      for (const name of ["config", "config.worktree"]) add(`${gitDir}/${name}`, "config");
      for (const name of ["commondir", ...hooks.map((hook) => `hooks/${hook}`)]) add(`${gitDir}/${name}`, "other");
      if (statOf(`${gitDir}/hooks`)?.isSymbolicLink()) add(`${gitDir}/hooks`, "other");
    }
    return files;
  }
}
