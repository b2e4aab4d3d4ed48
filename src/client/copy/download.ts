// Copies one file from a peer.
import fs from "node:fs";
import path from "node:path";
import { reuse } from "../../lib/buffer-pool.ts";
import { codeOf, Failure } from "../../lib/errors.ts";
import { copyAccess, newFileMode, preserve } from "../../lib/fs/access.ts";
import { backupName, draftName, fileBehind, isBackup, isDraft } from "../../lib/fs/draft-name.ts";
import { syncFolder } from "../../lib/fs/files.ts";
import { type Held, holdFolder, moved, openHeld } from "../../lib/fs/hold.ts";
import { type OldFile, writeInPlace } from "../../lib/fs/in-place.ts";
import { hashOf, isAbandoned, Part, refuseIfNoRoom, stampOf } from "../../lib/fs/part-file.ts";
import { oneLine } from "../../lib/text.ts";
import { type Found, type Piece, pieceSchema, type RemoteFile } from "../../protocol/copy.ts";
import { sha256 } from "../../trust/keys.ts";
import { type CallOptions, type CopySession, isLost, sourceChanged } from "./session.ts";

/** After these the same command can go on, so the part-file stays. */
const TRANSIENT = ["rate_limited", "too_many_messages", "download_closed"];

type Source = RemoteFile & { bytes: Uint8Array };

/** Throws unless the download may be saved. `replaces` is the version of the file that it would replace. */
export type MaySave = (source: Found, target: string, replaces?: string) => Promise<void>;

/**
 * `target` is a real path, and `folderModes` are for the folders that have to be made above it. `file.bytes` is all of
 * a small file. With `maySave`, or in a folder, a file that has this content already is left alone.
 */
export async function downloadFile(
  session: CopySession,
  file: Source,
  target: string,
  folderModes: (number | undefined)[],
  maySave?: MaySave,
): Promise<void> {
  const old = await withOld(target, async (old) => old?.stat);
  const isWorthAsking = maySave || (folderModes.length > 0 && !file.sha256);
  if (isWorthAsking && old?.size === file.size && (await isCopyOf(session, file, target)))
    return keepTime(target, file);
  await maySave?.(file, target, old && sha256(stampOf(old)));
  const folder = holdFolder(path.dirname(target), folderModes);
  await save(session, file, target, folder, old).finally(folder.release);
  keepTime(target, file);
  session.progress(file.path, file.size, file.size, "copying");
}

export function wrongDigest(source: string, target: string): Failure {
  const why = `what arrived does not have the SHA-256 of ${oneLine(source)}`;
  return new Failure("digest_wrong", `${oneLine(target)} was not changed: ${why}. Copy it again.`);
}

/** A source has an `mtime` only under `cp -p`. */
export function keepTime(target: string, file: RemoteFile): void {
  if (file.mtime === undefined) return;
  const fd = openHeld(target, "r");
  try {
    preserve(fd, file);
  } finally {
    fs.closeSync(fd);
  }
}

/** Calls `use` with the file that a download would replace, if there is one. While it is open, nobody can run it. */
async function withOld<T>(target: string, use: (old: OldFile | undefined) => Promise<T>, busy = false): Promise<T> {
  let fd: number;
  try {
    fd = openHeld(target, busy ? "r" : "r+");
  } catch (error) {
    if (codeOf(error) === "ENOENT") return use(undefined);
    if (codeOf(error) === "ETXTBSY") return withOld(target, use, true);
    throw error;
  }
  return use({ fd, stat: fs.fstatSync(fd), busy }).finally(() => fs.closeSync(fd));
}

async function isCopyOf(session: CopySession, file: Source, target: string): Promise<boolean> {
  const ask = () => pieceOf(session, file, target, undefined, { noTimeout: true });
  const theirs = file.sha256 ?? (await session.retry(ask)).sha256;
  const own = await withOld(target, async (old) => old && hashOf(old.fd, old.stat.size));
  return own !== undefined && own.digest("hex") === theirs;
}

async function save(
  session: CopySession,
  file: Source,
  target: string,
  folder: Held,
  old: fs.Stats | undefined,
): Promise<void> {
  const name = path.basename(target);
  const at = path.join(folder.at, name);
  const draft = path.join(folder.at, draftName(name, sha256(`${name} ${file.version}`).slice(0, 12)));
  if (!file.sha256) sweep(folder.at, name, draft);
  const confirm = (): void => {
    if (folder.real() !== path.dirname(target)) throw moved(target);
    if (stampOf(fs.lstatSync(at, { throwIfNoEntry: false })) === stampOf(old)) return;
    throw new Failure("target_busy", `Another program changed ${oneLine(target)} meanwhile, so it was left as it is.`);
  };
  // A part-file that will replace a file stays private until it is given that file's access.
  const part = await Part.of(openPart(draft, old ? 0o600 : newFileMode(file)));
  try {
    try {
      if (old) part.makePrivate();
      refuseIfNoRoom(folder.at, file.size - part.size, target);
      if (file.sha256) await part.append(file.bytes.subarray(part.size));
      const expected = file.sha256 ?? (await session.retry(() => fill(session, file, part, target)));
      if (part.size !== file.size || (await part.seal()) !== expected) throw wrongDigest(file.path, target);
      const wroteInPlace = await withOld(target, async (now) => {
        if (!now || copyAccess(now.fd, part.fd, file.executable)) return false;
        const backup = path.join(path.dirname(target), backupName(name));
        await writeInPlace(now, part.fd, { name: target, backup, executable: file.executable, confirm });
        return true;
      });
      if (wroteInPlace) return fs.rmSync(draft);
    } finally {
      await part.close();
    }
    confirm();
    fs.renameSync(draft, at);
  } catch (error) {
    const resumable = session.options.signal.aborted || isLost(error) || TRANSIENT.includes(codeOf(error) ?? "");
    if (!resumable) fs.rmSync(draft, { force: true });
    throw error;
  }
  syncFolder(folder.at);
}

/** A part-file from an earlier run is reused only if this user owns it and it has no other hard link. */
function openPart(draft: string, mode: number): number {
  const stat = fs.lstatSync(draft, { throwIfNoEntry: false });
  const { O_RDWR, O_NOFOLLOW } = fs.constants;
  if (stat && isOwn(stat) && stat.nlink === 1) return fs.openSync(draft, O_RDWR | O_NOFOLLOW);
  fs.rmSync(draft, { force: true });
  return fs.openSync(draft, "wx+", mode);
}

const isOwn = (stat: fs.Stats): boolean => stat.isFile() && stat.uid === (process.getuid?.() ?? stat.uid);

/** A range of the file, or without one its SHA-256. */
export async function pieceOf(
  session: CopySession,
  { path, version }: RemoteFile,
  target: string,
  range: object | undefined,
  how: CallOptions,
): Promise<Piece & { bytes: Uint8Array }> {
  const answer = await session.call("file_get_part", { path, version, range }, pieceSchema, how);
  if (answer.state === "changed") throw sourceChanged(oneLine(path), oneLine(target));
  if (answer.state === "open") return answer;
  throw new Failure("download_closed", `Reading ${oneLine(path)} needs an approval now. Run the same command again.`);
}

/** Adds what the part-file lacks. Returns the SHA-256 that the device computes meanwhile. */
async function fill(session: CopySession, file: RemoteFile, part: Part, target: string): Promise<string | undefined> {
  const { path, size } = file;
  const piece = pieceOf.bind(undefined, session, file, target);
  const done = new AbortController();
  const digest = piece(undefined, { signal: AbortSignal.any([done.signal, session.options.signal]), noTimeout: true });
  digest.catch(() => {});
  try {
    session.progress(path, part.size, size, "copying");
    const move = (offset: number, length: number, signal: AbortSignal) => piece({ offset, length }, { signal });
    for await (const { answer, end } of session.chunks(Math.min(part.size, size), size, move)) {
      if (part.size + answer.bytes.length !== end) return undefined;
      await part.append(answer.bytes);
      reuse(answer.bytes);
      if (end < size) session.progress(path, end, size, "copying");
    }
    return (await digest).sha256;
  } finally {
    done.abort();
  }
}

/** Removes what earlier copies left in a folder: part-files of this file's other versions, and abandoned ones. */
function sweep(folder: string, name: string, wanted: string): void {
  for (const other of fs.readdirSync(folder).filter(isDraft)) {
    const draft = path.join(folder, other);
    const stat = fs.lstatSync(draft, { throwIfNoEntry: false });
    if (!stat || !isOwn(stat) || isBackup(other)) continue;
    if (draft !== wanted && (fileBehind(other) === name || isAbandoned(stat))) fs.rmSync(draft, { force: true });
  }
}
