// Compiles a caller's regular expression, and extracts the literal text that any match must contain.
import { attempt, messageOf } from "../../lib/errors.ts";

/** A shorter literal is in too many lines to save any work. */
const MIN_LITERAL = 2;
const TOKEN = /\\.|\[(?:\\.|[^\]\\])*\]|\{\d+,?\d*\}|./gsu;

/** Accepts `(?i)` as other engines do, and needless escapes such as `\-`, which the `u` flag forbids. */
export function compile(pattern: string, ignoreCase = false): RegExp {
  if (/\[:[a-z]+:\]\]/.test(pattern)) throw new Error("JavaScript has no [[:class:]]. Use \\d, \\s, \\w or a range.");
  const source = pattern.replace(/^\(\?i\)/, "");
  const flags = ignoreCase || source !== pattern ? "is" : "s";
  try {
    return attempt(() => new RegExp(source, `${flags}u`)) ?? new RegExp(source, flags);
  } catch (error) {
    throw new Error(`${messageOf(error)}. Put \\ before a character that is meant as itself.`);
  }
}

/** For each alternative, its longest run of plain characters that `usable` accepts. Undefined if one has none. */
export function literalsOf(source: string, usable: (character: string) => boolean): string[] | undefined {
  const longest = [""];
  let [run, depth, lost] = [[] as string[], 0, false];
  const endRun = (): void => {
    if (run.join("").length > (longest[0] as string).length) longest[0] = run.join("");
    run = [];
  };
  for (const token of source.match(TOKEN) ?? []) {
    // The characters after an escape such as \x or \p are part of it, so stop collecting literals.
    lost ||= /^\\(?![wWdDsSbBt])\w/.test(token);
    const plain = /^(?:\\(\W)|([^\\^$.*+?()[{|]))$/u.exec(token);
    const character = plain?.[1] ?? plain?.[2];
    if (character && depth === 0 && !lost && usable(character)) {
      run.push(character);
      continue;
    }
    if (/^[*?{]/.test(token)) run.pop();
    endRun();
    if (token === "(") depth++;
    if (token === ")") depth--;
    if (token === "|" && depth === 0) longest.unshift("");
  }
  endRun();
  return longest.every((literal) => literal.length >= MIN_LITERAL) ? longest : undefined;
}
