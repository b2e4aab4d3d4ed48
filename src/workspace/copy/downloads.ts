// Sends a caller a file's bytes, or a folder's names. The gate checks each chunk as a read of the file.
import crypto from "node:crypto";
import fs from "node:fs";
import { join } from "node:path";
import { attempt, Failure } from "../../lib/errors.ts";
import { folderModeToCopy, modeToCopy } from "../../lib/fs/access.ts";
import { hashOf, readAt, readSmall, stampOf } from "../../lib/fs/part-file.ts";
import { TimeSlice } from "../../lib/parallel.ts";
import { oneLine } from "../../lib/text.ts";
import {
  BULK_FILE_BYTES,
  type Piece,
  type RemoteFile,
  type RemoteFolder,
  SMALL_FILE_BYTES,
} from "../../protocol/copy.ts";
import { adviceOn } from "../../protocol/operator.ts";
import { type CallContext, explain } from "../../trust/effects.ts";
import { sha256 } from "../../trust/keys.ts";
import { withStat } from "../confine.ts";
import { LeftOut, walk } from "../walk.ts";
import type { Workspace } from "../workspace.ts";

const HISTORY_FOLDERS = [".git", ".hg", ".svn", ".jj", ".bzr"];
const MAX_APPROVED = 256;
const MAX_ANSWER_BYTES = 2 * 1024 * 1024;
/** What describes a file in an answer, apart from its path. */
const ENTRY_BYTES = 300;
/** Of files that are hashed for one answer, whether they are sent or not. */
const MAX_READ_BYTES = 32 * 1024 * 1024;

type WithBytes<T> = T & { bytes?: Uint8Array };

interface PieceRequest {
  path: string;
  version: string;
  /** Without a range, the file's SHA-256 is returned. */
  range?: { offset: number; length: number };
}

interface ManyRequest {
  files: { path: string; has?: string }[];
  omit_data?: boolean;
}

const versionOf = (stat: fs.Stats): string => sha256(stampOf(stat));

export class Downloads {
  /** The objections that an approval has answered, by caller and version of a file. */
  readonly #answered = new Map<string, string[]>();

  constructor(private readonly workspace: Workspace) {}

  /** Starts a download. `answered` are the gate's objections to this read, which an approval has answered. */
  find(call: CallContext, givenPath: string, answered: string[]): Promise<WithBytes<RemoteFile | RemoteFolder>> {
    return withStat<WithBytes<RemoteFile | RemoteFolder>>(call, givenPath, ({ what }, stat) =>
      stat.isDirectory() ? folderAt(call, what) : this.#file(call, what, answered, SMALL_FILE_BYTES),
    );
  }

  /**
   * As `find` for each path, until the answer is full. The bytes of the small files follow one another, without those
   * of a file whose SHA-256 the caller `has`.
   */
  async findMany(call: CallContext, { files, omit_data }: ManyRequest, answered: string[]) {
    const found: (RemoteFile | RemoteFolder | null)[] = [];
    const contents: Uint8Array[] = [];
    const slice = new TimeSlice();
    let [size, read] = [0, 0];
    for (const { path, has } of files) {
      if (size > MAX_ANSWER_BYTES || read > MAX_READ_BYTES) break;
      if (slice.isOver) await slice.pause(call.signal);
      // This only chooses the way. Each of the two asks the gate, and checks what it opens.
      const isFile = attempt(() => fs.statSync(path).isFile());
      const finding = isFile ? this.#file(call, path, answered, BULK_FILE_BYTES) : this.find(call, path, answered);
      const one = await finding.catch((error) => {
        if (!(error instanceof Failure)) throw error;
      });
      const { bytes, ...entry } = one ?? {};
      found.push(one ? (entry as RemoteFile | RemoteFolder) : null);
      const isSent = bytes && one?.kind === "file" && one.sha256 !== has && !omit_data;
      if (isSent) contents.push(bytes);
      read += bytes?.length ?? 0;
      size +=
        (isSent ? bytes.length : 0) +
        (one?.kind === "folder" ? JSON.stringify(entry).length : ENTRY_BYTES + path.length);
    }
    return { found, bytes: Buffer.concat(contents) };
  }

  /** Returns `closed` if the gate now has an objection, in `asks`, that no approval has answered. */
  async piece(call: CallContext, { path, version, range }: PieceRequest, asks: string[]): Promise<WithBytes<Piece>> {
    const answered = this.#answered.get(`${call.caller.id} ${version}`) ?? [];
    if (!asks.every((ask) => answered.includes(ask))) return { state: "closed" };
    return this.workspace.open<WithBytes<Piece>>(call, path, async ({ fd, stat }) => {
      if (versionOf(stat) !== version) return { state: "changed" };
      const got = range
        ? { bytes: await readAt(fd, range.offset, range.length) }
        : { sha256: (await hashOf(fd, stat.size, () => call.signal.throwIfAborted())).digest("hex") };
      return versionOf(fs.fstatSync(fd)) === version ? { state: "open", ...got } : { state: "changed" };
    });
  }

  #file(call: CallContext, given: string, answered: string[], wholeBytes: number): Promise<WithBytes<RemoteFile>> {
    return this.workspace.open(call, given, async ({ fd, stat, verdict: { label, what: path } }) => {
      const [version, mode, executable] = [versionOf(stat), modeToCopy(fd, stat), (stat.mode & 0o100) !== 0];
      const file = {
        kind: "file",
        path,
        size: stat.size,
        executable,
        mode,
        mtime: Math.round(stat.mtimeMs),
        label,
        version,
      } as const;
      if (stat.size > wholeBytes) {
        if (answered.length > 0) this.#answered.set(`${call.caller.id} ${version}`, answered);
        if (this.#answered.size > MAX_APPROVED) this.#answered.delete(this.#answered.keys().next().value ?? "");
        return file;
      }
      const bytes = await readSmall(fd, stat, Math.max(stat.size, SMALL_FILE_BYTES), path);
      if (stampOf(fs.fstatSync(fd)) === stampOf(stat)) {
        return Object.assign(file, { size: bytes.length, sha256: crypto.hash("sha256", bytes), bytes });
      }
      throw new Failure(
        "source_changed",
        `${oneLine(path)} changed during the copy. Copy it again when it is at rest.`,
      );
    });
  }
}

async function folderAt(call: CallContext, path: string): Promise<RemoteFolder> {
  const [names, leftOut] = [[] as string[], new LeftOut()];
  for await (const { name } of walk(call, path, leftOut, 1)) names.push(name);
  return {
    kind: "folder",
    path,
    mode: folderModeToCopy(path),
    names,
    leftOut: [...leftOut.notes().filter((note) => note !== false), ...closedHistories(call, path)],
  };
}

/** Other labelled entries are only counted. These names give nothing away, and the copy is no repository without them. */
function closedHistories(call: CallContext, folder: string): string[] {
  return HISTORY_FOLDERS.flatMap((name) => {
    const path = join(folder, name);
    const denial = fs.existsSync(path) && call.peek({ kind: "read", path }).denial;
    return denial ? `The history in ${name} was left out.\n${adviceOn(explain(denial), call.caller.on)}` : [];
  });
}
