// A caller's glob runs on the event loop, so it is matched without the backtracking of a regular expression.

/** The usual greedy match, which only ever goes back to the latest wildcard. */
function fits(pattern: string[], items: string[], wild: string, same: (a: string, b: string) => boolean): boolean {
  let [p, i, star, resume] = [0, 0, -1, 0];
  while (i < items.length) {
    if (pattern[p] === wild) [star, resume] = [p++, i];
    else if (p < pattern.length && same(pattern[p] as string, items[i] as string)) [p, i] = [p + 1, i + 1];
    else if (star < 0) return false;
    else [p, i] = [star + 1, ++resume];
  }
  return pattern.slice(p).every((rest) => rest === wild);
}

const nameFits = (pattern: string, name: string): boolean =>
  fits([...pattern], [...name], "*", (a, b) => a === "?" || a === b);

/** `*`, `?`, `**` and one `{a,b}`. */
export const GLOB = /^[^[\]{}!]*(\{[^[\]{}]*\}[^[\]{}]*)?$/;

/** A glob without a slash is for the last part of a name, at any depth. */
export function globbed(glob: string | undefined): (name: string) => boolean {
  if (glob === undefined) return () => true;
  const [before, choices = "", after = ""] = (glob.includes("/") ? glob.replace(/^\.\//, "") : `**/${glob}`).split(
    /[{}]/,
  );
  const patterns = choices.split(",").map((choice) => `${before}${choice}${after}`.split("/"));
  return (name) => patterns.some((pattern) => fits(pattern, name.split("/"), "**", nameFits));
}
