// Copies one file from one peer to another. The bytes pass through this machine's memory, and never its disk.
import path from "node:path";
import { Failure } from "../../lib/errors.ts";
import { oneLine } from "../../lib/text.ts";
import type { RemoteFile } from "../../protocol/copy.ts";
import { pieceOf } from "./download.ts";
import type { CopySession } from "./session.ts";
import { sendFile } from "./upload.ts";

/** `file.bytes` is all of a small file. The receiving peer keeps the copy only if it has the source's SHA-256. */
export async function relayFile(
  from: CopySession,
  file: RemoteFile & { bytes: Uint8Array },
  to: CopySession,
  target: string,
  folderModes?: number[],
): Promise<void> {
  const { size, mode, executable, mtime } = file;
  const name = path.posix.basename(file.path);
  const piece = (range: object | undefined, how: Parameters<typeof pieceOf>[4]) =>
    from.retry(() => pieceOf(from, file, target, range, how));
  to.options.progress(name, 0, size, "hashing");
  const { sha256 = "" } = file.sha256 ? file : await piece(undefined, { noTimeout: true });
  const read = async (offset: number, length: number, signal: AbortSignal): Promise<Uint8Array> => {
    const { bytes } = await piece({ offset, length }, { signal });
    if (bytes.length === length) return bytes;
    throw new Failure("source_changed", `${oneLine(file.path)} is not as long as ${from.remote.name} said.`);
  };
  const wanted = { path: target, size, sha256, executable, mode, mtime, folder_modes: folderModes };
  await sendFile(to, wanted, { name, whole: file.sha256 ? file.bytes : undefined, read });
}
