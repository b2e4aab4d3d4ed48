// Writes a file in place, for where a rename would change who has access to it, or is not allowed.
import fs from "node:fs";
import fsp from "node:fs/promises";
import path from "node:path";
import { promisify } from "node:util";
import { attempt, Failure, messageOf } from "../errors.ts";
import { oneLine } from "../text.ts";
import { setReplacedMode } from "./access.ts";
import { syncFolder } from "./files.ts";

const CHUNK_BYTES = 256 * 1024;

const [read, write, fsync] = [promisify(fs.read), promisify(fs.write), promisify(fs.fsync)];

/** The file that is to be replaced. A running program can be renamed over, but is `busy`: open for reading only. */
export interface OldFile {
  fd: number;
  stat: fs.Stats;
  busy?: boolean;
}

interface InPlace {
  /** The old file's name, for messages. */
  name: string;
  /** A free name for a private copy of the old content. It stays only if the file could not be restored. */
  backup: string;
  executable: boolean | undefined;
  /** Throws to stop, just before the first byte changes. */
  confirm(): void;
}

/** Gives `old` the content of the open file `source`. A failure puts the old content back. */
export async function writeInPlace(old: OldFile, source: number, how: InPlace): Promise<void> {
  const name = oneLine(how.name);
  if (old.busy) {
    const why = `${name} is a running program, and a new file in its place would not have the same owner and access.`;
    throw new Failure("file_busy", `${why} Nothing was changed. Stop it, then try again.`);
  }
  const backup = await fsp.open(how.backup, "wx+", 0o600);
  let damaged = false;
  try {
    await overwrite(backup.fd, old.fd);
    syncFolder(path.dirname(how.backup));
    how.confirm();
    // Only its owner can change a file's mode. For anyone else the write itself drops the set-ID bits.
    attempt(() => setReplacedMode(old.fd, old.stat, how.executable));
    await overwrite(old.fd, source).catch(async (error) => {
      damaged = true;
      await overwrite(old.fd, backup.fd);
      damaged = false;
      await promisify(fs.fchmod)(old.fd, old.stat.mode & 0o7777).catch(() => {});
      throw error;
    });
  } catch (error) {
    if (!damaged) throw error;
    const why = `Writing ${name} failed halfway, and so did restoring it (${messageOf(error)}).`;
    throw new Failure("file_damaged", `${why} The old content is in ${oneLine(how.backup)}.`);
  } finally {
    await backup.close();
    if (!damaged) await fsp.rm(how.backup, { force: true });
  }
}

/** Truncates last, so the old blocks stay ours and a full disk cannot stop them being restored. */
async function overwrite(fd: number, source: number): Promise<void> {
  const chunk = Buffer.allocUnsafe(CHUNK_BYTES);
  let position = 0;
  for (;;) {
    const { bytesRead } = await read(source, chunk, 0, chunk.length, position);
    if (bytesRead === 0) break;
    position += (await write(fd, chunk, 0, bytesRead, position)).bytesWritten;
  }
  fs.ftruncateSync(fd, position);
  await fsync(fd);
}
