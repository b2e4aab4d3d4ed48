// What a sandbox's file system is made of, and the check that it came out that way.
import fs from "node:fs";
import path from "node:path";
import { within, withinAny } from "../../lib/paths.ts";
import type { Bind } from "./mounter.ts";

export type Mount =
  /** Shows the real path `from`, which is `at` unless given. */
  | { kind: "read" | "write" | "device"; at: string; from?: string }
  /** `settled` says that no caller can change the way to it. A `scratch` folder can be written. */
  | { kind: "empty" | "scratch"; at: string; settled?: true }
  | { kind: "link"; at: string; to: string };

const BINDS = { read: "--ro-bind", write: "--bind", device: "--dev-bind" };

const isBind = (mount: Mount): mount is Extract<Mount, { from?: string }> => mount.kind in BINDS;

/**
 * Leaves bubblewrap only the mount points that lie in what it has made itself. What belongs in a folder of the host, it
 * mounts under `stage`, and the `late` binds take it from there to its place. No command can write in `own`.
 */
export function staged(mounts: readonly Mount[], own: string, stage: string): { early: Mount[]; late: Bind[] } {
  const [early, late]: [Mount[], Bind[]] = [[], []];
  for (const [index, mount] of mounts.entries()) {
    const around = mounts
      .slice(0, index)
      .findLast(({ kind, at }) => kind !== "link" && at !== mount.at && within(at, mount.at));
    const isSettled = "settled" in mount || (around !== undefined && "settled" in around);
    const isSafe = !around || within(own, mount.at) || (isSettled && !late.some(({ at }) => at === around.at));
    const from = `${stage}/${late.length}`;
    early.push(isSafe ? mount : { ...mount, ...(isBind(mount) && { from: mount.from ?? mount.at }), at: from });
    if (!isSafe) late.push({ from, at: mount.at });
  }
  return { early, late };
}

/** Makes a mount point in a folder that commands can write, and follows no link that one has put in the way. */
export function makeMountPoint(folder: string, [name, ...rest]: string[], isFolder: boolean): void {
  const fd = fs.openSync(folder, fs.constants.O_DIRECTORY | fs.constants.O_NOFOLLOW);
  try {
    const next = `/proc/self/fd/${fd}/${name}`;
    const wantsFolder = isFolder || rest.length > 0;
    const stat = fs.lstatSync(next, { throwIfNoEntry: false });
    if (!(wantsFolder ? stat?.isDirectory() : stat?.isFile())) {
      if (stat) fs.unlinkSync(next);
      if (wantsFolder) fs.mkdirSync(next);
      else fs.writeFileSync(next, "", { flag: "wx" });
    }
    if (rest.length > 0) makeMountPoint(next, rest, isFolder);
  } finally {
    fs.closeSync(fd);
  }
}

/** What was made up for the sandbox turns read-only last, since later mounts may need a place in it. */
export function mountArguments(mounts: readonly Mount[]): string[] {
  const made = mounts.flatMap((mount) => {
    if (mount.kind === "link") return ["--symlink", mount.to, mount.at];
    return isBind(mount) ? [BINDS[mount.kind], mount.from ?? mount.at, mount.at] : ["--tmpfs", mount.at];
  });
  const empty = mounts.filter(({ kind }) => kind === "empty").map(({ at }) => at);
  // One that a later one covers is out of reach.
  const reachable = empty.filter((at, index) => !withinAny(empty.slice(index + 1), at));
  return [...made, ...[...reachable, "/dev", "/"].flatMap((at) => ["--remount-ro", at])];
}

/** The kernel's list of a process's mounts. It changes when a file under a mask is replaced, moved or removed. */
export const mountTable = (pid: number | "self"): string => fs.readFileSync(`/proc/${pid}/mountinfo`, "utf8");

export interface Row {
  device: string;
  /** What it shows, as a path inside its file system. */
  root: string;
  at: string;
  options: string;
}

const unescaped = (field = ""): string =>
  field.replace(/\\([0-7]{3})/g, (_, octal) => String.fromCharCode(Number.parseInt(octal, 8)));

export const rowsOf = (table: string): Row[] =>
  table
    .trimEnd()
    .split("\n")
    .map((line) => line.split(" "))
    .map(([, , device = "", root, at, options = ""]) => ({
      device,
      options,
      root: unescaped(root),
      at: unescaped(at),
    }));

/**
 * The first path at which a sandbox differs from its plan. bubblewrap goes by names, so a folder that is swapped for
 * a link at the right moment would be followed. The kernel's table says what was really mounted, and where.
 */
export function misplaced(
  planned: readonly Mount[],
  folders: readonly string[],
  table: string,
  hostTable: string,
): string | undefined {
  const host = rowsOf(hostTable);
  const shows = ({ device, root }: Row, source: string): boolean =>
    host.some(
      (row) =>
        row.device === device &&
        within(row.at, source) &&
        path.resolve(row.root, path.relative(row.at, source)) === root,
    );
  const uppermost = new Map(rowsOf(table).map((row) => [row.at, row]));
  for (const mount of new Map(planned.map((each) => [each.at, each])).values()) {
    if (mount.kind === "link") continue;
    const row = uppermost.get(mount.at);
    const right = row && (isBind(mount) ? shows(row, mount.from ?? mount.at) : row.root === "/");
    if (!right) return mount.at;
  }
  // A bind brings along the host's mounts below it. Nothing else may have landed in a granted folder.
  const expected = new Set([...planned, ...host].map(({ at }) => at));
  return [...uppermost.keys()].find((at) => !expected.has(at) && withinAny(folders, at));
}
