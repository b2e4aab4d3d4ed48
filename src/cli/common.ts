// What the command groups share.
import type { Command } from "commander";
import type { operate as operateOn } from "../device/operate.ts";
import { type Home, homeAt } from "../home/home.ts";
import { usage } from "../lib/errors.ts";
import { oneLine, table, visible } from "../lib/text.ts";
import type { ActionName, InputOf, OutputOf } from "../operator/actions.ts";

let homeFlag: string | undefined;

export const setHome = (flag: string | undefined): void => {
  homeFlag = flag;
};

export const home = (): Home => homeAt(homeFlag);

/** Performs an operator's action on the home. */
export async function operate<Name extends ActionName>(
  action: Name,
  input: InputOf<Name>,
  emit?: Parameters<typeof operateOn>[3],
): Promise<OutputOf<Name>> {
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

/** Prints lines, with control characters and line breaks escaped. */
export const print = (...lines: string[]): void => printLines(lines);

/** As `print`, for more lines than a function takes arguments. */
export const printLines = (lines: string[]): void =>
  void process.stdout.write(lines.map((line) => `${oneLine(line)}\n`).join(""));

export const warn = (message: string): void => void process.stderr.write(`${visible(message)}\n`);

export function warnAll(warnings: readonly string[]): void {
  for (const warning of warnings) warn(`Warning: ${warning}`);
}

/** Writes untrusted content: unchanged to a pipe, and with control characters escaped to a terminal. */
export const printContent = (text: string): void =>
  void process.stdout.write(process.stdout.isTTY ? visible(text.replaceAll("\r\n", "\n")) : text);

/** JSON in which every hidden character is escaped, so that it is as safe to look at as to parse. */
export const jsonText = (value: unknown, indent?: number): string =>
  JSON.stringify(value ?? null, null, indent).replace(/[^\n -~]/gu, (character) =>
    oneLine(character) === character
      ? character
      : character.replace(/[\s\S]/g, (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`),
  );

/** Prints a value as JSON if that was asked for, and else as lines. */
export function show<T>(options: { json?: boolean }, value: T, lines: (value: T) => string[]): void {
  if (options.json) process.stdout.write(`${jsonText(value, 2)}\n`);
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
