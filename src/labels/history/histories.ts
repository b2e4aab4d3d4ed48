// A repository's history has the highest label of any file that it has held, less the versions that the operator
// accepted. One with such a label is "closed" to callers that are not cleared for it.
import fs from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import * as z from "zod";
import { readStored, writeStored } from "../../home/stored.ts";
import { attempt } from "../../lib/errors.ts";
import { statOf } from "../../lib/fs/files.ts";
import { parentOf } from "../../lib/fs/watched-tree.ts";
import { KeyedMutex } from "../../lib/mutex.ts";
import { within } from "../../lib/paths.ts";
import { covers, join, type Label } from "../../trust/labels/labels.ts";
import { isDependency } from "../folder-index.ts";
import {
  type Finding,
  findingsSchema,
  hashed,
  hashOf,
  INCOMPLETE_MS,
  Repository,
  type RepositoryDeps,
  type Tracked,
} from "./repository.ts";

/** A call waits this long for a large history, which is then closed until it has been read. */
const WAIT_MS = 10_000;
/** How long a running git gets to finish before its repository is taken away from it. */
const FINISH_MS = 2000;
/** The same for a clone, and for a running command while a history that was open is read again. */
const CLONE_MS = 10 * 60_000;
const REREAD_MS = 60_000;

const acceptedSchema = z.object({ accepted: z.array(z.object({ repository: z.string(), versions: findingsSchema })) });

export type Accepted = z.infer<typeof acceptedSchema>["accepted"];

/** Why a history is closed. */
export interface Closure {
  gitDir: string;
  /** The main work tree. */
  tree: string;
  /** Absent if it could not be checked. */
  label?: Label;
  fault?: string;
  findings: Finding[];
  tracked: Tracked[];
}

interface State {
  repository: Repository;
  closure: Closure | undefined;
  dirty: boolean;
  checking: { done: Promise<unknown>; awaited: Promise<unknown> } | undefined;
  /** It has had an index, so it is not an unfinished clone. */
  hadIndex: boolean;
  /** When it was found, when a name in it last came or went, and when its label last changed. */
  foundAt: number;
  touchedAt: number;
  changedAt: number;
}

const unchecked = (gitDir: string, fault: string): Closure => ({
  gitDir,
  tree: parentOf(gitDir),
  fault,
  findings: [],
  tracked: [],
});

const BEING_READ = "it is still being read. Try again in a minute";

function isBusy({ repository: { gitDir }, closure, hadIndex, foundAt, touchedAt, changedAt }: State): boolean {
  const since = (time: number): number => performance.now() - time;
  const isLocked = (): boolean => statOf(`${gitDir}/index.lock`) !== undefined;
  if (closure?.fault === BEING_READ) return since(changedAt) < REREAD_MS;
  if (hadIndex) return since(changedAt) < FINISH_MS && isLocked();
  // A clone writes packed-refs once it has the objects, and holds the index's lock while it checks out.
  const isFetching = !closure && !statOf(`${gitDir}/packed-refs`);
  return since(foundAt) < CLONE_MS && (isFetching || isLocked() || since(touchedAt) < FINISH_MS);
}

export class Histories {
  accepted: Accepted = [];
  readonly #states = new Map<string, State>();
  #others = new Set<string>();
  /** One repository is read at a time in each granted folder, so a slow one holds up no other caller. */
  readonly #reading = new KeyedMutex();
  /** A version is the same wherever it lies, so accepting it holds for a clone too. */
  #acceptedLabels = new Map<string, Label>();
  /** The paths of those versions and the folders above them, each with its repository's kind of hash. */
  #acceptedPaths = new Map<string, string>();

  constructor(
    private readonly file: string,
    private readonly deps: RepositoryDeps,
    private readonly changed: (gitDir: string) => void,
  ) {
    this.reload();
  }

  /** Reads what the operator has accepted. */
  reload(): void {
    this.accepted = readStored(this.file, acceptedSchema)?.accepted ?? [];
    const versions = this.accepted.flatMap(({ versions }) => versions);
    this.#acceptedLabels = new Map(versions.map(({ path, blob, label }) => [`${blob} ${path}`, label]));
    this.#acceptedPaths = new Map();
    for (const { path, blob } of versions)
      for (let at = path; at !== ""; at = parentOf(at)) this.#acceptedPaths.set(at, hashOf(blob));
    for (const state of this.#states.values()) state.dirty = true;
  }

  /** Says which repositories there are, and which histories of other kinds. */
  setKnown(gitDirs: ReadonlySet<string>, others: Set<string>): void {
    for (const gitDir of this.#states.keys()) if (!gitDirs.has(gitDir)) this.#states.delete(gitDir);
    for (const gitDir of gitDirs) {
      if (this.#states.has(gitDir)) continue;
      const repository = new Repository(gitDir, this.deps);
      const closure = unchecked(gitDir, BEING_READ);
      const now = performance.now();
      const times = { foundAt: now, touchedAt: now, changedAt: now };
      this.#states.set(gitDir, { repository, closure, dirty: true, checking: undefined, hadIndex: false, ...times });
      this.changed(gitDir);
    }
    const added = [...others].filter((folder) => !this.#others.has(folder));
    this.#others = others;
    for (const folder of added) this.changed(folder);
  }

  /** A file was created, renamed or removed in this folder. */
  touch(folder: string): void {
    for (let at = folder; at !== ""; at = parentOf(at)) {
      const state = this.#states.get(at);
      if (state) [state.dirty, state.touchedAt] = [true, performance.now()];
    }
  }

  /** The rules or the aliases have changed, so each history's label may have. */
  touchAll(): void {
    for (const state of this.#states.values()) state.dirty ||= !state.repository.isCurrent;
  }

  /** Reads what is new in the repositories within these folders. With `withoutTimeout`, for however long that takes. */
  async update(folders: readonly string[], withoutTimeout = false): Promise<void> {
    const due = [...this.#states.values()].filter(
      ({ repository, dirty, checking }) =>
        (dirty || checking) && folders.some((folder) => within(folder, repository.gitDir)),
    );
    if (due.length === 0) return;
    const waits = due.map((state) => {
      // A check that is under way may have begun before the change.
      if (state.dirty) this.#check(state, folders);
      return withoutTimeout ? state.checking?.done : state.checking?.awaited;
    });
    await Promise.all(waits);
  }

  #check(state: State, folders: readonly string[]): void {
    const { repository } = state;
    const wasOverdue = state.checking && state.closure?.fault === BEING_READ ? state.checking.awaited : undefined;
    const timer = new AbortController();
    state.dirty = false;
    const before = state.checking?.done;
    const done = this.#reading.run(folders.find((folder) => within(folder, repository.gitDir)) ?? "", async () => {
      await before;
      await repository.check(folders);
      if (!this.#closureOf(repository)) await repository.loadTracked(folders);
      state.hadIndex ||=
        repository.trees[0] === repository.gitDir || statOf(`${repository.gitDir}/index`) !== undefined;
      // A fault may pass, and a missing tree may stay missing, with no change that a watch would report.
      if (repository.fault || repository.incompleteSince) setTimeout(() => (state.dirty = true), INCOMPLETE_MS).unref();
      this.#set(state, this.#closureOf(repository));
      timer.abort();
      if (state.checking?.done === done) state.checking = undefined;
    });
    const overdue = (wasOverdue ?? sleep(WAIT_MS, undefined, { signal: timer.signal, ref: false })).then(
      () => void (timer.signal.aborted || this.#set(state, unchecked(repository.gitDir, BEING_READ))),
      () => {},
    );
    state.checking = { done, awaited: Promise.race([done, overdue]) };
  }

  #set(state: State, closure: Closure | undefined): void {
    const before = state.closure;
    state.closure = closure;
    if (JSON.stringify([before?.label, before?.fault]) === JSON.stringify([closure?.label, closure?.fault])) return;
    state.changedAt = performance.now();
    this.changed(state.repository.gitDir);
  }

  #closureOf({ gitDir, trees: [tree = gitDir], findings: all, tracked, fault }: Repository): Closure | undefined {
    const findings = all.filter(({ path, blob, label }) => {
      const accepted = this.#acceptedLabels.get(`${blob} ${path}`);
      return !accepted || !covers(accepted, label);
    });
    if (fault) return { gitDir, tree, fault, findings, tracked };
    return findings.length > 0
      ? { gitDir, tree, label: findings.map(({ label }) => label).reduce(join), findings, tracked }
      : undefined;
  }

  /** The closed histories that a path lies in, innermost first. */
  around(path: string): Closure[] {
    const closures: Closure[] = [];
    for (let at = path; at !== ""; at = parentOf(at)) {
      const state = this.#states.get(at);
      if (state?.closure) closures.push(state.closure);
      else if (this.#others.has(at)) closures.push(unchecked(at, "postern reads only git's"));
      else if (!state && at.endsWith("/.git") && !isDependency(at) && statOf(`${at}/objects`)) {
        closures.push(unchecked(at, "it lies outside the folders that are searched for repositories"));
      }
    }
    return closures;
  }

  within(folders: readonly string[]): Closure[] {
    const known = [...this.#states.keys(), ...this.#others].filter((at) =>
      folders.some((folder) => within(folder, at)),
    );
    return known.flatMap((at) => this.around(at).filter(({ gitDir }) => gitDir === at));
  }

  /** The repositories whose main work tree, or whose own folder, this is, with their submodules. */
  at(folder: string): Repository[] {
    return [...this.#states.values()]
      .map(({ repository }) => repository)
      .filter(({ gitDir, trees }) => gitDir === folder || trees[0] === folder || within(`${folder}/.git`, gitDir));
  }

  /** The labelled files that repositories track at or below a path, each with its repository. */
  trackedUnder(path: string): [gitDir: string, Tracked][] {
    return [...this.#states].flatMap(([gitDir, { repository }]) =>
      repository.tracked.filter(({ file }) => within(path, file)).map((file): [string, Tracked] => [gitDir, file]),
    );
  }

  /** Whether a folder is named like one in which a version was accepted. It may be in a clone that is not yet known. */
  mayHoldAccepted(folder: string): boolean {
    return folder.split("/").some((_, index, names) => this.#acceptedPaths.has(names.slice(index).join("/")));
  }

  /** The repositories whose work tree has a path at or below which a version was accepted. */
  acceptedUnder(path: string): [gitDir: string, tree: string][] {
    if (this.#acceptedPaths.size === 0) return [];
    return [...this.#states].flatMap(([gitDir, { repository }]) =>
      repository.trees
        .filter((tree) => within(tree, path) && this.#acceptedPaths.has(path.slice(tree.length + 1)))
        .map((tree): [string, string] => [gitDir, tree]),
    );
  }

  /** Whether a file holds an accepted version, or a folder nothing else. A file that git has just created is empty. */
  holdsAccepted(tree: string, file: string): boolean {
    const [path, stat] = [file.slice(tree.length + 1), statOf(file)];
    const hash = this.#acceptedPaths.get(path);
    if (!hash || !stat) return hash !== undefined;
    if (stat.isDirectory())
      return attempt(() => fs.readdirSync(file))?.every((name) => this.holdsAccepted(tree, `${file}/${name}`)) ?? false;
    return stat.isFile() && (stat.size === 0 || this.#acceptedLabels.has(`${hashed(file, hash)?.blob} ${path}`));
  }

  /** Whether a repository's work tree lies in that of another. */
  isNested(gitDir: string): boolean {
    if (!gitDir.endsWith("/.git") || !this.#states.has(gitDir)) return false;
    return [...this.#states.keys()].some(
      (other) => other !== gitDir && other.endsWith("/.git") && within(parentOf(other), gitDir),
    );
  }

  /** Whether git is still writing the repository around a path. Masking it now would leave a clone or a merge half done. */
  isUnsettled(path: string): boolean {
    for (let at = path; at !== ""; at = parentOf(at)) {
      const state = this.#states.get(at);
      if (state ? isBusy(state) : at.endsWith("/.git") && !isDependency(at)) return true;
    }
    return false;
  }

  /** Replaces what was accepted for one repository. */
  setAccepted(repository: string, versions: Finding[]): void {
    const accepted = this.accepted.filter((each) => each.repository !== repository);
    if (versions.length > 0) accepted.push({ repository, versions });
    writeStored(this.file, { accepted });
    this.reload();
    this.changed("/");
  }
}
