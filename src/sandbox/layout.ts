// Turns what a caller may see (view.ts) into the mounts of its sandbox.

import { realPath, statOf } from "../lib/fs/files.ts";
import { outermost, withinAny } from "../lib/paths.ts";
import { COPY_FOLDER } from "../trust/git.ts";
import { isProtected } from "../trust/labels/protected.ts";
import type { ConfigCopy } from "./guard/config-copy.ts";
import type { Found } from "./masks/scanner.ts";
import type { Mount } from "./mounts.ts";
import { dataFolders, INSIDE, systemMounts } from "./system.ts";
import type { View } from "./view.ts";

/** The oldest get read-only hooks and a private config, which take three mounts. In the others, changes are put back. */
const MAX_REPOSITORIES = 50;

export interface Layout {
  mounts: Mount[];
  /** The mounts that a swapped-in link could misdirect, so they are verified after the start. */
  checked: Mount[];
  /** The outermost of the granted folders. */
  folders: string[];
  /** The same for the writable ones. */
  write: string[];
  /** The folders of git hooks that are read-only. */
  hooks: string[];
  copies: ConfigCopy[];
  /** Of the labelled files, sockets and pipes that a scan of the folders found, those that commands may not open. */
  masksOf(found: readonly Found[]): Found[];
}

/** `own` is the sandbox's home, temp folder and the like. `hidden` is postern's home. */
export function layoutOf(
  view: View,
  found: readonly Found[],
  own: readonly Mount[],
  hidden: string,
  copyOf: (gitDir: string) => ConfigCopy,
): Layout {
  const write = outermost(view.write);
  const folders = outermost([...view.read, ...view.toolFolders]);
  const system = systemMounts();
  const shown = [...folders, ...system.map(({ at }) => at)];
  const covered = outermost([...dataFolders(), hidden]).filter(
    (folder) => withinAny(shown, folder) && !withinAny(folders, folder),
  );
  const repositories = found
    .filter(({ path, why }) => why === "repository" && withinAny(write, path) && isProtected(`${path}/config`))
    .filter(({ path }) => !statOf(`${path}/commondir`))
    .map(({ path }) => ({ path, born: statOf(path)?.birthtimeMs ?? 0 }))
    .sort((a, b) => a.born - b.born)
    .slice(0, MAX_REPOSITORIES);
  const hooks = repositories.map(({ path }) => `${path}/hooks`).filter((at) => statOf(at)?.isDirectory());
  const copies = repositories.map(({ path }) => copyOf(path)).filter((copy) => copy.create());
  const checked: Mount[] = [
    ...write.map((from, index): Mount => ({ kind: "read", at: `${INSIDE.hidden}/views/${index}`, from })),
    ...folders.filter((folder) => !write.includes(folder)).map((at): Mount => ({ kind: "read", at })),
    ...view.sockets.filter(({ id }) => id).map(({ path }): Mount => ({ kind: "read", at: path })),
    ...write.map((at): Mount => ({ kind: "write", at })),
    ...hooks.map((at): Mount => ({ kind: "read", at })),
    ...copies.map(({ gitDir, folder }): Mount => ({ kind: "write", at: `${gitDir}/${COPY_FOLDER}`, from: folder })),
    ...(withinAny(folders, hidden) ? [{ kind: "empty", at: hidden } as const] : []),
  ];
  const mounts: Mount[] = [
    ...own,
    ...system,
    ...covered.map((at): Mount => ({ kind: "empty", at, fixed: true })),
    // Many programs know a socket in /run by its older path.
    ...(view.sockets.length > 0 ? [{ kind: "link", at: "/var/run", to: "/run" } as const] : []),
    // Drivers find their devices through /sys.
    ...(view.devices.length > 0 ? [{ kind: "read", at: "/sys" } as const] : []),
    ...view.devices.map((at): Mount => ({ kind: "device", at, from: realPath(at) })),
    ...checked,
  ];
  // A named pipe carries data out of a read-only folder, as a socket does out of any.
  const isMask = ({ path, why }: Found): boolean =>
    why !== "protected" &&
    (why !== "socket" || !view.sockets.some((socket) => socket.path === path)) &&
    why !== "repository" &&
    (why !== "pipe" || !withinAny(write, path)) &&
    (withinAny(folders, path) || !withinAny(covered, path));
  return { mounts, checked, folders, write, hooks, copies, masksOf: (all) => all.filter(isMask) };
}
