// Puts new content under a judged path, whole or not at all.
import fs from "node:fs";
import fsp, { type FileHandle } from "node:fs/promises";
import path from "node:path";
import { promisify } from "node:util";
import { makeFolder, syncFolder } from "../home/files.ts";
import { modeWith } from "../home/part.ts";
import { draftName } from "../trust/drafts.ts";
import { type Acting, allowed } from "../trust/effects.ts";
import { codeOf, Failure, messageOf } from "../trust/errors.ts";
import { randomId } from "../trust/keys.ts";
import { withinAny } from "../trust/paths.ts";
import { oneLine } from "../trust/text.ts";
import { chunks, fileBytes } from "./bytes.ts";
import { type Held, hold, moved, type Opened } from "./confine.ts";
import type { Drafts } from "./drafts.ts";

/** Each piece is written before the next is asked for. */
export type Content = Iterable<Uint8Array> | AsyncIterable<Uint8Array>;

/** Why a rename cannot do: a folder that is closed to us, an owner that we cannot give, or a file that is a mount. */
const NEEDS_IN_PLACE = ["EACCES", "EPERM", "EINVAL", "EROFS", "EBUSY"];
/** As the kernel does when a user writes: new content must not inherit another's powers. */
const SET_ID_BITS = 0o6000;

const fsync = promisify(fs.fsync);

/** What a file is to become. */
export interface Replacement {
  /** It may be called a second time. */
  content(): Content;
  /** Absent: as the old file. */
  executable?: boolean;
  /** An open draft beside the file that holds the content already. */
  part?: { name: string; fd: number };
}

export const newMode = (executable: boolean | undefined): number => (executable ? 0o777 : 0o666);

/** `old` is the file as it is now, open for writing. */
export async function replace(
  call: Acting,
  real: string,
  old: Opened | undefined,
  { content, executable, part }: Replacement,
  { backups, drafts }: { backups: string; drafts: Drafts },
): Promise<void> {
  const folder = holdOrMake(call, path.dirname(real));
  const target = path.join(folder.at, path.basename(real));
  const confirm = (): void => {
    if (folder.real() !== path.dirname(real)) throw moved(real);
    allowed(call.peek({ kind: "write", path: real }));
    const now = fs.lstatSync(target, { throwIfNoEntry: false });
    if ((["ino", "size", "mtimeMs"] as const).every((key) => now?.[key] === old?.stat[key])) return;
    const why = `Another program changed ${oneLine(real)} meanwhile, so nothing was written.`;
    throw new Failure("file_changed", `${why} Read it and try again.`);
  };
  const name = part?.name ?? draftName(path.basename(real), randomId());
  const draft = path.join(folder.at, name);
  const rename = async (fd: number): Promise<void> => {
    const made = fs.fstatSync(fd);
    if (old) takeOver(fd, made, old.stat, executable);
    await fsync(fd);
    confirm();
    if (fs.lstatSync(draft).ino !== made.ino) throw moved(real);
    fs.renameSync(draft, target);
  };
  try {
    if (part) await rename(part.fd);
    else {
      const noted = path.join(path.dirname(real), name);
      drafts.note(noted);
      const mode = old ? 0o600 : newMode(executable);
      await byDraft(draft, mode, content(), rename).finally(() => drafts.forget(noted));
    }
    // The file is replaced by now, so a folder that cannot be synced is not a failed write.
    await using(fsp.open(folder.at, "r"), (file) => file.sync()).catch(() => {});
  } catch (error) {
    if (!old || !NEEDS_IN_PLACE.includes(codeOf(error) ?? "")) throw error;
    await inPlace(old, content(), confirm, backups);
    // Only its owner can change a file's mode, and the content is in place either way.
    if (executable !== undefined)
      await promisify(fs.fchmod)(old.fd, modeWith(old.stat.mode, executable) & 0o777).catch(() => {});
  } finally {
    folder.release();
  }
}

export function holdOrMake(call: Acting, real: string): Held {
  try {
    return hold(real);
  } catch (error) {
    if (codeOf(error) !== "ENOENT" || !withinAny(call.standing().scope.write, real)) throw error;
  }
  const parent = holdOrMake(call, path.dirname(real));
  try {
    // Recursive only so that a folder which another call has just made is no fault.
    fs.mkdirSync(path.join(parent.at, path.basename(real)), { recursive: true });
    syncFolder(parent.at);
  } finally {
    parent.release();
  }
  return hold(real);
}

async function using<T>(opening: Promise<FileHandle>, use: (file: FileHandle) => Promise<T>): Promise<T> {
  const file = await opening;
  try {
    return await use(file);
  } finally {
    await file.close();
  }
}

function takeOver(fd: number, made: fs.Stats, old: fs.Stats, executable: boolean | undefined): void {
  if (made.uid !== old.uid || made.gid !== old.gid) fs.fchownSync(fd, old.uid, old.gid);
  const mode = modeWith(old.mode, executable) & 0o7777 & ~SET_ID_BITS;
  if ((made.mode & 0o7777) !== mode) fs.fchmodSync(fd, mode);
}

function byDraft(draft: string, mode: number, content: Content, rename: (fd: number) => Promise<void>): Promise<void> {
  return using(fsp.open(draft, "wx", mode), async (file) => {
    try {
      await fsp.writeFile(file, content);
      await rename(file.fd);
    } catch (error) {
      await fsp.rm(draft, { force: true });
      throw error;
    }
  });
}

/** The copies lie in the home, where no caller can read them under another label. */
async function inPlace(old: Opened, content: Content, confirm: () => void, backups: string): Promise<void> {
  const { what } = old.judgement;
  const stem = path.join(backups, `${path.basename(what).slice(0, 48)}.${randomId()}`);
  const [backup, draft] = [`${stem}.old`, `${stem}.new`];
  const save = (name: string, data: Content): Promise<void> =>
    using(fsp.open(name, "wx", 0o600), (file) => fsp.writeFile(file, data).then(() => file.sync()));
  let damaged = false;
  makeFolder(backups);
  try {
    await save(draft, content);
    await save(backup, chunks(fileBytes(old.fd, old.stat.size, () => {})));
    syncFolder(backups);
    confirm();
    await overwrite(old.fd, draft).catch(async (error) => {
      damaged = true;
      await overwrite(old.fd, backup);
      damaged = false;
      throw error;
    });
  } catch (error) {
    if (!damaged) throw error;
    const why = `Writing ${oneLine(what)} failed halfway, and so did restoring it (${messageOf(error)}).`;
    throw new Failure("file_damaged", `${why} The operator has the old content in ${oneLine(backup)}.`);
  } finally {
    await fsp.rm(draft, { force: true });
    if (!damaged) await fsp.rm(backup, { force: true });
  }
}

/** Truncates last, so the old blocks stay ours and a full disk cannot stop them being restored. */
async function overwrite(fd: number, source: string): Promise<void> {
  let position = 0;
  for await (const chunk of fs.createReadStream(source) as AsyncIterable<Buffer>) {
    for (let done = 0; done < chunk.length; )
      done += fs.writeSync(fd, chunk, done, chunk.length - done, position + done);
    position += chunk.length;
  }
  fs.ftruncateSync(fd, position);
  await fsync(fd);
}
