// Receives a folder in bulk. One call names the files that differ, so that one approval covers them, and their bytes
// follow many files at a time. The gate judges each file as a write: in that call, with its bytes, and as it lands.
import fs from "node:fs";
import path from "node:path";
import { attempt, codeOf, Failure, messageOf } from "../../lib/errors.ts";
import { canCreateInBulk } from "../../lib/fs/create-all.ts";
import { statOf } from "../../lib/fs/files.ts";
import { withHeld } from "../../lib/fs/hold.ts";
import { stampOf } from "../../lib/fs/part-file.ts";
import { syncAll } from "../../lib/fs/sync.ts";
import { forEachAtOnce, mapInSlices } from "../../lib/parallel.ts";
import { oneLine } from "../../lib/text.ts";
import { type Batch, type Fault, type Listed, modesAbove, type Wanted } from "../../protocol/copy.ts";
import { allowed, type CallContext, Denied, type Effect } from "../../trust/effects.ts";
import { asFailure } from "../confine.ts";
import type { Workspace } from "../workspace.ts";
import { inspector } from "./compare.ts";
import { matchesDigest, mismatch } from "./uploads.ts";

/** Replacements that run together share the disk's syncs. */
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
  /** The parts that have come, by their first file, and how many files are not yet done. */
  parts: Map<number, Promise<Fault[]>>;
  left: number;
}

export const targetOf = (batch: Pick<Batch, "path">, name: string): string => path.join(batch.path, name);

export function stampsOf(batch: Batch): Promise<string[]> {
  const inspect = inspector();
  return mapInSlices(batch.files, ({ name }) => stampOf(inspect(targetOf(batch, name)).stat));
}

/** With the modes of the folders above it. */
export function wantedOf(batch: Batch, { name, size, sha256, executable, mode, mtime }: Listed): Wanted {
  const folder_modes = modesAbove(batch.modes, name);
  return { path: targetOf(batch, name), size, sha256, executable, mode, mtime, folder_modes };
}

export class Batches {
  readonly #open = new Map<string, OpenBatch[]>();

  /** `goesAlone` says whether a file is approved by its content, which no batch is. */
  constructor(
    private readonly workspace: Workspace,
    private readonly goesAlone: (real: string) => boolean,
  ) {}

  /** Removes and makes what needs no bytes, and keeps the batch for the calls that bring those. */
  async open(call: CallContext, batch: Batch, answered: string[]): Promise<{ open: OpenBatch; faults: Fault[] }> {
    const faults: Fault[] = [];
    const each = (names: string[], work: (target: string, name: string) => Promise<unknown>): Promise<void> =>
      forEachAtOnce(names, 1, async (name) => {
        await work(targetOf(batch, name), name).catch((error) => faults.push(faultOf(batch, name, error)));
      });
    const paths = [...batch.remove, ...batch.folders].map((name) => targetOf(batch, name));
    await this.workspace.tracker.writeAll(call, call.id, paths, async () => {
      await each(batch.remove, async (target) => remove(call, target));
      await syncAll([], [...new Set(paths.slice(0, batch.remove.length).map((file) => path.dirname(file)))]);
      await each(batch.folders, (target, name) =>
        this.workspace.makeFolder(call, target, modesAbove(batch.modes, `${name}/`)),
      );
    });
    const { id, caller } = call;
    const [stamps, left] = [await stampsOf(batch), batch.files.length];
    const open = { ...batch, remove: [], folders: [], id, owner: caller.id, answered, stamps, parts: new Map(), left };
    this.#open.set(caller.root, [...(this.#open.get(caller.root) ?? []).slice(1 - MAX_OPEN_PER_KEY), open]);
    return { open, faults };
  }

  find({ root, id }: CallContext["caller"], batch: string): OpenBatch | undefined {
    return this.#open.get(root)?.find((each) => each.id === batch && each.owner === id);
  }

  /** Runs `work` for a part. One that comes again, because its answer was lost, only gets that answer. */
  once({ caller }: CallContext, batch: OpenBatch, first: number, count: number, work: () => Promise<Fault[]>) {
    const end = (): void => {
      batch.left -= count;
      if (batch.left <= 0)
        this.#open.set(caller.root, this.#open.get(caller.root)?.filter((one) => one !== batch) ?? []);
    };
    if (!batch.parts.has(first)) batch.parts.set(first, work().finally(end));
    return batch.parts.get(first) as Promise<Fault[]>;
  }

  /** `bytes` are those of `count` files from `first` on, one after another. */
  async write(
    call: CallContext & { facts: readonly Effect[] },
    batch: OpenBatch,
    first: number,
    count: number,
    bytes: Uint8Array,
  ): Promise<Fault[]> {
    const faults: Fault[] = [];
    let offset = 0;
    const files = batch.files.slice(first, first + count).map((file, index) => {
      offset += file.size;
      const more = { name: file.name, stamp: batch.stamps[first + index] };
      return Object.assign(wantedOf(batch, file), more, { bytes: bytes.subarray(offset - file.size, offset) });
    });
    type File = (typeof files)[number];
    const failed = ({ name }: File, error: unknown): void => void faults.push(faultOf(batch, name, error));
    // Where a link was in the way, the gate has judged what that led to. The link may be gone by now.
    const judged = new Set(call.facts.flatMap((fact) => (fact.kind === "write" ? fact.path : [])));
    const check = (file: File): void => {
      if (!matchesDigest(file, file.bytes)) throw mismatch(file.path);
      if (!judged.has(file.path) || this.goesAlone(file.path)) throw changedSince();
    };
    const isNew = (file: File): boolean => file.stamp === stampOf(undefined) && canCreateInBulk(file);
    const replace = (file: File): Promise<unknown> =>
      this.workspace.replace(call, file.path, async (_, real, old) => {
        if (real !== file.path || stampOf(old?.stat) !== file.stamp) throw changedSince();
        check(file);
        return { ...file, content: () => [file.bytes] };
      });
    const paths = files.map(({ path }) => path);
    await this.workspace.tracker.writeAll(call, batch.id, paths, async () => {
      await this.workspace.createAll(call, files.filter(isNew), check, failed);
      const others = files.filter((file) => !isNew(file));
      await forEachAtOnce(others, WRITES_AT_ONCE, async (file) => {
        await replace(file).catch((error) => failed(file, error));
      });
    });
    return faults;
  }
}

/** One file's fault does not stop the others, but a denial does. */
function faultOf(batch: Batch, name: string, error: unknown): Fault {
  if (error instanceof Denied) throw error;
  const failure = asFailure(error, targetOf(batch, name));
  return { name, code: codeOf(failure) ?? "call_failed", message: messageOf(failure) };
}

export const changedSince = (): Failure =>
  new Failure("file_changed", "Another program changed it during the copy, so it was left as it is. Copy it again.");

/** A folder that still holds something, such as a part-file, stays. */
function remove(call: CallContext, target: string): void {
  allowed(call.peek({ kind: "write", path: target }));
  withHeld(path.dirname(target), ({ at }) => {
    const entry = path.join(at, path.basename(target));
    const stat = statOf(entry);
    if (!stat && target.includes("\uFFFD"))
      throw new Failure("name_refused", `${oneLine(target)} has a name that is not UTF-8. Remove it with a command.`);
    if (stat?.isDirectory()) attempt(() => fs.rmdirSync(entry), "ENOTEMPTY");
    else if (stat) fs.unlinkSync(entry);
  });
}
