// Puts new content under a judged path, whole or not at all.
import fs from "node:fs";
import fsp, { type FileHandle } from "node:fs/promises";
import path from "node:path";
import { promisify } from "node:util";
import { codeOf, Failure } from "../lib/errors.ts";
import { copyAccess, newFileMode } from "../lib/fs/access.ts";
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
import type { Opened } from "./confine.ts";
import type { Drafts } from "./drafts.ts";

/** Each piece is written before the next is asked for. */
export type Content = Iterable<Uint8Array> | AsyncIterable<Uint8Array>;

/** Why a rename cannot do: a folder that is closed to us, or a file that is a mount. */
const NEEDS_IN_PLACE = ["EACCES", "EPERM", "EINVAL", "EROFS", "EBUSY"];

const fsync = promisify(fs.fsync);

/** What a file is to become. A file that is replaced keeps its access, so the modes are for what is new. */
export interface Replacement extends Pick<Wanted, "executable" | "mode" | "folder_modes"> {
  /** It may be called a second time. */
  content(): Content;
  /** An open draft beside the file that holds the content already. */
  part?: { name: string; fd: number };
}

/** `old` is the file as it is now, open for writing. Returns whether that was written in place. */
export async function replace(
  call: CallContext,
  real: string,
  old: Opened | undefined,
  replacement: Replacement,
  { backups, drafts }: { backups: string; drafts: Drafts },
): Promise<boolean> {
  const { content, executable, part } = replacement;
  const folder = holdOrMake(call, path.dirname(real), replacement.folder_modes);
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
    await fsync(fd);
    confirm();
    if (fs.lstatSync(draft).ino !== fs.fstatSync(fd).ino) throw moved(real);
    fs.renameSync(draft, target);
    // The file is replaced by now, so a folder that cannot be synced is not a failed write.
    await using(fsp.open(folder.at, "r"), (file) => file.sync()).catch(() => {});
    return true;
  };
  const byRename = async (): Promise<boolean> => {
    if (part) return rename(part.fd);
    const noted = path.join(path.dirname(real), name);
    drafts.note(noted);
    const mode = old ? 0o600 : newFileMode(replacement);
    return withDraft(draft, mode, content(), rename).finally(() => drafts.forget(noted));
  };
  try {
    const renamed = await byRename().catch((error) => {
      if (old && NEEDS_IN_PLACE.includes(codeOf(error) ?? "")) return false;
      throw error;
    });
    if (renamed || !old) return false;
    // The copies lie in the home, where no caller can read or change them.
    const stem = path.join(backups, `${path.basename(real).slice(0, 48)}.${randomId()}`);
    const how = { name: real, backup: `${stem}.old`, executable, confirm };
    makeFolder(backups);
    if (part) await writeInPlace(old, part.fd, how);
    else await withDraft(`${stem}.new`, 0o600, content(), (fd) => writeInPlace(old, fd, how));
    return true;
  } finally {
    folder.release();
  }
}

/** `modes` are for the folders that have to be made. The last is that of `real`. */
export function holdOrMake(call: CallContext, real: string, modes: number[] = []): Held {
  return holdFolder(real, modes, (folder) => withinAny(call.callerState().scope.write, folder));
}

async function using<T>(opening: Promise<FileHandle>, use: (file: FileHandle) => Promise<T>): Promise<T> {
  const file = await opening;
  try {
    return await use(file);
  } finally {
    await file.close();
  }
}

/** Fills a new file and lends it to `use`. Unless that renames it, it is gone afterwards. */
function withDraft<T>(draft: string, mode: number, content: Content, use: (fd: number) => Promise<T>): Promise<T> {
  return using(fsp.open(draft, "wx+", mode), async (file) => {
    try {
      await fsp.writeFile(file, content);
      return await use(file.fd);
    } finally {
      await fsp.rm(draft, { force: true });
    }
  });
}
