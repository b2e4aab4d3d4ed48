// Replacements for two String methods whose worst case in V8 is too costly on a long text that a caller chose.

const SLICE = 64 * 1024;
/** V8 uses Boyer-Moore on at most this much of a needle. A longer one can take the product of the two lengths. */
const SHORT_NEEDLE = 250;

/** As `replaceAll("\n", …)`, which takes some 30 bytes for each line until it has finished. */
export function replaceNewlines(text: string, replacement: string, newline: string | RegExp = "\n"): string {
  if (replacement === newline) return text;
  let replaced = "";
  for (let at = 0, end = 0; at < text.length; at = end) {
    end = text.indexOf("\n", at + SLICE) + 1 || text.length;
    replaced += text.slice(at, end).split(newline).join(replacement);
  }
  return replaced;
}

/** As `indexOf`, in linear time: Knuth, Morris and Pratt's search. */
export function finderOf(needle: string): (text: string, from?: number) => number {
  if (needle.length <= SHORT_NEEDLE) return (text, from) => text.indexOf(needle, from);
  /** For each length of a partial match, the length that still matches once the next character has failed. */
  const fallback = new Int32Array(needle.length + 1);
  const extended = (length: number, code: number): number => {
    let matched = length;
    while (matched > 0 && needle.charCodeAt(matched) !== code) matched = fallback[matched] as number;
    return needle.charCodeAt(matched) === code ? matched + 1 : 0;
  };
  for (let at = 1; at < needle.length; at++) fallback[at + 1] = extended(fallback[at] as number, needle.charCodeAt(at));
  return (text, from = 0) => {
    for (let [at, matched] = [from, 0]; at < text.length; at++) {
      matched = extended(matched, text.charCodeAt(at));
      if (matched === needle.length) return at + 1 - matched;
    }
    return -1;
  };
}
