// Carries out the steps of an undo. Each path is reached through no link, and is replaced by a rename, so a kill leaves
// it either as it was or as it should be.
import fs from "node:fs";
import path from "node:path";
import { setImmediate as turn } from "node:timers/promises";
import { promisify } from "node:util";
import { attempt, codeOf, Failure, messageOf } from "../lib/errors.ts";
import { copyAccess } from "../lib/fs/access.ts";
import { draftName } from "../lib/fs/draft-name.ts";
import { makeFolder, syncFolder } from "../lib/fs/files.ts";
import { type Held, hold, holdFolder, withHeld } from "../lib/fs/hold.ts";
import { writeInPlace } from "../lib/fs/in-place.ts";
import { withinAny } from "../lib/paths.ts";
import { randomId } from "../trust/keys.ts";
import { type Blobs, digest } from "./blobs.ts";
import { inFolder, nameIn, stampOf, statIn } from "./disk.ts";
import { type Entry, type FileEntry, sameContent } from "./entry.ts";
import { isObject } from "./git.ts";
import type { Left, Plan, Step } from "./plan.ts";

const SET_ID_BITS = 0o6000;

export interface RestoreDeps {
  blobs: Blobs;
  /** Records temporary files, so that they are removed after a kill. */
  drafts: { track(draft: string): void; untrack(draft: string): void };
  /** The folder for a file's old content, while the file is overwritten in place. */
  backups: string;
  /** Hears of a file's content before it is written, so that the guard on protected files lets it stand. */
  onWrite(real: string, content: () => AsyncIterable<Uint8Array>): Promise<void>;
}

const isHead = ({ path }: Step): boolean => path.endsWith("/HEAD");
const needsRemoval = ({ from, to }: Step): boolean =>
  from !== undefined && (!to || (from.kind === "folder") !== (to.kind === "folder"));

/** Returns the steps that failed. `confirm` throws if a path may no longer be written. */
export async function restore(deps: RestoreDeps, plan: Plan, confirm: (step: Step) => void): Promise<Left[]> {
  const failed = new Map<Step, Left>();
  const touched = new Set<string>();
  const each = async (steps: Step[], work: (step: Step, at: string, name: string) => unknown): Promise<void> => {
    for (const step of steps.filter((one) => !failed.has(one))) {
      let folder: Held | undefined;
      try {
        confirm(step);
        folder = holdFolder(path.dirname(step.path), [], (missing) => withinAny(plan.folders, missing));
        await whileWritable(folder, () => work(step, (folder as Held).at, path.basename(step.path)));
        touched.add(path.dirname(step.path));
      } catch (error) {
        failed.set(step, { path: step.path, why: reasonFor(error) });
      } finally {
        folder?.release();
      }
      await turn();
    }
  };
  const { steps } = plan;
  const folders = steps.filter(({ to, movedTo }) => to?.kind === "folder" && !movedTo);
  const replaced = steps.filter((step) => step.to && needsRemoval(step));
  const removed = steps.filter(({ to }) => !to).reverse();
  const isInTheWay = (step: Step): boolean =>
    withinAny(
      replaced.map(({ path }) => path),
      step.path,
    );
  const files = steps.filter(({ to, movedTo }) => to && (to.kind !== "folder" || movedTo));
  // git's objects come before what refers to them. Its HEAD comes last and goes first, so it never sees half a repository.
  files.sort((a, b) => Number(isObject(b.path)) - Number(isObject(a.path)) || Number(isHead(a)) - Number(isHead(b)));
  removed.sort((a, b) => Number(isHead(b)) - Number(isHead(a)));

  await each(
    folders.filter(({ from }) => from?.kind === "folder"),
    (step) => setMode(step, 0o700),
  );
  await each([...removed.filter(isInTheWay), ...replaced.toReversed()], remove);
  await each(
    folders.filter(({ from }) => from?.kind !== "folder"),
    (step, at, name) => {
      fs.mkdirSync(nameIn(at, name), ((step.to?.kind === "folder" && step.to.mode) || 0) | 0o700);
      setMode(step, 0o700);
    },
  );
  // Hard links to one file come back together, with the first of them.
  const rewritten = new Set<string>();
  await each(files, async (step, at, name) => {
    const inode = step.from?.kind === "file" && step.to?.kind === "file" && `${step.from.stamp} ${step.to.stamp}`;
    if (inode && rewritten.has(inode) && (statIn(at, name)?.nlink ?? 0) > 1) return;
    await put(deps, step, at, name);
    if (inode && (statIn(at, name)?.nlink ?? 0) > 1) rewritten.add(inode);
  });
  // Removals come last, so that an undo which is cut short leaves too much and not too little.
  await each(
    removed.filter((step) => !isInTheWay(step)),
    remove,
  );
  for (const folder of touched) attempt(() => inFolder(folder, syncFolder));
  await each(folders.toReversed(), (step) => setMode(step));
  return [...failed.values()];
}

function reasonFor(error: unknown): string {
  const code = codeOf(error) ?? "";
  if (["ENOTEMPTY", "EEXIST", "path_moved"].includes(code)) return "it changed while the undo ran";
  if (["EACCES", "EPERM", "EROFS"].includes(code)) return "the user that postern runs as may not write there";
  return code === "ENOSPC" ? "the disk is full" : messageOf(error).replace(/\.$/, "");
}

/** A command may have taken the write permission off a folder after it changed something there. */
async function whileWritable({ at, stat }: Held, work: () => unknown): Promise<void> {
  const isClosed = (stat.mode & 0o300) !== 0o300 && stat.uid === process.getuid?.();
  if (isClosed) fs.chmodSync(at, stat.mode | 0o300);
  try {
    await work();
  } finally {
    if (isClosed) fs.chmodSync(at, stat.mode);
  }
}

/** Throws unless the path still holds what the plan saw. */
function confirmState(from: Entry | undefined, at: string, name: string): void {
  const stat = statIn(at, name);
  const holds =
    from?.kind === "link"
      ? stat?.isSymbolicLink() && fs.readlinkSync(nameIn(at, name), "latin1") === from.target
      : (stat && stampOf(stat)) === from?.stamp;
  if (!holds) throw new Failure("path_moved", "");
}

function remove({ from }: Step, at: string, name: string): void {
  confirmState(from, at, name);
  (from?.kind === "folder" ? fs.rmdirSync : fs.unlinkSync)(nameIn(at, name));
}

/** The set-ID bits come back only with the owner that they had. */
function setAccess(file: string, { mode, uid, gid }: { mode: number; uid: number; gid: number }, more = 0): void {
  const stat = fs.statSync(file);
  const isOwned = (stat.uid === uid && stat.gid === gid) || attempt(() => [fs.chownSync(file, uid, gid)]);
  fs.chmodSync(file, (isOwned ? mode : mode & ~SET_ID_BITS) | more);
}

function setMode({ path, to }: Step, more = 0): void {
  if (to && to.kind !== "link") withHeld(path, ({ at }) => setAccess(at, to, more));
}

async function put(deps: RestoreDeps, step: Step, at: string, name: string): Promise<void> {
  const { to, movedTo } = step;
  const from = needsRemoval(step) ? undefined : step.from;
  confirmState(from, at, name);
  if (from?.kind === "file" && to?.kind === "file" && sameContent(from, to)) return setMode(step);
  if (movedTo) {
    return withHeld(path.dirname(movedTo), (source) => {
      confirmState(to, source.at, path.basename(movedTo));
      fs.renameSync(nameIn(source.at, path.basename(movedTo)), nameIn(at, name));
    });
  }
  const draft = draftName(String(Buffer.from(name)), randomId());
  const realDraft = path.join(path.dirname(step.path), draft);
  const rename = (): void => {
    confirmState(from, at, name);
    fs.renameSync(nameIn(at, draft), nameIn(at, name));
  };
  deps.drafts.track(realDraft);
  try {
    if (to?.kind === "file") return await putFile(deps, step.path, to, from?.kind === "file", `${at}/${draft}`, rename);
    if (to?.kind === "link") fs.symlinkSync(Buffer.from(to.target, "latin1"), nameIn(at, draft));
    rename();
  } finally {
    fs.rmSync(nameIn(at, draft), { force: true });
    deps.drafts.untrack(realDraft);
  }
}

async function putFile(
  deps: RestoreDeps,
  file: string,
  to: FileEntry,
  exists: boolean,
  draft: string,
  rename: () => void,
): Promise<void> {
  const open: number[] = [];
  const opened = (name: string, flags: string): number =>
    open[open.push(fs.openSync(name, flags, 0o600)) - 1] as number;
  const old = exists ? attempt(() => hold(file)) : undefined;
  try {
    const [source, fd] = [opened(deps.blobs.pathOf(to.hash as string), "r"), opened(draft, "wx+")];
    if ((await digest(source, to.size, fd)) !== to.hash)
      throw new Failure("file_damaged", "its kept content is damaged");
    await deps.onWrite(file, () => fs.createReadStream(deps.blobs.pathOf(to.hash as string)));
    // A rename would cut other hard links off, or drop an owner or an ACL that only the old file can have.
    const keepsAccess = !old?.stat.isFile() || attempt(() => copyAccess(opened(old.at, "r"), fd)) !== false;
    const needsInPlace = old && (old.stat.nlink > 1 ? to.stamp.startsWith(`${old.stat.ino},`) : !keepsAccess);
    const inPlace = needsInPlace ? attempt(() => opened(old.at, "r+")) : undefined;
    if (old && inPlace !== undefined) {
      makeFolder(deps.backups);
      const backup = path.join(deps.backups, `${randomId()}.old`);
      await writeInPlace({ fd: inPlace, stat: old.stat }, fd, {
        name: file,
        backup,
        executable: undefined,
        confirm() {},
      });
      return void attempt(() => setAccess(old.at, to));
    }
    setAccess(process.platform === "linux" ? `/proc/self/fd/${fd}` : draft, to);
    await promisify(fs.fsync)(fd);
    rename();
  } finally {
    for (const fd of open) fs.closeSync(fd);
    old?.release();
  }
}
