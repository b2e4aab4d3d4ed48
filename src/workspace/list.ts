import type fs from "node:fs";
import path from "node:path";
import { oneLine } from "../lib/text.ts";
import type { CallContext, EffectVerdict } from "../trust/effects.ts";
import { showLabel } from "../trust/labels/labels.ts";
import { kindOf } from "./confine.ts";
import { globMatcher } from "./glob.ts";
import { MAX_CONTENT_BYTES, withNotes } from "./reply.ts";
import { type Entry, LeftOut, walk } from "./walk.ts";

export interface ListOptions {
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

/** The reply to file_list. A caller sees the names that it is cleared for, and seeing a name never taints it. */
export async function list(
  call: CallContext,
  root: EffectVerdict,
  stat: fs.Stats,
  options: ListOptions,
): Promise<string> {
  const { glob, depth = glob === undefined ? 1 : Infinity, offset = 1 } = options;
  if (!root.taints) await call.saw(root);
  if (!stat.isDirectory()) {
    return describe({ name: path.basename(root.what), kind: kindOf(stat), verdict: root, stat: () => stat });
  }
  const [leftOut, wanted] = [new LeftOut(), globMatcher(glob)];
  const lines: string[] = [];
  let [count, bytesLeft] = [0, MAX_CONTENT_BYTES];
  for await (const entry of walk(call, root.what, leftOut, depth, glob !== undefined)) {
    if (!wanted(entry.name) || ++count < offset || bytesLeft < 0) continue;
    const line = describe(entry);
    bytesLeft -= Buffer.byteLength(line) + 1;
    if (bytesLeft >= 0 || lines.length === 0) lines.push(line);
  }
  const next = offset + lines.length;
  return withNotes(lines, [
    count === 0 && (glob === undefined ? "Nothing to list." : "No name matches the glob."),
    count > 0 && offset > count && `The listing ends at entry ${count}.`,
    next <= count && `Entries ${offset} to ${next - 1} of ${count}. Go on with offset=${next}, or give a glob.`,
    ...leftOut.notes(),
  ]);
}
