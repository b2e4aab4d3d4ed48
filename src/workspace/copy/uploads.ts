// Takes a file from a caller, whole or in chunks. Each chunk is judged as a write of the file itself.
import crypto from "node:crypto";
import { EventEmitter, once } from "node:events";
import fs from "node:fs";
import path from "node:path";
import { codeOf, Failure } from "../../lib/errors.ts";
import { draftName } from "../../lib/fs/draft-name.ts";
import { type Part, stampOf } from "../../lib/fs/part-file.ts";
import { oneLine } from "../../lib/text.ts";
import type { Progress, Wanted } from "../../protocol/copy.ts";
import type { CallContext } from "../../trust/effects.ts";
import { sha256 } from "../../trust/keys.ts";
import { explained, judged } from "../confine.ts";
import type { Upload } from "../drafts.ts";
import { stampAt } from "../opening.ts";
import { chunks, fileBytes } from "../text/bytes.ts";
import type { Workspace } from "../workspace.ts";
import { Parts } from "./part-files.ts";

const MAX_REMEMBERED = 4096;
/** A chunk that has overtaken another waits for it. */
const MAX_EARLY = 4;
const EARLY_MS = 30_000;

const CLOSED: Progress = { state: "closed", offset: 0 };

export interface Chunk {
  offset: number;
  bytes: Uint8Array;
}

export const mismatch = (real: string): Failure =>
  new Failure(
    "digest_wrong",
    `${oneLine(real)} was not changed: what arrived does not have the size and SHA-256 that were given. ` +
      "The source may have changed during the copy. Copy it again.",
  );

export const isWanted = ({ size, sha256 }: Wanted, bytes: Uint8Array): boolean =>
  bytes.length === size && crypto.hash("sha256", bytes) === sha256;

export class Uploads {
  readonly #parts: Parts;
  readonly #turned = new EventEmitter();
  /** The stamps of files that uploads have made, so that a copy which is run again need not send or ask again. */
  readonly #made = new Map<string, string>();

  constructor(private readonly workspace: Workspace) {
    this.#parts = new Parts(workspace.drafts);
  }

  async whole(call: CallContext, wanted: Wanted, bytes: Uint8Array): Promise<Progress> {
    const { key, target } = await identify(call, wanted);
    if (!isWanted(wanted, bytes)) throw mismatch(target);
    await this.workspace.replace(call, wanted.path, async () => ({ ...wanted, content: () => [bytes] }));
    return this.#done(key, target, wanted);
  }

  /** Lets chunks of exactly this file in. `answered` are the reasons to ask that stand against it now. */
  async open(call: CallContext, wanted: Wanted, answered: string[]): Promise<Progress> {
    const { key, target, draft } = await identify(call, wanted);
    const upload = { key, target, answered, root: call.caller.root, old: await stampAt(call, wanted.path) };
    return this.#parts.turns.run(draft, async () => ({
      state: "open",
      offset: await this.#parts.make(call, draft, upload, wanted).catch((error) => {
        throw explained(error, target);
      }),
    }));
  }

  /** Without a chunk, this only says how far the upload is. It is closed if any of `asks` has not been answered. */
  async add(call: CallContext, wanted: Wanted, asks: string[], chunk?: Chunk): Promise<Progress> {
    const { key, target, draft } = await identify(call, wanted);
    const step = async (): Promise<Progress> => {
      const upload = this.workspace.drafts.uploads.get(draft);
      if (upload?.key !== key) {
        const made =
          this.#made.has(key) && this.#made.get(key) === stampOf(fs.lstatSync(target, { throwIfNoEntry: false }));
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
        throw explained(error, target);
      } finally {
        this.#turned.emit(draft);
      }
    };
    for (let patience: AbortSignal | undefined; ; ) {
      const progress = await this.#parts.turns.run(draft, step);
      const early = chunk && progress.state === "open" && progress.offset < chunk.offset;
      if (!early || patience?.aborted || this.#turned.listenerCount(draft) >= MAX_EARLY) return progress;
      patience ??= AbortSignal.timeout(EARLY_MS);
      await once(this.#turned, draft, { signal: AbortSignal.any([call.signal, patience]) }).catch(() =>
        call.signal.throwIfAborted(),
      );
    }
  }

  async cancel(call: CallContext, wanted: Wanted): Promise<Progress> {
    const { draft } = await identify(call, wanted);
    await this.#parts.turns.run(draft, () => this.#parts.drop(draft));
    this.#turned.emit(draft);
    return CLOSED;
  }

  async #finish(call: CallContext, draft: string, upload: Upload, part: Part, wanted: Wanted): Promise<Progress> {
    const { key, target } = upload;
    if ((await part.seal()) !== wanted.sha256) throw mismatch(target);
    await this.workspace.replace(call, target, async (_, _real, old) => {
      // What was allowed was to replace the file as it was then.
      if (stampOf(old?.stat) !== upload.old) throw new Failure("file_changed", "");
      if (part.disturbed) throw mismatch(target);
      const content = () => chunks(fileBytes(part.fd, part.size, () => {}));
      return { ...wanted, content, part: { name: path.basename(draft), fd: part.fd } };
    });
    await this.#parts.drop(draft);
    return this.#done(key, target, wanted);
  }

  #done(key: string, target: string, { size }: Wanted): Progress {
    this.#made.delete(key);
    this.#made.set(key, stampOf(fs.lstatSync(target)));
    if (this.#made.size > MAX_REMEMBERED) this.#made.delete(this.#made.keys().next().value ?? "");
    return { state: "done", offset: size };
  }
}

/** An upload belongs to one chain of keys, and to one real path, size, content and mode. */
async function identify(call: CallContext, wanted: Wanted): Promise<{ key: string; target: string; draft: string }> {
  const target = await judged(call, "write", wanted.path, ({ what }) => what);
  const made = [wanted.size, wanted.sha256, wanted.executable, ...(wanted.mode === undefined ? [] : [wanted.mode])];
  const key = sha256(JSON.stringify([call.caller.id, target, ...made]));
  return { key, target, draft: path.join(path.dirname(target), draftName(path.basename(target), key.slice(0, 12))) };
}
