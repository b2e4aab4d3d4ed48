// One state of a guarded file. Commands can change its folders at any moment, so no link is followed.
import fs from "node:fs";
import path from "node:path";
import { attempt } from "../../lib/errors.ts";
import { copyAccess } from "../../lib/fs/access.ts";
import { draftName } from "../../lib/fs/draft-name.ts";
import { headOf, statOf } from "../../lib/fs/files.ts";
import { openHeld, withHeld } from "../../lib/fs/hold.ts";
import { stampOf } from "../../lib/fs/part-file.ts";
import { randomId, sha256 } from "../../trust/keys.ts";

export const MAX_FILE_BYTES = 1024 * 1024;

export interface Version {
  /** Absent for a link, and for a file that is too large or cannot be read. */
  content?: Buffer;
  link?: string;
  mode: number;
}

export interface Seen extends Version {
  /** Changes whenever the file does. */
  stamp: string;
  /** The same for the same content under the same name, in any folder. */
  id: string;
}

/** Whether a hook is executable decides whether git runs it. */
export const idOf = (file: string, { content, link, mode }: Version): string =>
  sha256(JSON.stringify([path.basename(file), (mode & 0o100) !== 0, link, content && sha256(content)]));

/** Undefined unless a regular file or a link is at this real path. */
export function readVersion(file: string): Seen | undefined {
  const read = ({ at }: { at: string }): Seen | undefined => {
    const name = `${at}/${path.basename(file)}`;
    const stat = statOf(name);
    if (!stat?.isFile() && !stat?.isSymbolicLink()) return undefined;
    const version: Version = { mode: stat.mode & 0o777 };
    if (stat.isSymbolicLink()) version.link = fs.readlinkSync(name);
    else if (stat.size <= MAX_FILE_BYTES) version.content = headOf(name, stat.size);
    const id = version.content || version.link ? idOf(file, version) : `${stat.ino} ${stat.size} ${stat.mtimeMs}`;
    return { ...version, stamp: stampOf(stat), id };
  };
  return attempt(() => withHeld(path.dirname(file), read));
}

/** Runs `work` on the file's name in its pinned folder, also if a command has made that folder read-only. */
export function inFolderOf(file: string, work: (name: string, folder: string) => void): void {
  withHeld(path.dirname(file), ({ at, stat }) => {
    const isClosed = (stat.mode & 0o700) !== 0o700 && stat.uid === process.getuid?.();
    if (isClosed) fs.chmodSync(at, stat.mode | 0o700);
    try {
      work(`${at}/${path.basename(file)}`, at);
    } finally {
      if (isClosed) fs.chmodSync(at, stat.mode);
    }
  });
}

/** By rename, so that a process which still has the file open, or a hard link to it, no longer reaches it. */
export function writeVersion(file: string, { content, link, mode }: Version): void {
  inFolderOf(file, (name, folder) => {
    const draft = `${folder}/${draftName(path.basename(file), randomId())}`;
    try {
      if (link !== undefined) fs.symlinkSync(link, draft);
      else writeDraft(draft, file, content ?? "", mode);
      fs.renameSync(draft, name);
    } finally {
      fs.rmSync(draft, { force: true });
    }
  });
}

function writeDraft(draft: string, file: string, content: Buffer | string, mode: number): void {
  const fd = fs.openSync(draft, "wx", 0o600);
  try {
    fs.writeFileSync(fd, content);
    attempt(() => {
      const old = openHeld(file, "r");
      attempt(() => copyAccess(old, fd, undefined));
      fs.closeSync(old);
    });
    fs.fchmodSync(fd, mode);
    fs.fsyncSync(fd);
  } finally {
    fs.closeSync(fd);
  }
}
