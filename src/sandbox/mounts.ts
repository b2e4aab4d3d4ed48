// What a sandbox's file system is made of, and the check that it came out that way.
import fs from "node:fs";
import path from "node:path";
import { within, withinAny } from "../lib/paths.ts";

export type Mount =
  /** Shows the real path `from`, which is `at` unless given. */
  | { kind: "read" | "write" | "device"; at: string; from?: string }
  /** `fixed` says that no caller can change the folders above it. A `scratch` folder can be written. */
  | { kind: "empty" | "scratch"; at: string; fixed?: true }
  | { kind: "link"; at: string; to: string };

/** Shows one path of a running sandbox at another, with the flags of the mount that `from` lies in. */
export interface Bind {
  from: string;
  at: string;
  /** `from` is a symbolic link, and is mounted as one. Nothing can be mounted over it later. */
  isLink?: boolean;
}

export const isBind = (mount: Mount): mount is Extract<Mount, { from?: string }> =>
  ["read", "write", "device"].includes(mount.kind);

/** The kernel's list of a process's mounts. It changes when a file under a mask is replaced, moved or removed. */
export const mountTable = (pid: number | "self"): string => fs.readFileSync(`/proc/${pid}/mountinfo`, "utf8");

export interface Row {
  device: string;
  /** What it shows, as a path inside its file system. */
  root: string;
  at: string;
}

const unescaped = (field = ""): string =>
  field.replace(/\\([0-7]{3})/g, (_, octal) => String.fromCharCode(Number.parseInt(octal, 8)));

export const rowsOf = (table: string): Row[] =>
  table
    .trimEnd()
    .split("\n")
    .map((line) => line.split(" "))
    .map(([, , device = "", root, at]) => ({ device, root: unescaped(root), at: unescaped(at) }));

/**
 * The first path at which a sandbox differs from its plan. Mounts go by names, so a folder that is swapped for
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
