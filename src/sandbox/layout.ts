// Turns what a caller may see (view.ts) into the mounts of its sandbox.
import path from "node:path";
import { realPath } from "../lib/fs/files.ts";
import { outermost, withinAny } from "../lib/paths.ts";
import { isProtected } from "../trust/labels/protected.ts";
import type { Found } from "./masks/scanner.ts";
import type { Mount } from "./mounts.ts";
import { dataFolders, INSIDE, systemMounts } from "./system.ts";
import type { View } from "./view.ts";

/** Git hooks and editors' task files are made read-only, which takes one mount each. */
const MAX_PROTECTED = 300;

export interface Layout {
  mounts: Mount[];
  /** The mounts that a swapped-in link could misdirect, so they are verified after the start. */
  checked: Mount[];
  /** The outermost of the granted folders. */
  folders: string[];
  /** The same for the writable ones. */
  write: string[];
  /** Of the labelled files, sockets and pipes that a scan of the folders found, those that commands may not open. */
  masksOf(found: readonly Found[]): Found[];
}

/** `own` is the sandbox's home, temp folder and the like. `hidden` is postern's home. */
export function layoutOf(view: View, found: readonly Found[], own: readonly Mount[], hidden: string): Layout {
  const write = outermost(view.write);
  const folders = outermost([...view.read, ...view.toolFolders]);
  const system = systemMounts();
  const shown = [...folders, ...system.map(({ at }) => at)];
  const covered = outermost([...dataFolders(), hidden]).filter(
    (folder) => withinAny(shown, folder) && !withinAny(folders, folder),
  );
  const kept = found
    .filter(({ path, why }) => why === "protected" && withinAny(write, path))
    .filter((each) => !isProtected(path.dirname(each.path)))
    .sort((a, b) => a.path.length - b.path.length)
    .slice(0, MAX_PROTECTED);
  const checked: Mount[] = [
    ...write.map((from, index): Mount => ({ kind: "read", at: `${INSIDE.hidden}/views/${index}`, from })),
    ...folders.filter((folder) => !write.includes(folder)).map((at): Mount => ({ kind: "read", at })),
    ...view.sockets.filter(({ id }) => id).map(({ path }): Mount => ({ kind: "read", at: path })),
    ...write.map((at): Mount => ({ kind: "write", at })),
    ...kept.map(({ path }): Mount => ({ kind: "read", at: path })),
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
    (why !== "pipe" || !withinAny(write, path)) &&
    (withinAny(folders, path) || !withinAny(covered, path));
  return { mounts, checked, folders, write, masksOf: (all) => all.filter(isMask) };
}
