/** Controls, format characters (bidi, zero width, tags), line separators and other code points that draw nothing. */
const HIDDEN = /[\p{Cc}\p{Cf}\p{Cs}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}]/gu;
const NAMED: Record<string, string> = { "\n": "\\n", "\r": "\\r", "\t": "\\t" };

const escaped = (character: string): string => NAMED[character] ?? `\\u{${character.codePointAt(0)?.toString(16)}}`;

/** Someone else's text as one line, with everything that could steer a terminal or hide from a reader spelled out. */
export const oneLine = (text: string): string => text.replace(HIDDEN, escaped);

/** As `oneLine`, but line breaks and tabs stay. Show it behind a margin, so that it cannot forge a line. */
export const visible = (text: string): string =>
  text.replace(HIDDEN, (character) => (character === "\n" || character === "\t" ? character : escaped(character)));

/** Truncates to `max` characters, and says how many were cut. It never cuts between the halves of a surrogate pair. */
export function clip(text: string, max: number): string {
  if (text.length <= max) return text;
  const end = (text.codePointAt(max - 1) ?? 0) > 0xffff ? max - 1 : max;
  return `${text.slice(0, end)}… (${text.length - end} more characters)`;
}

/** One shell word, for commands that a message tells the reader to run. */
export const quoted = (word: string): string =>
  /^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`;

/** Rows as lines, in aligned columns. */
export function table(rows: string[][]): string[] {
  const widths = (rows[0] ?? []).map((_, column) => Math.max(...rows.map((row) => row[column]?.length ?? 0)));
  return rows.map((row) =>
    row
      .map((cell, column) => cell.padEnd(widths[column] ?? 0))
      .join("  ")
      .trimEnd(),
  );
}

/** The likeliest intended candidate: one that contains `word`, or differs in at most a third of its characters. */
function nearest(word: string, candidates: readonly string[]): string | undefined {
  const typed = word.slice(0, 64).toLowerCase();
  const isPartOf = (candidate: string): boolean => typed.length > 2 && candidate.toLowerCase().includes(typed);
  return candidates
    .map((candidate) => ({ candidate, cost: distance(typed, candidate) }))
    .filter(({ candidate, cost }) => cost <= Math.max(1, typed.length / 3) || isPartOf(candidate))
    .sort((a, b) => a.cost - b.cost)[0]?.candidate;
}

/** A sentence to follow "there is no such thing": the nearest candidate if one is near, else `otherwise`. */
export function didYouMean(word: string, candidates: readonly string[], otherwise = known(candidates)): string {
  const meant = nearest(word, candidates);
  return meant === undefined ? otherwise : `Did you mean ${meant}?`;
}

/** As `didYouMean`, for a key in a file, which is shown in quotes. */
export function keyMeant(key: string, keys: readonly string[]): string {
  const meant = nearest(key, keys);
  return meant === undefined ? known(keys) : `Did you mean "${meant}"?`;
}

const known = (names: readonly string[]): string => `Known: ${clip(names.join(", "), 400) || "none"}.`;

/** Edit distance that ignores case, and counts a swap of neighbours as one edit. */
export function distance(one: string, other: string): number {
  const [a, b] = [one.toLowerCase(), other.toLowerCase()];
  let before: number[] = [];
  let row = Array.from({ length: b.length + 1 }, (_, index) => index);
  for (let i = 0; i < a.length; i++) {
    const next = [i + 1];
    for (let j = 0; j < b.length; j++) {
      const swapped = a[i] === b[j - 1] && a[i - 1] === b[j] ? (before[j - 1] ?? 0) + 1 : Infinity;
      next.push(Math.min((next[j] ?? 0) + 1, (row[j + 1] ?? 0) + 1, (row[j] ?? 0) + (a[i] === b[j] ? 0 : 1), swapped));
    }
    [before, row] = [row, next];
  }
  return row[b.length] ?? 0;
}
