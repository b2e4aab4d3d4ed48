// A caller's glob is matched on the event loop, so matching never backtracks past the latest wildcard.

/** Matches one path segment. `undefined` means `**`. */
type Segment = RegExp | undefined;

/** A lookahead with a backreference acts as an atomic group: each run between two stars keeps its first match. */
function compileSegment(glob: string): Segment {
  if (glob === "**") return undefined;
  const [first, ...rest] = glob
    .split(/\*+/)
    .map((run) => run.replace(/[\\^$.+()[\]{}|]/g, "\\$&").replaceAll("?", "."));
  const last = rest.pop();
  const middle = rest.map((run, index) => `(?=(.*?${run}))(?:\\${index + 1})`).join("");
  return new RegExp(`^${first}${middle}${last === undefined ? "$" : `.*${last}$`}`, "su");
}

function matches(pattern: Segment[], names: string[]): boolean {
  let [p, i, star, resume] = [0, 0, -1, 0];
  while (i < names.length) {
    if (p < pattern.length && !pattern[p]) [star, resume] = [p++, i];
    else if (pattern[p]?.test(names[i] as string)) [p, i] = [p + 1, i + 1];
    else if (star < 0) return false;
    else [p, i] = [star + 1, ++resume];
  }
  return pattern.slice(p).every((rest) => !rest);
}

/** The supported syntax: `*`, `?`, `**` and one `{a,b}`. */
export const GLOB = /^[^[\]{}!]*(\{[^[\]{}]*\}[^[\]{}]*)?$/;

/** A glob without a slash matches the base name, at any depth. */
export function globMatcher(glob: string | undefined): (name: string) => boolean {
  if (glob === undefined) return () => true;
  const [before, choices = "", after = ""] = (glob.includes("/") ? glob.replace(/^\.\//, "") : `**/${glob}`).split(
    /[{}]/,
  );
  const patterns = [...new Set(choices.split(","))].map((choice) =>
    `${before}${choice}${after}`.split("/").map(compileSegment),
  );
  return (name) => patterns.some((pattern) => matches(pattern, name.split("/")));
}
