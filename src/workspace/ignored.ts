// Which names a project's .gitignore files cover. This only decides what comes last in a reply. It uses postern's own
// globs, since a caller can write those files, and their patterns are matched on the event loop.
import path from "node:path";
import { attempt } from "../lib/errors.ts";
import { decodeText, headOf, statOf } from "../lib/fs/files.ts";
import { withHeld } from "../lib/fs/hold.ts";
import { between } from "../lib/paths.ts";
import type { CallContext } from "../trust/effects.ts";
import { pathMatcher } from "./glob.ts";

const MAX_FILE_BYTES = 64 * 1024;
/** For one folder, with those that it inherits. Further ones, and longer ones, are passed over. */
const MAX_RULES = 1000;
const MAX_RULE_LENGTH = 200;

interface Rule {
  /** How many parts the path of the rule's folder has. */
  depth: number;
  negated: boolean;
  onlyFolders: boolean;
  matches(names: string[]): boolean;
}

export type IgnoreRules = readonly Rule[];

function rulesIn(call: CallContext, folder: string, name: string): Rule[] {
  const file = path.join(folder, name);
  const verdict = statOf(file) && call.peek({ kind: "read", path: file });
  if (!verdict || verdict.denial || verdict.taints) return [];
  const read = ({ at }: { at: string }) => headOf(path.join(at, path.basename(file)), MAX_FILE_BYTES);
  const lines = decodeText(attempt(() => withHeld(path.dirname(file), read)) ?? new Uint8Array()).split("\n");
  return lines
    .map((line) => line.trimEnd())
    .filter((line) => line !== "" && !line.startsWith("#") && line.length <= MAX_RULE_LENGTH)
    .slice(0, MAX_RULES)
    .map((line) => ({
      depth: folder.split(path.sep).length,
      negated: line.startsWith("!"),
      onlyFolders: line.endsWith("/"),
      // `dist/**` covers what is in that folder and not the folder, so a later line can take a name in it back.
      matches: pathMatcher(line.replace(/^!|\/$/g, "").replace(/\/\*\*$/, "/**/*")),
    }));
}

/** The rules that hold in a folder, given those of the folder above it. */
export function rulesFor(call: CallContext, folder: string, above: IgnoreRules): IgnoreRules {
  const own = [...rulesIn(call, folder, ".git/info/exclude"), ...rulesIn(call, folder, ".gitignore")];
  return own.length > 0 ? [...above, ...own].slice(0, MAX_RULES) : above;
}

/** The rules that a folder inherits, as far as the caller may read them. */
export const rulesAbove = (call: CallContext, folder: string): IgnoreRules =>
  between(path.parse(folder).root, folder).reduce<IgnoreRules>((rules, each) => rulesFor(call, each, rules), []);

export function isIgnored(rules: IgnoreRules, real: string, isFolder: boolean): boolean {
  const names = real.split(path.sep);
  const last = rules.findLast((rule) => (isFolder || !rule.onlyFolders) && rule.matches(names.slice(rule.depth)));
  return last !== undefined && !last.negated;
}
