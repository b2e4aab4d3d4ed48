// A caller's glob is matched on the event loop, so matching never backtracks past the latest wildcard.
import { attempt } from "../lib/errors.ts";

/** How many patterns a glob's braces may expand to. */
export const MAX_ALTERNATIVES = 64;

/** Matches one path segment in any of its readings. `undefined` means `**`. */
type Segment = RegExp[] | undefined;

const TOKEN = /\\.|\[[!^]?\]?[^\]]*\]|./gsu;

const escaped = (text: string): string => text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");

/** A lookahead with a backreference acts as an atomic group: each run between two stars keeps its first match. */
function compile(tokens: string[], withClasses: boolean): RegExp | undefined {
  const runs = [""];
  for (const token of tokens) {
    const [, not, members] = (withClasses && /^\[([!^]?)(.+)\]$/su.exec(token)) || [];
    if (token === "*") runs.push("");
    else if (members) runs[runs.length - 1] += `[${not && "^"}${escaped(members)}]`;
    else runs[runs.length - 1] += token === "?" ? "." : escaped(token.replace(/^\\(?=.)/su, ""));
  }
  const [first, ...rest] = runs;
  const last = rest.pop();
  const middle = rest.map((run, index) => `(?=(.*?${run}))(?:\\${index + 1})`).join("");
  return attempt(() => new RegExp(`^${first}${middle}${last === undefined ? "$" : `.*${last}$`}`, "su"));
}

/** Brackets are a set of characters, as in `*.[ch]`, and also stand for themselves, as in the folder `[id]`. */
function compileSegment(glob: string): Segment {
  if (glob === "**") return undefined;
  const tokens = glob.match(TOKEN) ?? [];
  return (glob.includes("[") ? [false, true] : [false]).flatMap((withClasses) => compile(tokens, withClasses) ?? []);
}

function matches(pattern: Segment[], names: string[]): boolean {
  let [p, i, star, resume] = [0, 0, -1, 0];
  while (i < names.length) {
    if (p < pattern.length && !pattern[p]) [star, resume] = [p++, i];
    else if (pattern[p]?.some((reading) => reading.test(names[i] as string))) [p, i] = [p + 1, i + 1];
    else if (star < 0) return false;
    else [p, i] = [star + 1, ++resume];
  }
  return pattern.slice(p).every((rest) => !rest);
}

/** Expands `{a,b}`. Braces with no comma stand for themselves. Stops once there are too many. */
export function alternativesOf(glob: string): string[] {
  const all = new Set([glob]);
  for (const each of all) {
    const [, before, choices, after] = /^(.*?)(?<!\\)\{([^{}]*,[^{}]*)\}(.*)$/s.exec(each) ?? [];
    if (choices === undefined) continue;
    all.delete(each);
    for (const choice of choices.split(",")) all.add(`${before}${choice}${after}`);
    if (all.size > MAX_ALTERNATIVES) break;
  }
  return [...all];
}

/** Matches the parts of a relative path. A glob without a slash matches the last part, at any depth. */
export function pathMatcher(glob: string): (names: string[]) => boolean {
  const pattern = (glob.includes("/") ? glob.replace(/^\.?\//, "") : `**/${glob}`).split("/").map(compileSegment);
  return (names) => matches(pattern, names);
}

/** As `pathMatcher`, with braces and a leading `!`. Composed and decomposed letters match each other. */
export function globMatcher(glob: string | undefined): (name: string) => boolean {
  if (glob === undefined) return () => true;
  const negated = glob.startsWith("!");
  const matchers = alternativesOf(glob.slice(Number(negated)).normalize()).map((each) =>
    pathMatcher(each.replace(/\/$/, "/**")),
  );
  return (name) => {
    const names = name.normalize().split("/");
    return matchers.some((matcher) => matcher(names)) !== negated;
  };
}
