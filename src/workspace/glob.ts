// A caller's glob runs on the event loop, so it is matched with no backtracking past the latest wildcard.

/** A test of one part of a path. `undefined` stands for `**`. */
type Part = RegExp | undefined;

/** A lookahead is never entered again, so each run of characters between two stars stays where it first fits. */
function partOf(glob: string): Part {
  if (glob === "**") return undefined;
  const [first, ...rest] = glob
    .split(/\*+/)
    .map((run) => run.replace(/[\\^$.+()[\]{}|]/g, "\\$&").replaceAll("?", "."));
  const last = rest.pop();
  const middle = rest.map((run, index) => `(?=(.*?${run}))(?:\\${index + 1})`).join("");
  return new RegExp(`^${first}${middle}${last === undefined ? "$" : `.*${last}$`}`, "su");
}

function fits(pattern: Part[], names: string[]): boolean {
  let [p, i, star, resume] = [0, 0, -1, 0];
  while (i < names.length) {
    if (p < pattern.length && !pattern[p]) [star, resume] = [p++, i];
    else if (pattern[p]?.test(names[i] as string)) [p, i] = [p + 1, i + 1];
    else if (star < 0) return false;
    else [p, i] = [star + 1, ++resume];
  }
  return pattern.slice(p).every((rest) => !rest);
}

/** `*`, `?`, `**` and one `{a,b}`. */
export const GLOB = /^[^[\]{}!]*(\{[^[\]{}]*\}[^[\]{}]*)?$/;

/** A glob without a slash is for the last part of a name, at any depth. */
export function globbed(glob: string | undefined): (name: string) => boolean {
  if (glob === undefined) return () => true;
  const [before, choices = "", after = ""] = (glob.includes("/") ? glob.replace(/^\.\//, "") : `**/${glob}`).split(
    /[{}]/,
  );
  const patterns = [...new Set(choices.split(","))].map((choice) =>
    `${before}${choice}${after}`.split("/").map(partOf),
  );
  return (name) => patterns.some((pattern) => fits(pattern, name.split("/")));
}
