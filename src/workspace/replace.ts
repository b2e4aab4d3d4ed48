// Replaces a file whose path the gate has allowed. The content goes to a draft (a temporary file beside it), which is
// renamed over it. Where a rename is impossible or would change who has access, the file is overwritten in place.
import fs from "node:fs";
import fsp from "node:fs/promises";
import path from "node:path";
import { promisify } from "node:util";
import { attempt, codeOf, Failure } from "../lib/errors.ts";
import { copyAccess, newFileMode, preserve } from "../lib/fs/access.ts";
import { draftName } from "../lib/fs/draft-name.ts";
import { makeFolder } from "../lib/fs/files.ts";
import { type Held, holdFolder, moved } from "../lib/fs/hold.ts";
import { writeInPlace } from "../lib/fs/in-place.ts";
import { stampOf } from "../lib/fs/part-file.ts";
import { withinAny } from "../lib/paths.ts";
import { oneLine } from "../lib/text.ts";
import type { Wanted } from "../protocol/copy.ts";
import { allowed, type CallContext } from "../trust/effects.ts";
import { randomId } from "../trust/keys.ts";
import type { OpenFile } from "./confine.ts";
import type { Drafts } from "./drafts.ts";

/** Each chunk is written before the next is requested. */
export type Content = Iterable<Uint8Array> | AsyncIterable<Uint8Array>;

/** Errors that rule out a rename: a folder that we may not write, or a file that is a mount point. */
const NEEDS_IN_PLACE = ["EACCES", "EPERM", "EINVAL", "EROFS", "EBUSY"];

const fsync = promisify(fs.fsync);

/** The new content. A replaced file keeps its permissions, so the modes apply only to new files and folders. */
export interface Replacement extends Pick<Wanted, "executable" | "mode" | "folder_modes" | "mtime"> {
  /** It may be called a second time. */
  content(): Content;
  /** An open draft beside the file that holds the content already. */
  part?: { name: string; fd: number };
}

/** `old` is the file as it is now, open for writing. Returns whether that was written in place. */
export async function replace(
  call: CallContext,
  real: string,
  old: OpenFile | undefined,
  replacement: Replacement,
  { backups, drafts }: { backups: string; drafts: Drafts },
): Promise<boolean> {
  const { content, executable, part } = replacement;
  const folder = holdOrCreateFolder(call, path.dirname(real), replacement.folder_modes);
  const target = path.join(folder.at, path.basename(real));
  const confirm = (): void => {
    if (folder.real() !== path.dirname(real)) throw moved(real);
    allowed(call.peek({ kind: "write", path: real }));
    if (stampOf(fs.lstatSync(target, { throwIfNoEntry: false })) === stampOf(old?.stat)) return;
    const why = `Another program changed ${oneLine(real)} meanwhile, so nothing was written.`;
    throw new Failure("file_changed", `${why} Read it and try again.`);
  };
  const name = part?.name ?? draftName(path.basename(real), randomId());
  const draft = path.join(folder.at, name);
  const rename = async (fd: number): Promise<boolean> => {
    if (old && !copyAccess(old.fd, fd, executable)) return false;
    preserve(fd, replacement);
    await fsync(fd);
    confirm();
    if (fs.lstatSync(draft).ino !== fs.fstatSync(fd).ino) throw moved(real);
    fs.renameSync(draft, target);
    // The file is replaced by now, so a folder that cannot be synced is not a failed write.
    const syncing = fsp.open(folder.at, "r").then((file) => file.sync().finally(() => file.close()));
    await syncing.catch(() => {});
    return true;
  };
  const byRename = async (): Promise<boolean> => {
    if (part) return rename(part.fd);
    const realDraft = path.join(path.dirname(real), name);
    drafts.track(realDraft);
    const mode = old ? 0o600 : newFileMode(replacement);
    return withDraft(draft, mode, content(), rename).finally(() => drafts.untrack(realDraft));
  };
  try {
    const renamed = await byRename().catch((error) => {
      if (old && NEEDS_IN_PLACE.includes(codeOf(error) ?? "")) return false;
      throw error;
    });
    if (renamed || !old) return false;
    // The copies are kept in the home, where no caller can read or change them.
    const stem = path.join(backups, `${path.basename(real).slice(0, 48)}.${randomId()}`);
    const how = { name: real, backup: `${stem}.old`, executable, confirm };
    makeFolder(backups);
    if (part) await writeInPlace(old, part.fd, how);
    else await withDraft(`${stem}.new`, 0o600, content(), (fd) => writeInPlace(old, fd, how));
    attempt(() => preserve(old.fd, replacement));
    return true;
  } finally {
    folder.release();
  }
}

/** Creates missing folders only inside the caller's writable folders. The last of `modes` is for `real` itself. */
export function holdOrCreateFolder(call: CallContext, real: string, modes: number[] = []): Held {
  return holdFolder(real, modes, (folder) => withinAny(call.callerState().scope.write, folder));
}

/** Writes a new file and runs `use` on it. The file is removed afterwards, unless `use` renamed it. */
async function withDraft<T>(file: string, mode: number, content: Content, use: (fd: number) => Promise<T>): Promise<T> {
  const draft = await fsp.open(file, "wx+", mode);
  try {
    await fsp.writeFile(draft, content);
    return await use(draft.fd);
  } finally {
    await fsp.rm(file, { force: true }).finally(() => draft.close());
  }
}
