// Copies one file from a peer.
import fs from "node:fs";
import path from "node:path";
import { reuse } from "../home/chunks.ts";
import { syncFolder } from "../home/files.ts";
import { isAbandoned, modeWith, Part, refuseIfNoRoom } from "../home/part.ts";
import { pieceSchema, type RemoteFile } from "../trust/copy.ts";
import { draftName, fileBehind, isDraft } from "../trust/drafts.ts";
import { codeOf, Failure } from "../trust/errors.ts";
import { sha256 } from "../trust/keys.ts";
import { oneLine } from "../trust/text.ts";
import { isLost, type Line, sourceChanged } from "./copy-line.ts";

/** After these the same command can go on, so the part-file stays. */
const PASSING = ["rate_limited", "too_many_messages", "download_closed"];

/** `target` is a real path. `file.bytes` is all of a small file. */
export async function downloadFile(
  line: Line,
  file: RemoteFile & { bytes: Uint8Array },
  target: string,
): Promise<void> {
  const [folder, name] = [path.dirname(target), path.basename(target)];
  const old = fs.statSync(target, { throwIfNoEntry: false });
  if (old && !old.isFile()) throw new Failure("not_a_file", `${oneLine(target)} is there, and is not a regular file.`);
  if (old) fs.accessSync(target, fs.constants.W_OK);
  const draft = path.join(folder, draftName(name, sha256(`${name} ${file.version}`).slice(0, 12)));
  if (!file.sha256) sweep(folder, name, draft);
  const { O_RDWR, O_CREAT, O_NOFOLLOW } = fs.constants;
  const mode = old ? 0o600 : file.executable ? 0o777 : 0o666;
  const part = await Part.of(fs.openSync(draft, O_RDWR | O_CREAT | O_NOFOLLOW, mode));
  try {
    try {
      refuseIfNoRoom(folder, file.size - part.size, target);
      if (file.sha256) await part.append(file.bytes.subarray(part.size));
      const expected = file.sha256 ?? (await line.persist(() => fill(line, file, part, target)));
      if (part.size !== file.size || (await part.seal()) !== expected) {
        const why = `what arrived does not have the SHA-256 of ${oneLine(file.path)}`;
        throw new Failure("digest_wrong", `${oneLine(target)} was not changed: ${why}. Copy it again.`);
      }
      if (old) fs.fchmodSync(part.fd, modeWith(old.mode, file.executable) & 0o777);
      if (old && process.getuid?.() === 0) fs.fchownSync(part.fd, old.uid, old.gid);
    } finally {
      await part.close();
    }
    fs.renameSync(draft, target);
  } catch (error) {
    const resumable = line.options.signal.aborted || isLost(error) || PASSING.includes(codeOf(error) ?? "");
    if (!resumable) fs.rmSync(draft, { force: true });
    throw error;
  }
  syncFolder(folder);
  line.options.progress(file.path, file.size, file.size, "copying");
}

/** Adds what the part-file lacks. Returns the SHA-256 that the device works out meanwhile. */
async function fill(line: Line, file: RemoteFile, part: Part, target: string): Promise<string | undefined> {
  const { path, version, size } = file;
  const piece = async (range: object | undefined, how: Parameters<Line["call"]>[3]) => {
    const answer = await line.call("file_get_part", { path, version, range }, pieceSchema, how);
    if (answer.state === "changed") throw sourceChanged(oneLine(path), oneLine(target));
    if (answer.state === "open") return answer;
    throw new Failure("download_closed", `Reading ${oneLine(path)} needs an approval now. Run the same command again.`);
  };
  const over = new AbortController();
  const digest = piece(undefined, { signal: AbortSignal.any([over.signal, line.options.signal]), patient: true });
  digest.catch(() => {});
  try {
    line.options.progress(path, part.size, size, "copying");
    const move = (offset: number, length: number, signal: AbortSignal) => piece({ offset, length }, { signal });
    for await (const { answer, end } of line.chunks(Math.min(part.size, size), size, move)) {
      if (part.size + answer.bytes.length !== end) return undefined;
      await part.append(answer.bytes);
      reuse(answer.bytes);
      if (end < size) line.options.progress(path, end, size, "copying");
    }
    return (await digest).sha256;
  } finally {
    over.abort();
  }
}

/** Removes what earlier copies left in a folder: part-files of this file's other versions, and abandoned ones. */
function sweep(folder: string, name: string, wanted: string): void {
  for (const other of fs.readdirSync(folder).filter(isDraft)) {
    const draft = path.join(folder, other);
    const stat = fs.lstatSync(draft, { throwIfNoEntry: false });
    if (!stat?.isFile() || stat.uid !== (process.getuid?.() ?? stat.uid)) continue;
    if (draft !== wanted && (fileBehind(other) === name || isAbandoned(stat))) fs.rmSync(draft, { force: true });
  }
}
