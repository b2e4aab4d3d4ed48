// Copies the files of a folder to a peer in bulk: it lists them, learns which differ, and sends only those.
import path from "node:path";
import * as z from "zod";
import { Failure } from "../../lib/errors.ts";
import { Mutex } from "../../lib/mutex.ts";
import { forEachAtOnce } from "../../lib/parallel.ts";
import { oneLine } from "../../lib/text.ts";
import {
  type Batch,
  BULK_FILE_BYTES,
  type Fault,
  faultSchema,
  type Listed,
  MAX_BATCH_FILES,
  MAX_NAMES_KEPT,
  modesAbove,
  type Need,
  needSchema,
} from "../../protocol/copy.ts";
import { CALLS_AT_ONCE, type CopySession, SLOW_MS } from "./session.ts";

/** Of one call. A slow link still shows progress, and loses little when it drops. */
const PART = { bytes: 2 * 1024 * 1024, files: 1000 };
/** The device forgets a batch when it restarts, or has a new reason to ask. */
const MAX_REOPENINGS = 5;

const listSchema = z.object({ path: z.string(), needs: z.array(needSchema), extras: z.array(z.string()) });
const takenSchema = z.object({ batch: z.string().optional(), faults: z.array(faultSchema) });

/** `name` is relative to the source, with `/` between its parts. */
export type TreeFile = { name: string; size: number };

/** What a walk of the source found, on this machine or on another peer, and how to read it. */
export interface Tree<T extends TreeFile> {
  files: T[];
  /** Each folder's mode, where it has one. The source itself is `.`. */
  folders: Map<string, number | undefined>;
  empty: string[];
  describe(file: T): Promise<Omit<Listed, "name">>;
  /** Undefined for a file that can no longer be read. */
  read(files: T[]): Promise<(Uint8Array | undefined)[]>;
  sendAlone(file: T, listed: Listed, target: string, folderModes: number[]): Promise<unknown>;
}

export interface FolderUpload {
  session: CopySession;
  source: string;
  target: string;
  /** With this, what the target holds beyond the tree is removed, apart from what these globs match. */
  removeAllBut?: string[];
  /** Reports a fault that concerns only one file, and throws any other. */
  failed(name: string, error: unknown): void;
  count(size: number, isSame?: boolean): void;
  removed(count: number): void;
}

type Pending<T> = { file: T; listed: Listed; need?: Need; isDone?: true };

function* slicesOf<T>(items: T[], size: number): Generator<T[]> {
  for (let first = 0; first < items.length; first += size) yield items.slice(first, first + size);
}

const isLarge = ({ listed }: Pending<unknown>): boolean => listed.size > BULK_FILE_BYTES;

export class TreeUpload<T extends TreeFile> {
  /** The target's real path, once the device has said it. */
  #folder = "";
  #extras: string[] = [];
  #missing: string[] = [];
  readonly #modes: Batch["modes"];

  constructor(
    private readonly job: FolderUpload,
    private readonly tree: Tree<T>,
  ) {
    const top = tree.folders.get(".");
    const others = [...tree.folders].filter(([, mode]) => mode !== top).map(([name, mode]) => [`${name}/`, mode]);
    this.#modes = top === undefined ? {} : { ".": top, ...Object.fromEntries(others) };
  }

  async run(): Promise<void> {
    const { job, tree } = this;
    job.session.whole = { name: job.source, done: 0, size: tree.files.reduce((sum, { size }) => sum + size, 0) };
    try {
      for (let first = 0; first === 0 || first < tree.files.length; first += MAX_BATCH_FILES) {
        const listing = this.#list(tree.files.slice(first, first + MAX_BATCH_FILES));
        const ended = await Promise.allSettled([listing, first === 0 && this.#survey()]);
        for (const each of ended) if (each.status === "rejected") throw each.reason;
        let pending = await listing;
        for (let tries = 0; !(await this.#send(pending)); tries++) {
          if (tries === MAX_REOPENINGS)
            throw new Failure("target_busy", `${oneLine(job.target)} keeps closing the copy. Try again.`);
          pending = await this.#list(pending.filter(({ isDone }) => !isDone).map(({ file }) => file));
        }
      }
    } finally {
      job.session.whole = undefined;
    }
  }

  #call<R>(tool: string, args: object, schema: z.ZodType<R>, how = {}): Promise<R> {
    return this.job.session.retry(() => this.job.session.call(tool, args, schema, how));
  }

  async #compare(more: object): Promise<z.infer<typeof listSchema>> {
    const answer = await this.#call("file_put_list", { path: this.job.target, ...more }, listSchema, {
      noTimeout: true,
    });
    this.#folder = answer.path;
    return answer;
  }

  /** Hashes the files, and asks about each thousand while it hashes the next. */
  async #list(files: T[]): Promise<Pending<T>[]> {
    const [hashing, lists] = [new Mutex(), [] as Pending<T>[][]];
    await forEachAtOnce([...slicesOf(files, PART.files)], CALLS_AT_ONCE, async (slice, index) => {
      const pending: Pending<T>[] = [];
      lists[index] = pending;
      const describe = (file: T): Promise<void> =>
        this.tree.describe(file).then(
          (described) => void pending.push({ file, listed: { name: file.name, ...described } }),
          (error) => this.job.failed(file.name, error),
        );
      await hashing.run(() => forEachAtOnce(slice, 1, describe));
      const { needs } = await this.#compare({ files: pending.map(({ listed }) => listed) });
      for (const [index, each] of pending.entries()) each.need = needs[index] ?? "alone";
    });
    return lists.flat();
  }

  /** Finds what is to be removed, and the empty folders to make: one that is there needs no write, and so no approval. */
  async #survey(): Promise<void> {
    const { job, tree } = this;
    if (job.removeAllBut) {
      const keep = [...tree.files.map(({ name }) => name), ...[...tree.folders.keys()].map((name) => `${name}/`)];
      if (keep.length > MAX_NAMES_KEPT)
        throw new Failure("usage", `--delete takes at most ${MAX_NAMES_KEPT} names. Copy the folder in parts.`, 2);
      this.#extras = (await this.#compare({ files: [], keep, exclude: job.removeAllBut })).extras;
    } else if (tree.files.length === 0) await this.#compare({ files: [] });
    const schema = z.object({ missing: z.array(z.string()) });
    for (const folders of slicesOf(tree.empty, MAX_BATCH_FILES))
      this.#missing.push(...(await this.#call("file_put_place", { path: job.target, folders }, schema)).missing);
  }

  /** Returns false if the device has closed the batch. */
  async #send(pending: Pending<T>[]): Promise<boolean> {
    const having = (wanted: Need): Pending<T>[] => pending.filter(({ need }) => need === wanted);
    for (const each of having("same")) this.#finish(each, undefined, true);
    const clash = "The device's file system takes this name for another of the folder. Copy it to another name.";
    for (const each of having("clash")) this.#finish(each, new Failure("name_refused", clash));
    while (Math.max(this.#extras.length, this.#missing.length) > MAX_BATCH_FILES) await this.#open([], 0);

    const files = having("bulk").sort((a, b) => Number(isLarge(a)) - Number(isLarge(b)));
    const parts = partsOf(files);
    let batch: string | undefined;
    let isOpen = true;
    const send = async ({ first, count }: Part): Promise<void> => {
      if (!isOpen) return;
      const some = files.slice(first, first + count);
      const bytes = await this.#bytesOf(some.filter((each) => !isLarge(each)));
      const taken = batch
        ? await this.#call("file_put_many_part", { batch, first, count }, takenSchema, { bytes })
        : await this.#open(files, count, bytes);
      isOpen &&= taken.batch !== undefined;
      if (!taken.batch) return;
      batch = taken.batch;
      const faults = new Map(taken.faults.map((fault) => [fault.name, failureOf(fault)]));
      for (const each of some)
        isLarge(each) ? await this.#sendAlone(each) : this.#finish(each, faults.get(each.file.name));
      this.job.session.progress("", 0, 0, "copying");
    };
    const started = performance.now();
    if (files.length + this.#extras.length + this.#missing.length > 0)
      await send(parts.shift() ?? { first: 0, count: 0 });
    const atOnce = performance.now() - started < SLOW_MS ? CALLS_AT_ONCE : 1;
    const isSingle = ({ first }: Part): boolean => isLarge(files[first] as Pending<T>);
    await forEachAtOnce(
      parts.filter((part) => !isSingle(part)),
      atOnce,
      send,
    );
    for (const part of parts.filter(isSingle)) await send(part);
    // With --delete, what was in the way is gone by now.
    if (isOpen) for (const each of having("alone")) await this.#sendAlone(each);
    return isOpen;
  }

  /** Opens a batch, which also removes and makes as much as one call may. */
  async #open(pending: Pending<T>[], count: number, bytes?: Uint8Array): Promise<z.infer<typeof takenSchema>> {
    const remove = this.#extras.splice(0, MAX_BATCH_FILES);
    const folders = this.#extras.length > 0 ? [] : this.#missing.splice(0, MAX_BATCH_FILES);
    const files = pending.map(({ listed }) => listed);
    const batch = { path: this.#folder, files, folders, remove, modes: this.#modes, count };
    const { batch: id, faults } = await this.#call("file_put_many", batch, takenSchema, { bytes, noTimeout: true });
    const [removing, making] = [new Set(remove), new Set(folders)];
    for (const fault of faults)
      if (removing.delete(fault.name) || making.has(fault.name)) this.job.failed(fault.name, failureOf(fault));
    this.job.removed(removing.size);
    return { batch: id, faults };
  }

  /** A file that has changed since it was listed fails its hash on the device. */
  async #bytesOf(some: Pending<T>[]): Promise<Uint8Array> {
    const contents = some.length > 0 ? await this.tree.read(some.map(({ file }) => file)) : [];
    return Buffer.concat(
      some.map(({ listed: { size } }, index) =>
        contents[index]?.length === size ? contents[index] : Buffer.alloc(size),
      ),
    );
  }

  #sendAlone(each: Pending<T>): Promise<void> {
    const { name } = each.file;
    return this.tree
      .sendAlone(each.file, each.listed, path.posix.join(this.#folder, name), modesAbove(this.#modes, name))
      .then(
        () => this.#finish(each),
        (error) => this.#finish(each, error),
      );
  }

  #finish(each: Pending<T>, error?: unknown, isSame?: boolean): void {
    const { job } = this;
    each.isDone = true;
    if (job.session.whole) job.session.whole.done += each.file.size;
    if (error) job.failed(each.file.name, error);
    else job.count(each.listed.size, isSame);
  }
}

type Part = { first: number; count: number };

/** Runs of small files, each for one call. A large file is a part by itself. */
function partsOf(files: Pending<unknown>[]): Part[] {
  const parts: Part[] = [];
  let bytes = Infinity;
  for (const [first, each] of files.entries()) {
    const last = parts.at(-1);
    bytes += isLarge(each) ? Infinity : each.listed.size;
    if (last && bytes <= PART.bytes && last.count < PART.files) last.count++;
    else {
      parts.push({ first, count: 1 });
      bytes = each.listed.size;
    }
  }
  return parts;
}

/** Only a full disk stops the other files too. */
const failureOf = ({ code, message }: Fault): Failure =>
  new Failure(code === "disk_full" ? code : "call_failed", message);
