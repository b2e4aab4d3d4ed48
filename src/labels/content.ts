// Looks into the few files that are judged by their content.
import { headOf, statOf } from "../lib/fs/files.ts";
import { type ContentKind, holdsCredential, searchedBytes } from "../trust/labels/credentials.ts";

const MAX_REMEMBERED = 16_384;

const remembered = new Map<string, { stamp: string; holds: boolean }>();

/** `name` is the name by which the file may hold a credential. One that cannot be read counts as holding it. */
export function fileHoldsCredential(path: string, kind: ContentKind, name: string): boolean {
  const stat = statOf(path);
  // Files in /sys and /proc take no blocks, and reading one can act on hardware.
  if (!stat?.isFile() || stat.size === 0 || /^\/(sys|proc)\//.test(path)) return false;
  // Settings that are too long to search count as holding one. A bundle of certificates is searched in part.
  if (stat.size > searchedBytes(name) && !name.endsWith(".pem")) return kind === "settings";
  const stamp = `${kind} ${stat.ino} ${stat.size} ${stat.ctimeMs}`;
  const known = remembered.get(path);
  if (known?.stamp === stamp) return known.holds;
  const head = headOf(path, searchedBytes(name));
  const holds = head ? holdsCredential(kind, head) : name.includes(".", name.lastIndexOf("/"));
  if (remembered.size >= MAX_REMEMBERED) remembered.clear();
  remembered.set(path, { stamp, holds });
  return holds;
}
