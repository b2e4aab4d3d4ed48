// Copies the files of a folder to a peer in bulk: it lists them, learns which differ, and sends only those.
import path from "node:path";
import * as z from "zod";
import { Failure } from "../../lib/errors.ts";
import { oneLine } from "../../lib/text.ts";
import {
  type Fault,
  faultSchema,
  type Listed,
  MAX_BATCH_FILES,
  needSchema,
  SMALL_FILE_BYTES,
} from "../../protocol/copy.ts";
import type { CopySession } from "./session.ts";
import { describeFile, uploadFile } from "./upload.ts";

/** Of one call. A slow link still shows progress, and loses little when it drops. */
const PART = { bytes: 2 * 1024 * 1024, files: 1000 };
/** The device forgets a batch when it restarts, or has a new reason to ask. */
const MAX_REOPENINGS = 5;

const listSchema = z.object({ path: z.string(), needs: z.array(needSchema), extras: z.array(z.string()) });
const takenSchema = z.object({ batch: z.string().optional(), faults: z.array(faultSchema) });

/** What a walk of the source found. Names are relative to it, with `/` between their parts. */
export interface Tree {
  files: { name: string; real: string; size: number }[];
  /** Each folder's mode, where it has one. The source itself is `.`. */
  folders: Map<string, number | undefined>;
  empty: string[];
}

export interface FolderUpload {
  session: CopySession;
  source: string;
  target: string;
  preserve: boolean;
  /** With this, what the target holds beyond the tree is removed, apart from what these globs match. */
  removeAllBut?: string[];
  /** Runs one file's work, and reports a fault that concerns only that file. */
  each(name: string, work: () => Promise<void>): Promise<void>;
  count(size: number, isSame?: boolean): void;
  removed(count: number): void;
}

type Pending = Listed & { real: string };

const withoutPath = ({ real, ...file }: Pending): Listed => file;

export async function uploadTree(job: FolderUpload, tree: Tree): Promise<void> {
  const { session } = job;
  session.whole = { name: job.source, done: 0, size: tree.files.reduce((sum, { size }) => sum + size, 0) };
  try {
    for (let first = 0; first === 0 || first < tree.files.length; first += MAX_BATCH_FILES) {
      const pending: Pending[] = [];
      for (const { name, real } of tree.files.slice(first, first + MAX_BATCH_FILES))
        await job.each(
          name,
          async () => void pending.push({ name, real, ...(await describeFile(session, real, job.preserve)).file }),
        );
      const left = new Set(pending);
      for (let tries = 0; !(await session.retry(() => sendBatch(job, tree, left, first === 0))); tries++)
        if (tries === MAX_REOPENINGS)
          throw new Failure("target_busy", `${oneLine(job.target)} keeps closing the copy. Try again.`);
    }
  } finally {
    session.whole = undefined;
  }
}

/** Takes each file that is dealt with out of `left`. Returns false if the device has closed the batch. */
async function sendBatch(job: FolderUpload, tree: Tree, left: Set<Pending>, isFirst: boolean): Promise<boolean> {
  const { session, removeAllBut: exclude } = job;
  const all = [...left];
  const names = isFirst &&
    exclude && [...tree.files.map(({ name }) => name), ...[...tree.folders.keys()].map((name) => `${name}/`)];
  const listing = { path: job.target, files: all.map(withoutPath), ...(names && { keep: names, exclude }) };
  const { path: folder, needs, extras } = await session.call("file_put_list", listing, listSchema, { noTimeout: true });
  const finish = (file: Pending, fault?: Fault, isSame?: boolean): Promise<void> =>
    job.each(file.name, async () => {
      left.delete(file);
      if (session.whole) session.whole.done += file.size;
      if (fault) throw new Failure(fault.code === "disk_full" ? fault.code : "call_failed", fault.message);
      job.count(file.size, isSame);
    });
  const alone = (file: Pending): Promise<void> =>
    job
      .each(file.name, async () => {
        const parts = file.name.split("/");
        const modes = parts.flatMap((_, depth) => tree.folders.get(parts.slice(0, depth).join("/") || ".") ?? []);
        await uploadFile(session, file.real, path.posix.join(folder, file.name), modes, job.preserve);
        await finish(file);
      })
      .then(() => void left.delete(file));
  const having = (need: string): Pending[] => all.filter((_, index) => needs[index] === need);
  for (const file of having("same")) await finish(file, undefined, true);

  // With --delete, what was in the way may be gone by then, so the lone files come last.
  const isLarge = ({ size }: Pending): boolean => size > SMALL_FILE_BYTES;
  const files = having("bulk").sort((a, b) => Number(isLarge(a)) - Number(isLarge(b)));
  const folders = isFirst ? await missingOf(job, folder, tree.empty) : [];
  const modes = Object.fromEntries([...tree.folders].filter(([, mode]) => mode !== undefined));
  const opening = { path: folder, files: files.map(withoutPath), folders, remove: extras, modes };
  let batch: string | undefined;
  for (let first = 0; first < files.length || (!batch && folders.length + extras.length > 0); ) {
    const large = files[first] && isLarge(files[first] as Pending) ? files[first] : undefined;
    const contents = large
      ? []
      : await readSome(
          job,
          files.slice(first, first + PART.files).filter((file) => !isLarge(file)),
        );
    const [count, bytes] = [large ? 1 : contents.length, Buffer.concat(contents)];
    const taken = batch
      ? await session.call("file_put_many_part", { batch, first, count }, takenSchema, { bytes })
      : await session.call("file_put_many", { ...opening, count }, takenSchema, { bytes, noTimeout: true });
    if (!taken.batch) return false;
    const faults = new Map(taken.faults.map((fault) => [fault.name, fault]));
    const others = batch ? [] : [...extras, ...folders].flatMap((name) => faults.get(name) ?? []);
    for (const { name, message } of others)
      await job.each(name, () => Promise.reject(new Failure("call_failed", message)));
    if (!batch) job.removed(extras.filter((name) => !faults.has(name)).length);
    batch = taken.batch;
    for (const file of files.slice(first, first + count))
      await (large ? alone(file) : finish(file, faults.get(file.name)));
    session.progress("", 0, 0, "copying");
    first += count;
  }
  for (const file of having("alone")) await alone(file);
  return true;
}

/** An empty folder that is there already needs no write, and so no approval. */
async function missingOf({ session }: FolderUpload, folder: string, empty: string[]): Promise<string[]> {
  if (empty.length === 0) return [];
  const { missing } = await session.call(
    "file_put_place",
    { path: folder, folders: empty },
    z.object({ missing: z.array(z.string()) }),
  );
  return missing;
}

/** The content of as many of these files as one call takes. One that has changed since it was listed fails its hash. */
async function readSome({ session }: FolderUpload, files: Pending[]): Promise<Uint8Array[]> {
  const contents: Uint8Array[] = [];
  let bytes = 0;
  for (const { real, size } of files) {
    if (bytes + size > PART.bytes) break;
    bytes += size;
    const { whole } = await describeFile(session, real, false).catch(() => ({ whole: undefined }));
    contents.push(whole?.length === size ? whole : new Uint8Array(size));
  }
  return contents;
}
