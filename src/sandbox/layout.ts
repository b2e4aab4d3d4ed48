// Turns a view, and what a survey found in it, into mounts.
import path from "node:path";
import { realPath } from "../home/files.ts";
import { Failure } from "../trust/errors.ts";
import { within, withinAny } from "../trust/paths.ts";
import { isProtected } from "../trust/protected.ts";
import type { Mount } from "./mounts.ts";
import type { Found } from "./survey.ts";
import { dataFolders, INSIDE, systemMounts } from "./system.ts";
import { outermost, type View } from "./view.ts";

/** Each is a mount, and bubblewrap takes 9000 arguments. */
const MOST_MASKS = 1000;
const MOST_ANCHORS = 1000;
const MOST_PROTECTED = 300;

export interface Layout {
  mounts: Mount[];
  /** Those that lie where a command or another program can change the way to them. */
  checked: Mount[];
  /** The outermost of the granted folders. */
  folders: string[];
}

/** What commands may not open. A named pipe carries data out of a read-only folder, as a socket does out of any. */
export const masksOf = (view: View, found: readonly Found[]): Found[] =>
  found.filter(({ path, why }) => why !== "protected" && (why !== "pipe" || !withinAny(view.write, path)));

/** The folders on the way from `top` down to a path, without `top` and the path itself. */
export function between(top: string, file: string): string[] {
  const parent = path.dirname(file);
  return parent.length > top.length ? [...between(top, parent), parent] : [];
}

/** A device node on a mount without devices: opening it is refused, and programs that look for a file pass it by. */
const maskOf = ({ path, isFolder }: Found): Mount =>
  isFolder ? { kind: "empty", at: path } : { kind: "read", at: path, from: "/dev/null" };

/**
 * Labels go by path, so no folder above a mask may be renamed, and the kernel renames no mount point. These mounts are
 * made in a second, covered view of the folder. In the first they would stop `git mv` and hard links at each one.
 */
function anchorsOf(write: readonly string[], masks: readonly Found[]): Mount[] {
  const mounts = write.flatMap((top, index): Mount[] => {
    const labelled = masks.filter(({ path, why }) => why !== "socket" && within(top, path));
    const deepestFirst = [...new Set(labelled.flatMap(({ path }) => between(top, path)))].sort().reverse();
    const at = `${INSIDE.anchors}/${index}`;
    const anchors = deepestFirst.map((folder): Mount => ({ kind: "empty", at: at + folder.slice(top.length) }));
    return anchors.length > 0 ? [{ kind: "read", at, from: top }, ...anchors] : [];
  });
  return mounts.length > 0 ? [...mounts, { kind: "empty", at: INSIDE.anchors }] : [];
}

/** `own` is the sandbox's home, temp folder and the like. `hidden` is postern's home. */
export function layoutOf(view: View, found: readonly Found[], own: readonly Mount[], hidden: string): Layout {
  const write = outermost(view.write);
  const folders = outermost([...view.read, ...view.toolFolders]);
  const masks = masksOf(view, found);
  const anchors = anchorsOf(write, masks);
  if (masks.length > MOST_MASKS || anchors.length > MOST_ANCHORS) {
    const reason = `${masks.length} files would have to be masked, such as ${masks[0]?.path}, and that is too many.`;
    throw new Failure("masks_too_many", `${reason} The operator can label whole folders, or grant narrower ones.`);
  }
  const system = systemMounts();
  const shown = [...folders, ...system.map(({ at }) => at)];
  const covered = outermost([...dataFolders(), hidden]).filter(
    (folder) => withinAny(shown, folder) && !withinAny(folders, folder),
  );
  const kept = found
    .filter(({ path, why }) => why === "protected" && withinAny(write, path))
    .filter((each) => !isProtected(path.dirname(each.path)))
    .sort((a, b) => a.path.length - b.path.length)
    .slice(0, MOST_PROTECTED);
  const checked: Mount[] = [
    ...anchors,
    ...folders.filter((folder) => !write.includes(folder)).map((at): Mount => ({ kind: "read", at })),
    ...write.map((at): Mount => ({ kind: "write", at })),
    ...kept.map(({ path }): Mount => ({ kind: "read", at: path })),
    ...masks.filter(({ path }) => withinAny(folders, path) || !withinAny(covered, path)).map(maskOf),
    ...(withinAny(folders, hidden) ? [{ kind: "empty", at: hidden } as const] : []),
  ];
  const mounts: Mount[] = [
    ...own,
    ...system,
    ...covered.map((at): Mount => ({ kind: "empty", at })),
    // Drivers find their devices through /sys.
    ...(view.devices.length > 0 ? [{ kind: "read", at: "/sys" } as const] : []),
    ...view.devices.map((at): Mount => ({ kind: "device", at, from: realPath(at) })),
    ...checked,
  ];
  return { mounts, checked, folders };
}
