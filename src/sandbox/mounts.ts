// What a sandbox's file system is made of, and the check that it came out that way.
import fs from "node:fs";
import path from "node:path";
import { within, withinAny } from "../trust/paths.ts";

export type Mount =
  /** Shows the real path `from`, which is `at` unless given. */
  | { kind: "read" | "write" | "device"; at: string; from?: string }
  | { kind: "empty"; at: string }
  | { kind: "link"; at: string; to: string };

const BINDS = { read: "--ro-bind", write: "--bind", device: "--dev-bind" };

/** What was made up for the sandbox turns read-only last, since later mounts may need a place in it. */
export function mountArguments(mounts: readonly Mount[]): string[] {
  const made = mounts.flatMap((mount) => {
    if (mount.kind === "link") return ["--symlink", mount.to, mount.at];
    if (mount.kind === "empty") return ["--tmpfs", mount.at];
    return [BINDS[mount.kind], mount.from ?? mount.at, mount.at];
  });
  const empty = mounts.filter(({ kind }) => kind === "empty").map(({ at }) => at);
  // One that a later one covers is out of reach.
  const reachable = empty.filter((at, index) => !withinAny(empty.slice(index + 1), at));
  return [...made, ...[...reachable, "/dev", "/"].flatMap((at) => ["--remount-ro", at])];
}

/** The kernel's list of a process's mounts. It changes when a file under a mask is replaced, moved or removed. */
export const mountTable = (pid: number | "self"): string => fs.readFileSync(`/proc/${pid}/mountinfo`, "utf8");

interface Row {
  device: string;
  /** What it shows, as a path inside its file system. */
  root: string;
  at: string;
}

const unescaped = (field = ""): string =>
  field.replace(/\\([0-7]{3})/g, (_, octal) => String.fromCharCode(Number.parseInt(octal, 8)));

const rowsOf = (table: string): Row[] =>
  table
    .trimEnd()
    .split("\n")
    .map((line) => line.split(" "))
    .map(([, , device = "", root, at]) => ({ device, root: unescaped(root), at: unescaped(at) }));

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
    const right = row && (mount.kind === "empty" ? row.root === "/" : shows(row, mount.from ?? mount.at));
    if (!right) return mount.at;
  }
  // A bind brings along the host's mounts below it. Nothing else may have landed in a granted folder.
  const expected = new Set([...planned, ...host].map(({ at }) => at));
  return [...uppermost.keys()].find((at) => !expected.has(at) && withinAny(folders, at));
}
