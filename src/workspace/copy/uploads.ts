// Receives a file from a caller, whole or in chunks. The gate checks each chunk as a write to the target file.

import { isUtf8 } from "node:buffer";
import crypto from "node:crypto";
import { EventEmitter, once } from "node:events";
import fs from "node:fs";
import path from "node:path";
import { codeOf, Failure } from "../../lib/errors.ts";
import { newFileMode } from "../../lib/fs/access.ts";
import { draftName } from "../../lib/fs/draft-name.ts";
import { type Part, stampOf } from "../../lib/fs/part-file.ts";
import { oneLine } from "../../lib/text.ts";
import { type Progress, SMALL_FILE_BYTES, type Wanted } from "../../protocol/copy.ts";
import { type CallContext, MAX_PREVIEW_BYTES } from "../../trust/effects.ts";
import { sha256 } from "../../trust/keys.ts";
import { unifiedDiff } from "../change.ts";
import { allowedPath, asFailure, versionStamp } from "../confine.ts";
import type { Upload } from "../drafts.ts";
import { plural } from "../reply.ts";
import { chunks, fileBytes } from "../text/bytes.ts";
import type { Workspace } from "../workspace.ts";
import { PartFiles } from "./part-files.ts";

const MAX_COMPLETED = 4096;
/** A chunk that arrives out of order waits for those before it, within these bounds. */
const MAX_OUT_OF_ORDER = 4;
const OUT_OF_ORDER_MS = 30_000;

const CLOSED: Progress = { state: "closed", offset: 0 };

interface Chunk {
  offset: number;
  bytes: Uint8Array;
}

export const mismatch = (real: string): Failure =>
  new Failure(
    "digest_wrong",
    `${oneLine(real)} was not changed: what arrived does not have the size and SHA-256 that were given. ` +
      "The source may have changed during the copy. Copy it again.",
  );

export const matchesDigest = ({ size, sha256 }: Wanted, bytes: Uint8Array): boolean =>
  bytes.length === size && crypto.hash("sha256", bytes) === sha256;

export class Uploads {
  readonly #parts: PartFiles;
  readonly #advanced = new EventEmitter();
  /** Version stamps of uploaded files, so that a repeated copy needs no new transfer or approval. */
  readonly #completed = new Map<string, string>();

  constructor(private readonly workspace: Workspace) {
    this.#parts = new PartFiles(workspace.drafts);
  }

  async whole(call: CallContext, wanted: Wanted, bytes: Uint8Array): Promise<Progress> {
    const { key, target } = await identify(call, wanted);
    if (!matchesDigest(wanted, bytes)) throw mismatch(target);
    await this.workspace.replace(call, wanted.path, async () => ({ ...wanted, content: () => [bytes] }));
    return this.#done(key, target, wanted);
  }

  /** Starts or resumes the upload of exactly this file. `answered` are the objections that an approval has answered. */
  async open(call: CallContext, wanted: Wanted, answered: string[]): Promise<Progress> {
    const { key, target, draft } = await identify(call, wanted);
    const upload = { key, target, answered, root: call.caller.root, old: await versionStamp(call, wanted.path) };
    return this.#parts.mutex.run(draft, async () => ({
      state: "open",
      offset: await this.#parts.make(call, draft, upload, wanted).catch((error) => {
        throw asFailure(error, target);
      }),
    }));
  }

  /** Appends a chunk, or without one reports progress. Returns `closed` if no approval has answered one of `asks`. */
  async add(call: CallContext, wanted: Wanted, asks: string[], chunk?: Chunk): Promise<Progress> {
    const { key, target, draft } = await identify(call, wanted);
    const step = async (): Promise<Progress> => {
      const upload = this.workspace.drafts.uploads.get(draft);
      if (upload?.key !== key) {
        const stamp = this.#completed.get(key);
        const made = stamp && stamp === stampOf(fs.lstatSync(target, { throwIfNoEntry: false }));
        return made ? { state: "done", offset: wanted.size } : CLOSED;
      }
      const part = asks.every((ask) => upload.answered.includes(ask)) && (await this.#parts.find(draft));
      if (!part) return CLOSED;
      if (chunk?.offset !== part.size) return { state: "open", offset: part.size };
      try {
        if (part.size + chunk.bytes.length > wanted.size) throw mismatch(target);
        await part.append(chunk.bytes);
        if (part.size < wanted.size) return { state: "open", offset: part.size };
        return await this.#finish(call, draft, upload, part, wanted);
      } catch (error) {
        if (codeOf(error) === "file_changed") return CLOSED;
        await this.#parts.drop(draft);
        throw asFailure(error, target);
      } finally {
        this.#advanced.emit(draft);
      }
    };
    for (let timeout: AbortSignal | undefined; ; ) {
      const progress = await this.#parts.mutex.run(draft, step);
      const early = chunk && progress.state === "open" && progress.offset < chunk.offset;
      if (!early || timeout?.aborted || this.#advanced.listenerCount(draft) >= MAX_OUT_OF_ORDER) return progress;
      timeout ??= AbortSignal.timeout(OUT_OF_ORDER_MS);
      await once(this.#advanced, draft, { signal: AbortSignal.any([call.signal, timeout]) }).catch(() =>
        call.signal.throwIfAborted(),
      );
    }
  }

  async cancel(call: CallContext, wanted: Wanted): Promise<Progress> {
    const { draft } = await identify(call, wanted);
    await this.#parts.mutex.run(draft, () => this.#parts.drop(draft));
    this.#advanced.emit(draft);
    return CLOSED;
  }

  async #finish(call: CallContext, draft: string, upload: Upload, part: Part, wanted: Wanted): Promise<Progress> {
    const { key, target } = upload;
    if ((await part.seal()) !== wanted.sha256) throw mismatch(target);
    await this.workspace.replace(call, target, async (_, _real, old) => {
      // The approval covered replacing the file as it was when the upload began.
      if (stampOf(old?.stat) !== upload.old) throw new Failure("file_changed", "");
      if (part.disturbed) throw mismatch(target);
      const content = () => chunks(fileBytes(part.fd, part.size, () => {}));
      return { ...wanted, content, part: { name: path.basename(draft), fd: part.fd } };
    });
    await this.#parts.drop(draft);
    return this.#done(key, target, wanted);
  }

  #done(key: string, target: string, { size }: Wanted): Progress {
    this.#completed.delete(key);
    this.#completed.set(key, stampOf(fs.lstatSync(target)));
    if (this.#completed.size > MAX_COMPLETED) this.#completed.delete(this.#completed.keys().next().value ?? "");
    return { state: "done", offset: size };
  }
}

/** An upload is identified by the caller (with its sub-grants), the real path, and the size, content and mode. */
async function identify(call: CallContext, wanted: Wanted): Promise<{ key: string; target: string; draft: string }> {
  const target = await allowedPath(call, "write", wanted.path);
  const made = [
    wanted.size,
    wanted.sha256,
    wanted.executable,
    ...(wanted.mode === undefined ? [] : [wanted.mode]),
    ...(wanted.mtime === undefined ? [] : [wanted.mtime]),
  ];
  const key = sha256(JSON.stringify([call.caller.id, target, ...made]));
  return { key, target, draft: path.join(path.dirname(target), draftName(path.basename(target), key.slice(0, 12))) };
}

/** What an approver sees of an upload. A text file that came with the call is shown as a diff. */
export async function previewUpload(
  workspace: Workspace,
  call: CallContext,
  wanted: Wanted,
  bytes: Buffer | undefined,
): Promise<{ text: string; state: string }> {
  const real = await allowedPath(call, "read", wanted.path);
  if (bytes && !matchesDigest(wanted, bytes)) throw mismatch(real);
  const state = await versionStamp(call, wanted.path, "read");
  const old = state === "absent" ? undefined : await workspace.readText(call, real, SMALL_FILE_BYTES);
  const lines = [
    `${old ? "Replace" : "Create"} ${oneLine(real)}${old ? ` (now ${plural(old.size, "byte")})` : ""} with a copied file:`,
    `${plural(wanted.size, "byte")}${wanted.executable ? ", executable" : ""}, SHA-256 ${wanted.sha256}`,
  ];
  if (!old && wanted.mode !== undefined) lines.push(`Its mode is at most ${newFileMode(wanted).toString(8)}.`);
  if (bytes && isUtf8(bytes) && !bytes.includes(0)) {
    const before = old && old.size <= SMALL_FILE_BYTES ? old.text : "";
    lines.push(await unifiedDiff(oneLine(real), before, bytes.toString(), 1, MAX_PREVIEW_BYTES));
  } else {
    const why = bytes ? "is not text" : "is sent only once this is approved";
    lines.push(`Its content ${why}. Only a file with that SHA-256 is taken, so compare it at the source.`);
  }
  return { text: lines.join("\n"), state };
}
