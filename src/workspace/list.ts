import type fs from "node:fs";
import path from "node:path";
import { oneLine } from "../lib/text.ts";
import type { CallContext, EffectVerdict } from "../trust/effects.ts";
import { showLabel } from "../trust/labels/labels.ts";
import { kindOf } from "./confine.ts";
import { globbed } from "./glob.ts";
import { type Entry, LeftOut, walk } from "./walk.ts";
import { ROOM, withNotes } from "./words.ts";

export interface Listing {
  depth?: number;
  glob?: string;
  offset?: number;
}

function describe({ name, kind, verdict, stat }: Entry): string {
  const label = verdict.taints ? `\t(${showLabel(verdict.label)}: reading it taints you)` : "";
  if (kind === "folder") return `${oneLine(name)}/${label}`;
  if (kind === "link") return `${oneLine(name)} -> ${oneLine(verdict.what)}${label}`;
  const found = kind === "file" && stat();
  if (!found) return `${oneLine(name)}\t(${kind})${label}`;
  const mode = (found.mode & 0o7777).toString(8).padStart(3, "0");
  return `${oneLine(name)}\t${found.size}\t${mode}\t${found.mtime.toISOString().replace(/\.\d+Z/, "Z")}${label}`;
}

/** Names are shown to whoever is cleared for them, and never taint. */
export async function list(call: CallContext, root: EffectVerdict, stat: fs.Stats, listing: Listing): Promise<string> {
  const { glob, depth = glob === undefined ? 1 : Infinity, offset = 1 } = listing;
  if (!root.taints) await call.saw(root);
  if (!stat.isDirectory()) {
    return describe({ name: path.basename(root.what), kind: kindOf(stat), verdict: root, stat: () => stat });
  }
  const [left, wanted] = [new LeftOut(), globbed(glob)];
  const lines: string[] = [];
  let [count, room] = [0, ROOM];
  for await (const entry of walk(call, root.what, left, depth)) {
    if (!wanted(entry.name) || ++count < offset || room < 0) continue;
    const line = describe(entry);
    room -= Buffer.byteLength(line) + 1;
    if (room >= 0 || lines.length === 0) lines.push(line);
  }
  const next = offset + lines.length;
  return withNotes(lines, [
    count === 0 && (glob === undefined ? "Nothing to list." : "No name matches the glob."),
    count > 0 && offset > count && `The listing ends at entry ${count}.`,
    next <= count && `Entries ${offset} to ${next - 1} of ${count}. Go on with offset=${next}, or give a glob.`,
    ...left.notes(),
  ]);
}
