// Puts many files and folders on disk at once.
import { spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import fsp from "node:fs/promises";
import { attempt, codeOf } from "../errors.ts";
import { forEachAtOnce } from "../parallel.ts";

/** Past this many, one sync of the file system is far quicker than a sync of each. */
const MAX_SYNCED_SINGLY = 32;
/** Leaves one of Node's four file threads to other callers. */
const SYNCS_AT_ONCE = 3;

/** ext2 to ext4, XFS, Btrfs, F2FS, ZFS, tmpfs and overlayfs. FUSE, for one, does not pass `syncfs` on. */
const HONOURS_SYNCFS = new Set([0xef53, 0x58465342, 0x9123683e, 0xf2f52010, 0x2fc12fc1, 0x01021994, 0x794c7630]);

const { O_DIRECTORY, O_NOFOLLOW, O_NONBLOCK, O_RDWR } = fs.constants;
/** Windows syncs only a file that is open for writing, and no folder. */
const WINDOWS = process.platform === "win32";
/** A folder that is gone or write-only, or whose file system syncs no folders. */
const NO_FOLDER_SYNC = ["ENOENT", "ENOTDIR", "EACCES", "EINVAL"];

/** Resolves once the files' content and the folders' names are on disk. Each file lies in one of `folders`. */
export async function syncAll(files: readonly string[], folders: readonly string[]): Promise<void> {
  const isMany = process.platform === "linux" && files.length + folders.length > MAX_SYNCED_SINGLY;
  if (isMany && (await syncFileSystems(folders).catch(() => false))) return;
  const sync = async (name: string, flags: number): Promise<void> => {
    const file = await fsp.open(name, flags);
    await file.sync().finally(() => file.close());
  };
  await forEachAtOnce(files, SYNCS_AT_ONCE, (file) => sync(file, WINDOWS ? O_RDWR : O_NOFOLLOW | O_NONBLOCK));
  await forEachAtOnce(WINDOWS ? [] : folders, SYNCS_AT_ONCE, (folder) =>
    sync(folder, O_DIRECTORY).catch((error) => {
      if (!NO_FOLDER_SYNC.includes(codeOf(error) ?? "")) throw error;
    }),
  );
}

/** Node has no `syncfs`, so the system's program is handed a folder of each file system. Returns whether it worked. */
async function syncFileSystems(folders: readonly string[]): Promise<boolean> {
  const byDevice = new Map(folders.map((folder) => [attempt(() => fs.statSync(folder).dev), folder]));
  byDevice.delete(undefined);
  for (const folder of byDevice.values()) {
    if (!HONOURS_SYNCFS.has(fs.statfsSync(folder).type >>> 0)) return false;
    const fd = fs.openSync(folder, O_DIRECTORY);
    try {
      const child = spawn("sync", ["-f", "/proc/self/fd/3"], {
        stdio: ["ignore", "ignore", "ignore", fd],
        env: { PATH: "/usr/bin:/bin" },
      });
      if ((await once(child, "exit"))[0] !== 0) return false;
    } finally {
      fs.closeSync(fd);
    }
  }
  return true;
}
