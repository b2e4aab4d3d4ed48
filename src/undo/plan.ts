// Works out what an undo would do. It changes nothing.

import fs from "node:fs";
import path from "node:path";
import { attempt } from "../lib/errors.ts";
import { headOf } from "../lib/fs/files.ts";
import { within, withinAny } from "../lib/paths.ts";
import { COPY_FOLDER } from "../trust/git.ts";
import { covers, type Label, showLabel } from "../trust/labels/labels.ts";
import { isDependency } from "../trust/labels/protected.ts";
import { digest } from "./blobs.ts";
import { inFolder, namesOf } from "./disk.ts";
import { type Entry, hashOf, isBuildFolder, isUncovered, type Row, same, sameContent } from "./entry.ts";
import { type Git, gitFolderOf, isGitNote, isIndex, isObject, removesObject } from "./git.ts";
import { observe } from "./observe.ts";
import { type Change, rowsOf, type Store } from "./store.ts";

/** Takes one path from its present state to an earlier one. */
export interface Step {
  path: string;
  from: Entry | undefined;
  to: Entry | undefined;
  /** Its content is not kept, but was only moved, and is at this path. */
  movedTo?: string;
}

export interface Left {
  path: string;
  why: string;
  /** `--force` would take it back. */
  forcible?: boolean;
}

export interface Plan {
  steps: Step[];
  left: Left[];
  /** Build folders that the calls made or removed. */
  leftOut: string[];
  /** Missing folders are made only in these. */
  folders: string[];
}

export interface PlanDeps {
  store: Store;
  git: Git;
  limits(): { file: number };
  /** The label that a path would have with a credential in it. */
  highestLabelAt(path: string): Label;
}

const CHANGED = { why: "it has changed since", forcible: true };

type Same = (a: Entry | undefined, b: Entry | undefined) => boolean;

export async function planUndo(deps: PlanDeps, changes: Change[], since: number, force: boolean): Promise<Plan> {
  const chains = new Map<string, Row[]>();
  const rows = changes.flatMap(rowsOf).filter(({ time }) => time >= since);
  for (const row of rows.sort((a, b) => b.seq - a.seq)) chains.set(row.path, [...(chains.get(row.path) ?? []), row]);
  const plan: Plan = { steps: [], left: [], leftOut: [], folders: [...new Set(changes.flatMap((one) => one.folders))] };
  for (const [file, chain] of chains) {
    const from = await present(deps, file);
    const isSame = isIndex(file)
      ? await sameIndex(deps, file, from, chain)
      : file.endsWith(".git/packed-refs")
        ? sameRefs
        : same;
    // Newest first, and no further back than someone else's change.
    let to = from;
    for (const { before, after } of chain) {
      if (isSame(before, after)) continue;
      if (force || isSame(to, after) || isHalfRestored(to, before)) to = before;
      else if (!isSame(to, before)) {
        if (!isObject(file) && !(gitFolderOf(file) && isGitNote(file))) plan.left.push({ path: file, ...CHANGED });
        break;
      }
    }
    if (!isSame(from, to)) plan.steps.push({ path: file, from, to });
  }
  pairMoves(plan);
  leave(plan, (step) => obstacle(deps, step, plan, force));
  for (const gitFolder of new Set([...chains.keys()].flatMap((file) => gitFolderOf(file) ?? []))) {
    const first = rows.findLast(({ path }) => within(gitFolder, path)) as Row;
    await keepConsistent(deps, plan, gitFolder, first.seq, force);
  }
  leaveBlockedFolders(plan);
  plan.steps.sort((a, b) => (a.path < b.path ? -1 : 1));
  return plan;
}

function present({ store, limits }: PlanDeps, file: string): Promise<Entry | undefined> {
  const hash = async (fd: number, size: number) =>
    size <= limits().file ? { hash: await digest(fd, size) } : undefined;
  return observe({ path: file }, store.baseline.get(file), hash);
}

/** An undo keeps a folder open to its owner until it has filled it, and a kill can leave it so. */
const isHalfRestored: Same = (now, wanted) =>
  now?.kind === "folder" && wanted?.kind === "folder" && now.mode === (wanted.mode | 0o700);

/** Deleting a branch leaves a packed-refs with only its header, which is shorter than any line that names a ref. */
const withRefs = (entry: Entry | undefined) => (entry?.kind === "file" && entry.size < 48 ? undefined : entry);

const sameRefs: Same = (a, b) => same(withRefs(a), withRefs(b));

/** Compares versions of git's index by what they stage. */
async function sameIndex(deps: PlanDeps, file: string, now: Entry | undefined, chain: Row[]): Promise<Same> {
  const isChain = chain.every(({ after }, index) => same(index === 0 ? now : chain[index - 1]?.before, after));
  if (isChain) return same;
  const hashes = [
    ...new Set([now, ...chain.flatMap(({ before, after }) => [before, after])].flatMap((e) => hashOf(e) ?? [])),
  ];
  const stored = hashes.map((hash) => deps.store.blobs.pathOf(hash));
  const staged = await deps.git.staged(stored.map((blob) => (fs.existsSync(blob) ? blob : file)));
  const stagedIn = (entry: Entry | undefined): string | undefined => staged?.[hashes.indexOf(hashOf(entry) ?? "")];
  return (a, b) => same(a, b) || (stagedIn(a) !== undefined && stagedIn(a) === stagedIn(b));
}

const isUnkept = (entry: Entry): boolean => (entry.kind === "file" ? !entry.hash : isBuildFolder(entry));

const identityOf = (entry: Entry): string => `${entry.kind} ${entry.kind === "link" ? "" : entry.stamp}`;

/** What is not kept can still be moved back. */
function pairMoves(plan: Plan): void {
  const removed = new Map(plan.steps.flatMap((step) => (!step.to && step.from ? [[identityOf(step.from), step]] : [])));
  const moved = new Set<Step>();
  for (const step of plan.steps) {
    const source = !step.from && step.to && isUnkept(step.to) && removed.get(identityOf(step.to));
    if (!source || moved.has(source)) continue;
    // An editor's file that a command made in there was not guarded, and would now pass for the operator's.
    if (step.to?.kind === "folder" && isDependency(source.path) && !isDependency(step.path)) continue;
    step.movedTo = source.path;
    moved.add(source);
  }
  const isLeftOut = ({ from, to, movedTo }: Step): boolean =>
    !movedTo && from?.kind !== to?.kind && (isBuildFolder(from) || isBuildFolder(to));
  const steps = plan.steps.filter((step) => !moved.has(step));
  plan.leftOut = steps.filter(isLeftOut).map(({ path }) => path);
  plan.steps = steps.filter((step) => !isLeftOut(step));
}

function leave(plan: Plan, check: (step: Step) => Omit<Left, "path"> | undefined): void {
  plan.steps = plan.steps.filter((step) => {
    const reason = check(step);
    if (reason) plan.left.push({ path: step.path, ...reason });
    return !reason;
  });
}

function obstacle(
  deps: PlanDeps,
  { path, from, to, movedTo }: Step,
  plan: Plan,
  force: boolean,
): Omit<Left, "path"> | undefined {
  if (movedTo || (from?.kind === "file" && to?.kind === "file" && sameContent(from, to))) return undefined;
  if (to?.kind === "file" && !to.hash) return { why: "its old content was not kept" };
  if (to?.kind === "folder" && to.state === "closed" && !from)
    plan.left.push({ path, why: "some of what was in it was not kept" });
  if (force) return undefined;
  if (from?.kind === "file" && !from.hash && !isObject(path))
    return { why: "its present content cannot be kept, and would be lost", forcible: true };
  if (to?.kind === "file" && to.label && !covers(deps.highestLabelAt(path), to.label))
    return { why: `it was labelled ${showLabel(to.label)}, and would not be now`, forcible: true };
  return undefined;
}

/** A repository's own state goes back whole or not at all, and with every object that it had at row `seq`. */
async function keepConsistent(
  deps: PlanDeps,
  plan: Plan,
  gitFolder: string,
  seq: number,
  force: boolean,
): Promise<void> {
  const isInside = ({ path }: { path: string }): boolean => within(gitFolder, path);
  const inside = plan.steps.filter(isInside);
  const removesAll = inside.some(({ path, to }) => path === gitFolder && !to);
  const mountPoint = removesAll && (await present(deps, `${gitFolder}/${COPY_FOLDER}`));
  if (mountPoint) inside.push({ path: `${gitFolder}/${COPY_FOLDER}`, from: mountPoint, to: undefined });
  const steps = removesAll ? inside : inside.filter(({ path, from }) => !isObject(path) || !from);
  const needsObjects = !removesAll && steps.some(({ path }) => !isObject(path));
  const planned = new Set(steps.map(({ path }) => path));
  let isMissing = (deps.store.pruned.get(gitFolder) ?? 0) >= seq;
  for (const row of needsObjects ? [...deps.store.changes.values()].flatMap(rowsOf) : []) {
    if (row.seq < seq || !isInside(row) || !removesObject(row) || planned.has(row.path)) continue;
    planned.add(row.path);
    if (await present(deps, row.path)) continue;
    if (hashOf(row.before)) steps.push({ path: row.path, from: undefined, to: row.before });
    else isMissing = true;
  }
  const blocker = plan.left.find(isInside);
  const why =
    (blocker && `${path.relative(gitFolder, blocker.path) || "it"}: ${blocker.why}`) ||
    (needsObjects && isMissing && "git has removed objects since, which were not kept") ||
    (removesAll && steps.some((step) => holdsOthers(step, planned)) && "it has changed since") ||
    (removesAll && steps.some(({ from }) => isUncovered(from)) && "it is too large to keep, and would be lost") ||
    (strandsHead(gitFolder, steps) && "a branch that it would remove is checked out now");
  plan.steps = plan.steps.filter((step) => !isInside(step));
  if (!why || force) {
    plan.steps = plan.steps.concat(steps);
    return;
  }
  plan.left = plan.left.filter((left) => !isInside(left));
  plan.left.push({ path: gitFolder, why: `git's state goes back only as a whole (${why})`, forcible: true });
}

function strandsHead(gitFolder: string, steps: Step[]): boolean {
  const head = String(headOf(`${gitFolder}/HEAD`, 4096));
  const touches = (name: string): boolean => steps.some((step) => step.path === `${gitFolder}/${name}`);
  // The first commit makes its branch without touching HEAD, but it is in HEAD's log.
  if (touches("HEAD") || touches("logs/HEAD")) return false;
  return steps.some((step) => !step.to && `ref: ${path.relative(gitFolder, step.path)}\n` === head);
}

function holdsOthers({ path: folder, from }: Step, removed: Set<string>): boolean {
  const names = from?.kind === "folder" ? attempt(() => inFolder(folder, namesOf)) : undefined;
  return names?.some((name) => !removed.has(path.join(folder, name))) ?? false;
}

/** A folder goes only if all in it goes, and nothing comes back below what stays a file or a link. */
function leaveBlockedFolders(plan: Plan): void {
  const removed = new Set(plan.steps.flatMap(({ path, to, movedTo }) => movedTo ?? (to ? [] : path)));
  const kept: string[] = [];
  plan.steps.sort((a, b) => b.path.length - a.path.length);
  plan.steps = plan.steps.filter((step) => {
    if (step.to?.kind === "folder" || !holdsOthers(step, removed)) return true;
    removed.delete(step.path);
    // What stays in it is named already, or is git's.
    const isExplained = (inner: string): boolean => within(step.path, inner);
    const isNamed = [...plan.left.map(({ path }) => path), ...plan.leftOut, ...kept].some(isExplained);
    if (step.to || (!isNamed && !gitFolderOf(step.path)))
      plan.left.push({ path: step.path, why: "it holds other files now" });
    kept.push(step.path);
    return false;
  });
  const made = new Set(plan.steps.flatMap(({ path, to }) => (to?.kind === "folder" ? path : [])));
  const isBlocked = (folder: string): boolean => {
    if (made.has(folder)) return false;
    const stat = attempt(() => fs.lstatSync(folder));
    return stat ? !stat.isDirectory() : !withinAny(plan.folders, folder) || isBlocked(path.dirname(folder));
  };
  leave(plan, (step) => (step.to && isBlocked(path.dirname(step.path)) ? { why: "its folder is gone" } : undefined));
}
