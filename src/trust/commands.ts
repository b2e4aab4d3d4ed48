// Lists of commands. An entry is a program, with any arguments that must come first: `ls`, `git log`, `npm run test*`.
import { nameCovers, pathCovers } from "./grant.ts";

/** A program and its arguments, as a line spells them. An argument that only the shell knows is null. */
export type Invocation = [program: string, ...args: (string | null)[]];

const wordsOf = (entry: string): Invocation => entry.trim().split(/\s+/) as Invocation;

/** For a grant. It allows only what is sure to start with the entry's words. */
export function allowsCommand(entry: string, [program, ...args]: Invocation): boolean {
  const [pattern, ...leading] = wordsOf(entry);
  const hasWord = (word: string | null, at: number): boolean => {
    const arg = args[at];
    return typeof arg === "string" && pathCovers(word as string, arg);
  };
  return entry === program || (pathCovers(pattern, program) && leading.every(hasWord));
}

/** Whether one entry allows all that another does. */
export const entryCovers = (outer: string, inner: string): boolean =>
  outer === inner || allowsCommand(outer, wordsOf(inner));

const isFlag = (word: string | null | undefined): boolean => word?.startsWith("-") === true;

/** `-rf` is `-r` and `-f`, and `--force=yes` is `--force`. */
const flagsIn = (words: readonly (string | null)[]): string[] =>
  words
    .flatMap((word) => (word?.startsWith("-") ? word : []))
    .flatMap((flag) =>
      /^-\w{2,}$/.test(flag) ? [...flag.slice(1)].map((letter) => `-${letter}`) : [flag, flag.replace(/=.*/s, "")],
    );

/** For `policy.denyCommands`. It matches wherever the flags stand, and whatever folder the program is in. */
export function resemblesCommand(entry: string, [program, ...args]: Invocation): boolean {
  const [pattern, ...rest] = wordsOf(entry);
  if (!nameCovers(pattern, program) && !nameCovers(pattern, program.slice(program.lastIndexOf("/") + 1))) return false;
  const wanted = rest.filter((word) => !isFlag(word)) as string[];
  for (const [at, arg] of args.entries()) {
    if (wanted.length === 0 || isFlag(arg)) continue;
    if (arg !== null && nameCovers(wanted[0] as string, arg)) wanted.shift();
    // A word after a flag may be that flag's value, as in `git -C app push`.
    else if (!isFlag(args[at - 1])) return false;
  }
  const given = flagsIn(args);
  return wanted.length === 0 && flagsIn(rest).every((flag) => given.some((each) => nameCovers(flag, each)));
}
