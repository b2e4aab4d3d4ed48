// The paths that a command line visibly replaces or removes. Undo says what those hold.
import path from "node:path";
import type { Targets } from "../../trust/effects.ts";
import { type Arg, has, operands } from "./words.ts";

/** With more changes of folder than this, a relative path is not followed. */
const MAX_FOLDERS = 4;
const MAX_WORDS = 1000;

const ALL_OPERANDS = new Set("rm unlink shred truncate tee mv gzip gunzip".split(" "));
const LAST_OPERAND = new Set("cp mv ln install rsync".split(" "));
const GIT_DISCARDS = /^(rm|mv|restore|checkout|clean)$/;

/** A word as a path or a glob, or undefined if only the shell can tell. */
function pathOf({ value, known, wildcard }: Arg): string | undefined {
  const isGlob = wildcard && /[*?[]/.test(value) && !/[$`{(]/.test(value);
  return (known || isGlob) && value !== "" && !value.startsWith("~") ? value : undefined;
}

function pathOperands(args: readonly Arg[]): Arg[] {
  const end = args.findIndex(({ value }) => value === "--");
  return end < 0 ? operands(args) : [...operands(args.slice(0, end)), ...args.slice(end + 1)];
}

/** The paths that a command removes, if that is all it does. */
function removedBy(program: string, args: readonly Arg[]): Arg[] | undefined {
  if (program === "rm") return pathOperands(args);
  if (program === "git" && args[0]?.value === "rm")
    return has(args, "--pathspec-from-file") ? undefined : pathOperands(args.slice(1));
  if (program !== "find" || !args.some(({ value }) => value === "-delete")) return undefined;
  const starts = args.slice(
    0,
    args.findIndex(({ value }) => /^[-(!]/.test(value)),
  );
  return starts.length > 0 && !args.some(({ value }) => /^-(exec|ok|follow|files0)/.test(value)) ? starts : undefined;
}

export class TargetCollector {
  readonly #targets: Required<Targets> = { folders: [], written: [], copies: [], removed: [] };
  /** Each removal so far names its paths, and it is known where they start. */
  #isClear = true;

  /** Undefined if the line names none. */
  get targets(): Targets | undefined {
    const { written, copies, removed, ...rest } = this.#targets;
    if (written.length + copies.length + removed.length === 0) return undefined;
    return {
      ...rest,
      written: this.#isClear ? written : [...written, ...removed],
      copies,
      removed: this.#isClear ? removed : undefined,
    };
  }

  written(args: readonly Arg[]): void {
    const { written } = this.#targets;
    for (const arg of args.slice(0, MAX_WORDS - written.length)) written.push(...[pathOf(arg) ?? []].flat());
  }

  /** Returns whether the command only removes the paths that it names. */
  command(program: string, args: readonly Arg[]): boolean {
    const named = pathOperands(args);
    const after = (flag: RegExp): Arg[] => args.filter((_, index) => flag.test(args[index - 1]?.value ?? ""));
    if (/^(cd|pushd)$/.test(program)) this.#enter(named[0]);
    if (program === "git" || program === "env") for (const folder of after(/^-C$/)) this.#enter(folder);
    if (args.some(({ value }) => /^(-execdir|-okdir|--chdir|--work-tree|-C.)/.test(value))) this.#isClear = false;
    const removed = removedBy(program, args);
    if (removed) {
      // git's own pathspecs are globs even when they are quoted.
      const paths = removed.flatMap((arg) =>
        program === "git" && /^:|[*?[]/.test(arg.value) ? [] : (pathOf(arg) ?? []),
      );
      this.#isClear &&= paths.length === removed.length && this.#targets.removed.length + paths.length <= MAX_WORDS;
      this.#targets.removed.push(...paths.slice(0, MAX_WORDS - this.#targets.removed.length));
      return true;
    }
    const isCopy = LAST_OPERAND.has(program) && named.length > 1;
    if (ALL_OPERANDS.has(program) || (/^(sed|perl)$/.test(program) && has(args, "-i --in-place")))
      this.written(isCopy ? named.slice(0, -1) : named);
    const into = isCopy && pathOf(named.at(-1) as Arg);
    for (const source of into
      ? named.slice(0, Math.min(named.length - 1, MAX_WORDS - this.#targets.copies.length))
      : [])
      this.#targets.copies.push({ into: into as string, name: path.posix.basename(pathOf(source) ?? "*") });
    if (program === "git" && GIT_DISCARDS.test(named[0]?.value ?? "")) this.written(named.slice(1));
    if (/^(sort|curl)$/.test(program)) this.written(after(/^(-\w*o|--output)$/));
    if (program === "dd")
      this.written(args.flatMap((arg) => (arg.value.startsWith("of=") ? { ...arg, value: arg.value.slice(3) } : [])));
    return false;
  }

  #enter(folder: Arg | undefined): void {
    const { folders } = this.#targets;
    if (folder?.known && pathOf(folder) && folders.length < MAX_FOLDERS) folders.push(folder.value);
    else this.#isClear = false;
  }
}
