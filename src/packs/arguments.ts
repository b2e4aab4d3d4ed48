// Typed arguments, and the argument vector that they become.
import path from "node:path";
import * as z from "zod";
import { messageOf, usage } from "../lib/errors.ts";
import type { Effect } from "../trust/effects.ts";
import type { Argument, Runnable } from "./manifest.ts";

const MAX_VALUE_LENGTH = 4096;
const PLACEHOLDER = /\{([a-z][a-z0-9_]*)\}/g;
const INTERPRETER = /^((ba|da|z|k|a|fi)?sh|python[\d.]*|node|perl|ruby|php|lua)$/;
const BEFORE_CODE = /^(-\w*c|-[epr]|--eval)$/;

export type Values = Record<string, string | number | boolean | undefined>;

const argumentsOf = (entry: Runnable): [string, Argument][] => Object.entries(entry.arguments ?? {});

/** The placeholders that postern fills in itself. */
const builtIn = ({ kind }: Runnable): string[] => [
  "pack",
  ...(kind === "assessment" ? ["host", "port", "target"] : []),
];

const isPath = (type: string | undefined): type is "read" | "write" => type === "read" || type === "write";

const placeholdersIn = (word: string): string[] => [...word.matchAll(PLACEHOLDER)].map(([, name = ""]) => name);

function typeOf({ type, choices, pattern, min, max }: Argument): z.ZodType {
  if (type === "boolean") return z.boolean();
  if (type === "integer" || type === "number") {
    const bounds = [...(min === undefined ? [] : [z.gte(min)]), ...(max === undefined ? [] : [z.lte(max)])];
    return (type === "integer" ? z.int() : z.number()).check(...bounds);
  }
  if (choices) return z.enum(choices);
  const text = z
    .string()
    .min(1)
    .max(MAX_VALUE_LENGTH, { abort: true })
    .refine((value) => !value.includes("\0"), "it cannot hold a NUL character");
  return pattern === undefined ? text : text.regex(new RegExp(`^(?:${pattern})$`, "u"));
}

const HINTS: Partial<Record<Argument["type"], string>> = {
  read: "A path in your folders.",
  write: "A path in your writable folders.",
};

export function inputOf(entry: Runnable): z.ZodType<Values> {
  const shape = argumentsOf(entry).map(([name, argument]) => {
    const { type, description = HINTS[type], optional = type === "boolean" } = argument;
    const plain = description ? typeOf(argument).describe(description) : typeOf(argument);
    if (argument.default !== undefined) return [name, plain.default(argument.default)];
    return [name, optional ? plain.optional() : plain];
  });
  return z.strictObject(Object.fromEntries(shape)) as z.ZodType<Values>;
}

/** The effect of each path that was given, by its argument's name. */
export const pathsOf = (entry: Runnable, values: Values): Record<string, Effect> =>
  Object.fromEntries(
    argumentsOf(entry).flatMap(([name, { type }]) =>
      isPath(type) && typeof values[name] === "string" ? [[name, { kind: type, path: values[name] }]] : [],
    ),
  );

/** A word, or a list of words, is left out if it holds an argument that is absent or false. */
export function argvOf(entry: Runnable, given: Values): string[] {
  const declared = new Map(argumentsOf(entry));
  const values = new Map(Object.entries(given));
  const known = (name: string): boolean => declared.has(name) || builtIn(entry).includes(name);
  const knownIn = (word: string): string[] => placeholdersIn(word).filter(known);
  const fill = (word: string): string[] => {
    const [first = ""] = knownIn(word);
    if (values.get(first) === true) return [];
    const filled = word.replace(PLACEHOLDER, (placeholder, name) =>
      known(name) ? String(values.get(name)) : placeholder,
    );
    if (filled.startsWith("-") && !word.startsWith("-") && !declared.get(first)?.choices) {
      throw usage(`${first}: it cannot start with "-", since the program would take it for a flag.`);
    }
    return [filled];
  };
  return entry.run
    .map((words) => [words].flat())
    .filter((words) => words.flatMap(knownIn).every((name) => (values.get(name) ?? false) !== false))
    .flatMap((words) => words.flatMap(fill));
}

function argumentFault(argument: Argument): string | undefined {
  const { type, choices, pattern, min, max } = argument;
  if ((choices || pattern !== undefined) && type !== "string") return '"choices" and "pattern" are for strings';
  if (choices && pattern !== undefined) return 'give "choices" or "pattern", not both';
  if ((min ?? max) !== undefined && type !== "integer" && type !== "number") return '"min" and "max" are for numbers';
  try {
    // Compiled without the anchors too, so that a stray bracket cannot escape them.
    new RegExp(pattern ?? "", "u");
  } catch (error) {
    return messageOf(error);
  }
  return argument.default === undefined || typeOf(argument).safeParse(argument.default).success
    ? undefined
    : "its default is not a value that it takes";
}

function placeholderFault(
  name: string,
  argument: Argument | undefined,
  word: string,
  before: string[],
): string | undefined {
  const placeholder = `{${name}}`;
  if (before.length === 0) return `${placeholder} cannot choose the program`;
  const isCode = BEFORE_CODE.test(before.at(-1) ?? "") && before.some((each) => INTERPRETER.test(path.basename(each)));
  if (isCode || /\s/.test(word)) return `${placeholder} would be pasted into a line of code. Give it a word of its own`;
  if (argument?.type === "boolean" && word !== placeholder)
    return `write a switch as a list, such as ["--flag", "${placeholder}"]`;
  if (/^-+\{/.test(word) && placeholdersIn(word)[0] === name && !argument?.choices)
    return `${placeholder} would name a flag, so it needs "choices"`;
  return undefined;
}

/** What is wrong with an entry's `run` and `arguments`, for its author. */
export function runFault(entry: Runnable): string | undefined {
  const words = entry.run.flat();
  const [program] = entry.run;
  if (typeof program !== "string" || !/^(\/|\{pack\}\/|[^/\s]+$)/.test(program)) {
    return "run: the first word is the program: a bare name, an absolute path, or {pack}/FILE. No shell splits it";
  }
  const declared = new Map(argumentsOf(entry));
  for (const [name, argument] of declared) {
    const fault = builtIn(entry).includes(name)
      ? "postern fills that in. Choose another name"
      : (argumentFault(argument) ??
        (words.flatMap(placeholdersIn).includes(name) ? undefined : `"run" has no {${name}}`));
    if (fault) return `arguments.${name}: ${fault}`;
  }
  for (const [index, word] of words.entries()) {
    const names = placeholdersIn(word);
    for (const name of names.filter((each) => each !== "pack")) {
      const known = declared.has(name) || builtIn(entry).includes(name);
      // Other braces belong to the program, as in awk's {print}.
      if (!known && (word === `{${name}}` || word.endsWith(`={${name}}`))) return `run: "arguments" has no ${name}`;
      const fault = known && placeholderFault(name, declared.get(name), word, words.slice(0, index));
      if (fault) return `run: ${fault}`;
    }
    const folder = names.find((name) => name === "pack" || isPath(declared.get(name)?.type));
    const free = names.find((name) => declared.get(name)?.type === "string" && !declared.get(name)?.choices);
    if (folder && free) return `run: {${free}} could lead out of {${folder}}. Give it "choices", or make it a path`;
  }
  return undefined;
}
