// Creates many small files, each whole or not at all, with two syncs for all of them: it writes every draft, syncs,
// renames every draft, and syncs again. Each folder is held meanwhile, so a link that is swapped in is not followed.
import fs from "node:fs";
import path from "node:path";
import { attempt, Failure } from "../errors.ts";
import { forEachAtOnce, mapInSlices } from "../parallel.ts";
import { oneLine } from "../text.ts";
import { newFileMode, preserve } from "./access.ts";
import { type Held, holdFolder, moved } from "./hold.ts";
import { syncAll } from "./sync.ts";

/** Each takes a file descriptor. Files in further folders wait for the next round. */
const MAX_FOLDERS_HELD = 64;

export interface NewFile {
  /** A real path, at which there is nothing yet. */
  path: string;
  bytes: Uint8Array;
  mode?: number;
  executable?: boolean;
  mtime?: number;
  /** For the folders that have to be made above it, nearest last. */
  folder_modes?: (number | undefined)[];
}

export interface Creation<T> {
  /** The name of a file's draft, in its folder. */
  draftOf(file: T): string;
  mayMake?(folder: string): boolean;
  /** These throw to leave a file out: before its draft is written, and just before that is renamed. */
  prepare?(file: T): void | Promise<void>;
  confirm?(file: T): void;
  /** The file is on disk. */
  created(file: T, stat: fs.Stats): void;
  /** The other files go on, unless this throws. */
  failed(file: T, error: unknown): void;
}

/** A draft is opened again to be synced, which its exact mode must allow. */
export const canCreateInBulk = ({ mode = 0o400, mtime }: Pick<NewFile, "mode" | "mtime">): boolean =>
  mtime === undefined || (mode & 0o400) !== 0;

export async function createAll<T extends NewFile>(files: readonly T[], how: Creation<T>): Promise<void> {
  for (let next = 0; next < files.length; ) {
    const [first, folders] = [next, new Set<string>()];
    while (next < files.length && folders.add(path.dirname((files[next] as T).path)).size <= MAX_FOLDERS_HELD) next++;
    await createSome(files.slice(first, next), how);
  }
}

async function createSome<T extends NewFile>(files: T[], how: Creation<T>): Promise<void> {
  const held = new Map<string, Held>();
  /** The folders in which one was made. */
  const parents = new Set<string>();
  const drafts = new Map<T, { folder: Held; at: string; stat: fs.Stats }>();
  try {
    await forEachAtOnce(files, 1, async (file) => {
      try {
        await how.prepare?.(file);
        const real = path.dirname(file.path);
        const folder =
          held.get(real) ?? holdFolder(real, file.folder_modes ?? [], how.mayMake, (_, parent) => parents.add(parent));
        held.set(real, folder);
        const at = `${folder.at}${path.sep}${how.draftOf(file)}`;
        drafts.set(file, { folder, at, stat: writeDraft(at, file) });
      } catch (error) {
        how.failed(file, error);
      }
    });
    const folders = [...held.values()].map(({ at }) => at);
    await syncAll(
      [...drafts.values()].map(({ at }) => at),
      folders,
    );
    const placed = await mapInSlices([...drafts], ([file, { folder, at, stat }]) => {
      try {
        const target = `${folder.at}${path.sep}${path.basename(file.path)}`;
        how.confirm?.(file);
        if (folder.real() !== path.dirname(file.path) || !isUntouched(fs.lstatSync(at), stat)) throw moved(file.path);
        if (fs.lstatSync(target, { throwIfNoEntry: false })) throw appeared(file.path);
        fs.renameSync(at, target);
        drafts.delete(file);
        return { file, stat };
      } catch (error) {
        return void how.failed(file, error);
      }
    });
    await syncAll([], [...folders, ...[...parents].filter((parent) => !held.has(parent))]);
    for (const each of placed) if (each) how.created(each.file, each.stat);
  } finally {
    for (const { at } of drafts.values()) attempt(() => fs.unlinkSync(at));
    for (const folder of held.values()) folder.release();
  }
}

const isUntouched = (now: fs.Stats, then: fs.Stats): boolean =>
  now.isFile() && now.ino === then.ino && now.size === then.size && now.ctimeMs === then.ctimeMs;

const appeared = (real: string): Failure =>
  new Failure("target_busy", `${oneLine(real)} appeared during the copy, so it was left as it is. Copy it again.`);

/** A draft that an interrupted run has left is removed first, never opened. */
function writeDraft(at: string, file: NewFile): fs.Stats {
  const create = (): number => fs.openSync(at, "wx", newFileMode(file));
  let fd = attempt(create, "EEXIST");
  if (fd === undefined) fs.unlinkSync(at);
  fd ??= create();
  try {
    for (let done = 0; done < file.bytes.length; ) done += fs.writeSync(fd, file.bytes, done);
    preserve(fd, file);
    return fs.fstatSync(fd);
  } catch (error) {
    fs.unlinkSync(at);
    throw error;
  } finally {
    fs.closeSync(fd);
  }
}
