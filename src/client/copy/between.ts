// Copies from one peer to another. The bytes pass through this machine's memory, and never its disk.
import path from "node:path";
import { Failure } from "../../lib/errors.ts";
import { oneLine } from "../../lib/text.ts";
import { type RemoteFile, SMALL_FILE_BYTES } from "../../protocol/copy.ts";
import { pieceOf } from "./download.ts";
import { findAll, findOne } from "./find.ts";
import type { CopySession } from "./session.ts";
import { sendFile } from "./upload.ts";
import type { Tree, TreeFile } from "./upload-folder.ts";

const hashOf = async (from: CopySession, file: RemoteFile, target: string): Promise<string> =>
  file.sha256 ?? (await from.retry(() => pieceOf(from, file, target, undefined, { noTimeout: true }))).sha256 ?? "";

/** `file.bytes` may be all of a small file. The receiving peer keeps the copy only if it has the source's SHA-256. */
export async function relayFile(
  from: CopySession,
  file: RemoteFile & { bytes?: Uint8Array },
  to: CopySession,
  target: string,
  folderModes?: number[],
): Promise<void> {
  const { size, mode, executable, mtime, bytes } = file;
  const name = path.posix.basename(file.path);
  to.progress(name, 0, size, "hashing");
  const sha256 = await hashOf(from, file, target);
  const read = async (offset: number, length: number, signal: AbortSignal): Promise<Uint8Array> => {
    const { bytes } = await from.retry(() => pieceOf(from, file, target, { offset, length }, { signal }));
    if (bytes.length === length) return bytes;
    throw new Failure("source_changed", `${oneLine(file.path)} is not as long as ${from.remote.name} said.`);
  };
  const wanted = { path: target, size, sha256, executable, mode, mtime, folder_modes: folderModes };
  await sendFile(to, wanted, { name, whole: bytes?.length === size ? bytes : undefined, read });
}

export type PeerFile = TreeFile & { found: RemoteFile };

export function peerTree(from: CopySession, to: CopySession): Tree<PeerFile> {
  return {
    files: [],
    folders: new Map(),
    empty: [],
    async describe({ found }) {
      const { size, executable, mode, mtime } = found;
      return { size, sha256: await hashOf(from, found, "its copy"), executable, mode, mtime };
    },
    async read(files) {
      const contents: (Uint8Array | undefined)[] = [];
      const queue = files.map(({ found }, index) => ({ source: found.path, index }));
      for await (const answers of findAll(from, queue))
        for (const [{ source, index }, answer] of answers)
          contents[index] = (answer ?? (await findOne(from, source).catch(() => undefined)))?.bytes;
      return contents;
    },
    async sendAlone({ found }, { sha256, size }, target, modes) {
      // A small file comes whole, so that an approver sees its diff.
      const bytes = size <= SMALL_FILE_BYTES ? (await findOne(from, found.path)).bytes : undefined;
      await relayFile(from, { ...found, sha256, bytes }, to, target, modes);
    },
  };
}
