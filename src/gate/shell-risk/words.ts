// What can be known of a word before the shell expands it.
import type { Word, WordPart } from "unbash";
import type { Risk } from "../../trust/effects.ts";

export interface Arg {
  /** Without its quotes. An expansion stays as it was written. */
  value: string;
  /** The program gets exactly `value`. */
  known: boolean;
  /** It could expand to a flag that is not written. */
  mayBeFlag?: boolean;
  /** It could expand to several words. */
  many?: boolean;
  /** It is a glob, and expands to every file that matches. */
  wildcard?: boolean;
}

/** Collects the score of a command line as it is parsed. */
export interface Scorer {
  raise(risk: Risk): void;
  /** It does something that the table does not score. */
  unjudged(): void;
  /** As `unjudged`, and it may start a program that is not named in it. */
  opaque(): void;
  /** It starts this command. */
  command(words: readonly Arg[], input?: Arg): void;
  /** It has a shell read this text. */
  script(text: Arg): void;
}

/** Scores one program's arguments. `input` is a here-document or here-string. */
export type Rule = (args: readonly Arg[], scorer: Scorer, input?: Arg) => void;

const isLiteral = (part: WordPart): boolean =>
  part.type === "Literal" ||
  part.type === "SingleQuoted" ||
  (part.type === "AnsiCQuoted" && !part.value.includes("\0"));

/** Whether it can end the word and begin another with any text. */
function splits(part: WordPart): boolean {
  if (part.type === "DoubleQuoted") return part.parts.some((inner) => !isLiteral(inner) && inner.text.includes("@"));
  if (part.type === "BraceExpansion" || part.type === "ExtendedGlob" || part.type === "Glob") {
    return /[$`]/.test(part.text);
  }
  return !isLiteral(part) && part.type !== "ProcessSubstitution";
}

export function argOf({ value, parts = [] }: Word): Arg {
  const flat = parts.flatMap((part): readonly WordPart[] => (part.type === "DoubleQuoted" ? part.parts : [part]));
  if (flat.every(isLiteral)) return { value, known: true };
  const first = flat.find((part) => !isLiteral(part) || ("value" in part && part.value !== ""));
  const safeStart = first && (first.type === "ProcessSubstitution" || (isLiteral(first) && !value.startsWith("-")));
  const wildcard = parts.some(({ type }) => type === "Glob" || type === "ExtendedGlob");
  const split = parts.some(splits);
  const many = split || wildcard || parts.some(({ type }) => type === "BraceExpansion");
  return { value, known: false, mayBeFlag: split || !safeStart, many, wildcard };
}

/** Whether any of these flags is given, also in a cluster (`-rf`) or shortened (`--rec`). */
export function has(args: readonly Arg[], flags: string): boolean {
  const wanted = flags.split(" ");
  return args.some(({ value }) => {
    const [, long, cluster] = /^(--[\w-]+)|^-(\w+)/.exec(value) ?? [];
    return wanted.some((flag) =>
      long ? flag.startsWith(long) : flag.length === 2 && cluster?.includes(flag.slice(1)),
    );
  });
}

export const operands = (args: readonly Arg[]): Arg[] => args.filter(({ value }) => !value.startsWith("-"));

export const hidesFlag = (args: readonly Arg[]): boolean => args.some(({ mayBeFlag }) => mayBeFlag);

/** The flags that make a program riskier, and those with which it `runs` another that is named in their value. */
type Flags = Partial<Record<"R1" | "R2" | "unjudged" | "runs", string>>;

export const rule =
  (base: Risk | "unjudged", flags?: Flags): Rule =>
  (args, scorer) => {
    if (base === "unjudged") scorer.unjudged();
    else scorer.raise(base);
    if (!flags) return;
    for (const risk of ["R1", "R2"] as const) if (flags[risk] && has(args, flags[risk])) scorer.raise(risk);
    if (hidesFlag(args) || (flags.unjudged && has(args, flags.unjudged))) scorer.unjudged();
    if (flags.runs && (hidesFlag(args) || has(args, flags.runs))) scorer.opaque();
  };

/** A table from rows whose key lists several names. */
export const table = (rows: Record<string, Rule>): Map<string, Rule> =>
  new Map(Object.entries(rows).flatMap(([names, row]) => names.split(" ").map((name) => [name, row] as const)));
