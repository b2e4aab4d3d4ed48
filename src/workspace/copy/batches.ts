// Receives a folder in bulk. The caller lists its files and learns which differ. One call then names those, so that one
// approval covers them, and their bytes follow many files at a time. The gate judges each file as a write, every time.
import crypto from "node:crypto";
import fs from "node:fs";
import path from "node:path";
import { attempt, codeOf, Failure, messageOf } from "../../lib/errors.ts";
import { realPath, statOf } from "../../lib/fs/files.ts";
import { openHeld, withHeld } from "../../lib/fs/hold.ts";
import { hashOf, stampOf } from "../../lib/fs/part-file.ts";
import { forEachAtOnce } from "../../lib/parallel.ts";
import { type Batch, type Fault, type Listed, MAX_COPY_DEPTH, type Need, type Wanted } from "../../protocol/copy.ts";
import { allowed, type CallContext, Denied } from "../../trust/effects.ts";
import { covers, INTERNAL } from "../../trust/labels/labels.ts";
import { asFailure } from "../confine.ts";
import { LeftOut, walk } from "../walk.ts";
import type { Workspace } from "../workspace.ts";
import { matchesDigest, mismatch } from "./uploads.ts";

/** Writes that run together share the disk's syncs. */
const WRITES_AT_ONCE = 16;
const MAX_OPEN_PER_KEY = 4;

/** A batch that the gate has allowed. */
export interface OpenBatch extends Batch {
  /** The call that opened it. Undo records all its changes under that. */
  id: string;
  owner: string;
  /** The gate's objections to it, which an approval has answered. */
  answered: string[];
  /** The version of each file's target when it was allowed. */
  stamps: string[];
}

export const targetOf = (batch: Pick<Batch, "path">, name: string): string => path.join(batch.path, name);

export const stampsOf = (batch: Batch): string[] =>
  batch.files.map(({ name }) => stampOf(statOf(targetOf(batch, name))));

/** With the modes of the folders above it. */
export function wantedOf(batch: Batch, { name, ...file }: Listed): Wanted {
  return { ...file, path: targetOf(batch, name), folder_modes: modesAbove(batch, name) };
}

function modesAbove({ modes }: Batch, name: string): number[] {
  const parts = name.split("/");
  return parts.map((_, depth) => modes[parts.slice(0, depth).join("/") || "."] ?? 0o777);
}

export class Batches {
  readonly #open = new Map<string, OpenBatch[]>();

  /** `goesAlone` says whether a file is approved by its content, which no batch is. */
  constructor(
    private readonly workspace: Workspace,
    private readonly goesAlone: (real: string) => boolean,
  ) {}

  /**
   * A file that is labelled, protected, denied or behind a link goes `alone`, where it gets its own verdict and its own
   * preview. So no hash of a labelled file is ever compared. `judge` answers as the gate would.
   */
  async compare(judge: CallContext, signal: AbortSignal, folder: string, files: Listed[]): Promise<Need[]> {
    const needs: Need[] = [];
    await forEachAtOnce(files, 1, async (file, index) => {
      signal.throwIfAborted();
      const target = path.join(folder, file.name);
      const stat = statOf(target);
      const { denial, label } = judge.peek({ kind: "write", path: target });
      const isPlain = !denial && covers(INTERNAL, label) && attempt(() => realPath(target)) === target;
      const isSame = isPlain && stat?.isFile() && (await holds(target, stat, file, signal));
      needs[index] = isSame
        ? "same"
        : isPlain && !this.goesAlone(target) && (!stat || stat.isFile())
          ? "bulk"
          : "alone";
    });
    return needs;
  }

  /** What a folder holds beyond the names in `kept`, each folder after its content. What `spares` says so is left. */
  async extras(
    call: CallContext,
    folder: string,
    kept: Set<string>,
    spares: (name: string, isFolder: boolean) => boolean,
  ) {
    const found: string[] = [];
    const enter = async (prefix: string): Promise<void> => {
      for await (const entry of walk(call, path.join(folder, prefix), new LeftOut(), 1)) {
        const name = prefix + entry.name;
        if (spares(name, entry.kind === "folder")) continue;
        if (entry.kind === "folder" && name.split("/").length < MAX_COPY_DEPTH) await enter(`${name}/`);
        // A folder's name ends in a slash, so that a file of the same name replaces it.
        if (!kept.has(entry.kind === "folder" ? `${name}/` : name) && !(entry.kind === "link" && kept.has(`${name}/`)))
          found.push(name);
      }
    };
    if (statOf(folder)?.isDirectory()) await enter("");
    return found;
  }

  /** Removes and makes what needs no bytes, and keeps the batch for the calls that bring those. */
  async open(call: CallContext, batch: Batch, answered: string[]): Promise<{ open: OpenBatch; faults: Fault[] }> {
    const faults: Fault[] = [];
    const paths = [...batch.remove, ...batch.folders].map((name) => targetOf(batch, name));
    await this.workspace.tracker.writeAll(call, call.id, paths, async () => {
      await forEachAtOnce(batch.remove, 1, (name) =>
        this.#noting(faults, batch, name, async () => remove(call, targetOf(batch, name))),
      );
      for (const name of batch.folders)
        await this.#noting(faults, batch, name, () =>
          this.workspace.makeFolder(call, targetOf(batch, name), modesAbove(batch, `${name}/`)),
        );
    });
    const open = { ...batch, id: call.id, owner: call.caller.id, answered, stamps: stampsOf(batch) };
    this.#open.set(call.caller.root, [...(this.#open.get(call.caller.root) ?? []).slice(1 - MAX_OPEN_PER_KEY), open]);
    return { open, faults };
  }

  find({ root, id }: CallContext["caller"], batch: string): OpenBatch | undefined {
    return this.#open.get(root)?.find((each) => each.id === batch && each.owner === id);
  }

  close({ root }: CallContext["caller"], batch: OpenBatch): void {
    this.#open.set(root, this.#open.get(root)?.filter((each) => each !== batch) ?? []);
  }

  /** `bytes` are those of `count` files from `first` on, one after another. */
  async write(call: CallContext, batch: OpenBatch, first: number, count: number, bytes: Uint8Array): Promise<Fault[]> {
    const faults: Fault[] = [];
    let offset = 0;
    const parts = batch.files.slice(first, first + count).map((file) => {
      offset += file.size;
      return { name: file.name, wanted: wantedOf(batch, file), content: bytes.subarray(offset - file.size, offset) };
    });
    const paths = parts.map(({ wanted }) => wanted.path);
    await this.workspace.tracker.writeAll(call, batch.id, paths, () =>
      forEachAtOnce(parts, WRITES_AT_ONCE, ({ name, wanted, content }, index) =>
        this.#noting(faults, batch, name, async () => {
          if (!matchesDigest(wanted, content)) throw mismatch(wanted.path);
          await this.workspace.replace(call, wanted.path, async (_, real, old) => {
            if (real !== wanted.path || this.goesAlone(real) || stampOf(old?.stat) !== batch.stamps[first + index])
              throw changedSince();
            return { ...wanted, content: () => [content] };
          });
        }),
      ),
    );
    return faults;
  }

  /** One file's fault does not stop the others. */
  async #noting(faults: Fault[], batch: Batch, name: string, work: () => Promise<unknown>): Promise<void> {
    await work().catch((error) => {
      if (error instanceof Denied) throw error;
      const failure = asFailure(error, targetOf(batch, name));
      faults.push({ name, code: codeOf(failure) ?? "call_failed", message: messageOf(failure) });
    });
  }
}

export const changedSince = (): Failure =>
  new Failure("file_changed", "Another program changed it during the copy, so it was left as it is. Copy it again.");

async function holds(target: string, stat: fs.Stats, file: Listed, signal: AbortSignal): Promise<boolean> {
  const isExecutable = (stat.mode & 0o100) !== 0;
  if (stat.size !== file.size || isExecutable !== (file.executable ?? isExecutable)) return false;
  if (
    file.mtime !== undefined &&
    (Math.round(stat.mtimeMs) !== file.mtime || (stat.mode & 0o777) !== (file.mode ?? stat.mode & 0o777))
  )
    return false;
  const fd = attempt(() => openHeld(target, "r"));
  if (fd === undefined) return false;
  const hash =
    stat.size < 2 ** 16
      ? Promise.resolve(crypto.createHash("sha256").update(fs.readFileSync(fd)))
      : hashOf(fd, stat.size, () => signal.throwIfAborted());
  return (await hash.finally(() => fs.closeSync(fd))).digest("hex") === file.sha256;
}

/** A folder that still holds something excluded or unreadable stays. */
function remove(call: CallContext, target: string): void {
  allowed(call.peek({ kind: "write", path: target }));
  withHeld(path.dirname(target), ({ at }) => {
    const entry = path.join(at, path.basename(target));
    if (!statOf(entry)?.isDirectory()) fs.rmSync(entry, { force: true });
    else attempt(() => fs.rmdirSync(entry), "ENOTEMPTY");
  });
}
