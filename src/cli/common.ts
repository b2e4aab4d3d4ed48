// What the command groups share.
import type { Command } from "commander";
import type { operate as operateOn } from "../device/operate.ts";
import type { Home } from "../home/home.ts";
import { codeOf, Failure, messageOf, usage } from "../lib/errors.ts";
import { typedPath } from "../lib/fs/user-path.ts";
import { oneLine, table, visible } from "../lib/text.ts";
import type { ActionName, InputOf, OutputOf } from "../operator/actions.ts";
import { adviceFields, adviceOn, DeviceFailure } from "../protocol/operator.ts";
import { globalFlags, ownHome, remoteRun } from "./context.ts";

/** The home that the command acts on. A command that needs it cannot run with --on, which names another device. */
export function home(): Home {
  if (remoteRun()) throw usage("This command works only on the machine where it is typed. Leave out --on.");
  return ownHome();
}

/** A path on the device that the command acts on. With --on, that device expands a leading `~`. */
export function devicePath(typed: string): string {
  if (globalFlags.on === undefined) return typedPath(typed);
  if (/^(\/|~(\/|$))/.test(typed)) return typed;
  throw usage(`With --on, "${typed}" is a path on that device. Give it in full, or in quotes from '~/' on.`);
}

/** Performs an operator's action: on the home, or on the device that --on names. */
export async function operate<Name extends ActionName>(
  action: Name,
  input: InputOf<Name>,
  emit?: Parameters<typeof operateOn>[3],
): Promise<OutputOf<Name>> {
  const remote = remoteRun();
  if (remote) return (await remote.operate(action, input, { emit })) as OutputOf<Name>;
  return (await import("../device/operate.ts")).operate(home(), action, input, emit);
}

/** Adds a subcommand. Its help ends with an example: its full name, then each line of `exampleArguments`. */
export function command(parent: Command, syntax: string, description: string, exampleArguments = ""): Command {
  const added = parent.command(syntax).description(description);
  const name = [parent.parent, parent, added].flatMap((one) => one?.name() ?? []).join(" ");
  const examples = exampleArguments.split("\n").map((line) => `  ${name} ${line}`.trimEnd());
  return added.addHelpText("after", `\nExample:\n${examples.join("\n")}`);
}

export const JSON_FLAG = ["--json", "print JSON"] as const;

/** Makes a command print the output of an action that takes no input: as lines, or with --json as JSON. */
export const shows = <Name extends ActionName>(
  command: Command,
  action: Name,
  lines: (output: OutputOf<Name>) => string[],
): Command =>
  command.option(...JSON_FLAG).action(async (options) => show(options, await operate(action, {} as never), lines));

/** Adds `remove <name>` to a group of commands. */
export function removeCommand(
  group: Command,
  action: `${"peer" | "token" | "secret" | "connector" | "pack" | "engagement"}Remove`,
  description: string,
  exampleName: string,
): void {
  command(group, "remove <name>", description, exampleName).action(async (name: string) => {
    await operate(action, { name });
    print(`Removed ${name}.`);
  });
}

/** All output goes through this, so that the answers of several devices can be grouped. Returns as a stream does. */
export function write(stream: "stdout" | "stderr", text: string): boolean {
  const collect = remoteRun()?.write;
  collect?.(stream, text);
  return collect !== undefined || process[stream].write(text);
}

/** Sets the exit code of this run of the command. */
export function exitWith(code: number): void {
  (remoteRun() ?? process).exitCode = code;
}

/** Whether someone is at the terminal, and the command may ask them a question. */
export const isAttended = (): boolean => process.stdin.isTTY && process.stdout.isTTY && !remoteRun()?.write;

/** Stands for the device in the advice of a run beside others, so that equal answers can be grouped. */
export const EACH_DEVICE = "EACH-DEVICE";

function adviceTarget(): string | undefined {
  const remote = remoteRun();
  return remote?.write ? EACH_DEVICE : remote?.name;
}

/** With --on, a command in advice gets that flag too. */
export const advice = (text: string): string => adviceOn(text, adviceTarget());

/** Prints lines, with control characters and line breaks escaped. */
export const print = (...lines: string[]): void => printLines(lines.map(advice));

/** As `print`, for a caller's own words, in which no command is rewritten, or for very many lines. */
export const printLines = (lines: string[]): void =>
  void write("stdout", lines.map((line) => `${oneLine(line)}\n`).join(""));

export const warn = (message: string): void => void write("stderr", `${visible(advice(message))}\n`);

/** The next step after a fault of the disk, which any command can meet. */
const NEXT: Record<string, string> = {
  ENOSPC: ". Free some space, and run this again.",
  EROFS: ". Mount it writable, and run this again. A home must lie where postern can write its journal.",
};

/** Reports the error that ended a command. */
export function failed(error: unknown): void {
  const message = `postern: ${messageOf(error)}${NEXT[codeOf(error) ?? ""] ?? ""}`;
  write("stderr", `${visible(error instanceof DeviceFailure ? advice(message) : message)}\n`);
  exitWith(error instanceof Failure ? error.exit : 1);
}

export function warnAll(warnings: readonly string[]): void {
  for (const warning of warnings) warn(`Warning: ${warning}`);
}

/** Writes untrusted content: unchanged to a pipe, and with control characters escaped to a terminal. */
export const printContent = (text: string): void =>
  void write("stdout", process.stdout.isTTY ? visible(text.replaceAll("\r\n", "\n")) : text);

/** JSON in which every hidden character is escaped, so that it is as safe to look at as to parse. */
export const jsonText = (value: unknown, indent?: number, replacer?: ReturnType<typeof adviceFields>): string =>
  JSON.stringify(value ?? null, replacer, indent).replace(/[^\n -~]/gu, (character) =>
    oneLine(character) === character
      ? character
      : character.replace(/[\s\S]/g, (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`),
  );

/** Prints a value as JSON if that was asked for, and else as lines. */
export const show = <T>(options: { json?: boolean }, value: T, lines: (value: T) => string[]): void =>
  showExact(options, value, () => lines(value).map(advice));

/** As `show`, for lines that quote a caller's commands, which must not be taken for advice. */
export function showExact<T>(options: { json?: boolean }, value: T, lines: (value: T) => string[]): void {
  if (options.json) write("stdout", `${jsonText(value, 2, adviceFields(adviceTarget()))}\n`);
  else printLines(lines(value));
}

/** A table with a row for each item, and the rows' keys as headings. With no items, it is the line `none`. */
export function tableOr<T>(none: string, items: T[], rowOf: (item: T) => Record<string, unknown>): string[] {
  const rows = items.map(rowOf);
  return rows[0] ? table([Object.keys(rows[0]), ...rows.map((row) => Object.values(row).map(String))]) : [none];
}

/** A subcommand's hook: refuses its parent's flags, other than `usable`, which it would accept and ignore. */
export function refuseParentFlags(...usable: string[]): (subcommand: Command) => void {
  return (subcommand) => {
    const { parent } = subcommand;
    const given = parent?.options.find((option) => {
      const name = option.attributeName();
      return parent.getOptionValueSource(name) === "cli" && !usable.includes(name);
    });
    if (given) throw usage(`${given.long} does not apply to: postern ${parent?.name()} ${subcommand.name()}`);
  };
}
