// Copies one file to a peer.
import crypto from "node:crypto";
import fs from "node:fs";
import { reuse } from "../../lib/buffer-pool.ts";
import { attempt, codeOf, Failure } from "../../lib/errors.ts";
import { modeToCopy } from "../../lib/fs/access.ts";
import { openHeld, withHeld } from "../../lib/fs/hold.ts";
import { hashOf, readAt, readSmall, stampOf } from "../../lib/fs/part-file.ts";
import { mapInSlices } from "../../lib/parallel.ts";
import { oneLine } from "../../lib/text.ts";
import {
  BULK_FILE_BYTES,
  type Listed,
  type Progress,
  progressSchema,
  SMALL_FILE_BYTES,
  type Wanted,
} from "../../protocol/copy.ts";
import { type CopySession, sourceChanged } from "./session.ts";
import type { Tree, TreeFile } from "./upload-folder.ts";

/** The device may ask for a new file_put, or for an earlier chunk. After this many times the upload fails. */
const MAX_RESTARTS = 5;

/**
 * Hashes a file. `whole` is the content of a small one, and `check` throws if it has changed since. A large
 * one that was `listed` is not hashed again: if it has changed, the device refuses it.
 */
async function describe(
  session: CopySession,
  fd: number,
  source: string,
  preserve: boolean,
  target = "its copy",
  listed?: Listed,
) {
  const stat = fs.fstatSync(fd);
  const whole = stat.size <= SMALL_FILE_BYTES ? await readSmall(fd, stat, SMALL_FILE_BYTES, source) : undefined;
  const size = whole?.length ?? stat.size;
  const check = (): void => {
    if (stampOf(fs.fstatSync(fd)) !== stampOf(stat)) throw sourceChanged(oneLine(source), oneLine(target));
    session.options.signal.throwIfAborted();
  };
  const hashing = (done: number): void => {
    check();
    session.progress(source, done, size, "hashing");
  };
  const known = whole ? crypto.hash("sha256", whole) : listed?.size === size && listed.sha256;
  const sha256 = known || (await hashOf(fd, size, hashing)).digest("hex");
  check();
  const mode = modeToCopy(fd, stat);
  const executable = mode === undefined ? undefined : (mode & 0o100) !== 0;
  const mtime = preserve ? Math.round(stat.mtimeMs) : undefined;
  return { file: { size, sha256, executable, mode, mtime }, whole, check };
}

export type LocalFile = TreeFile & { real: string };

export const localTree = (session: CopySession, preserve: boolean): Tree<LocalFile> => ({
  files: [],
  folders: new Map(),
  empty: [],
  async describe({ real }) {
    const fd = openHeld(real, "r");
    return (await describe(session, fd, real, preserve).finally(() => fs.closeSync(fd))).file;
  },
  read: (files) => mapInSlices(files, (file) => attempt(() => contentOf(file))),
  sendAlone: ({ real }, listed, target, modes) => uploadFile(session, real, target, modes, preserve, listed),
});

function contentOf({ real }: LocalFile): Buffer | undefined {
  return withHeld(real, ({ at, stat }) =>
    stat.isFile() && stat.size <= BULK_FILE_BYTES ? fs.readFileSync(at) : undefined,
  );
}

/**
 * `source` is a real path. `folder_modes` is present for a file in a folder that is being copied: then a small file too
 * is left alone if the device has it from an earlier run. Returns its size.
 */
export async function uploadFile(
  session: CopySession,
  source: string,
  path: string,
  folder_modes: number[] | undefined,
  preserve: boolean,
  listed?: Listed,
): Promise<number> {
  const fd = openHeld(source, "r");
  try {
    const { file, whole, check } = await describe(session, fd, source, preserve, path, listed);
    const read = (offset: number, length: number) => readAt(fd, offset, length).finally(check);
    await sendFile(session, { path, ...file, folder_modes }, { name: source, whole, read });
    return file.size;
  } finally {
    fs.closeSync(fd);
  }
}

/** Where an upload's bytes come from: `whole` if they are few, and else `read`. */
interface Content {
  name: string;
  whole?: Uint8Array;
  read(offset: number, length: number, signal: AbortSignal): Promise<Uint8Array>;
}

export async function sendFile(session: CopySession, wanted: Wanted, { name, whole, read }: Content): Promise<void> {
  const [{ progress }, { path, size, folder_modes }] = [session, wanted];
  const part = (more: object, how = {}): Promise<Progress> =>
    session.call("file_put_part", { ...wanted, ...more }, progressSchema, how);

  const sendFrom = async (from: number): Promise<Progress> => {
    const move = async (offset: number, length: number, signal: AbortSignal): Promise<Progress> => {
      const bytes = await read(offset, length, signal);
      const answer = await part({ offset }, { bytes, signal });
      reuse(bytes);
      return answer;
    };
    let last: Progress = { state: "open", offset: from };
    progress(name, from, size, "copying");
    for await (const { answer, end } of session.chunks(from, size, move)) {
      last = answer;
      if (answer.state !== "open" || answer.offset < end) break;
      progress(name, answer.offset, size, "copying");
    }
    return last;
  };

  const data = whole && Buffer.from(whole).toString("base64");
  const tryOnce = async (again: boolean): Promise<void> => {
    let now: Progress = whole && !again && !folder_modes ? { state: "closed", offset: 0 } : await part({});
    for (let starts = 0; now.state !== "done"; starts++) {
      if (starts === MAX_RESTARTS) {
        throw new Failure("target_busy", `Something else keeps changing ${oneLine(path)}. Copy again when it stops.`);
      }
      if (now.state === "closed") now = await session.call("file_put", { ...wanted, data }, progressSchema);
      if (now.state === "open") now = await sendFrom(now.offset);
    }
  };
  await session.retry(tryOnce).catch(async (error) => {
    if (codeOf(error) === "source_changed") await part({ cancel: true }).catch(() => {});
    throw error;
  });
  progress(name, size, size, "copying");
}
