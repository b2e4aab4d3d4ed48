import type { Command } from "commander";
import { flagsSchema, type GrantFlags } from "../home/config/grant-flags.ts";
import { usage } from "../lib/errors.ts";
import { table } from "../lib/text.ts";
import { LIMIT_NAMES, MODES, type Permissions } from "../trust/grant.ts";
import { LEVELS } from "../trust/labels/labels.ts";
import { devicePath } from "./common.ts";

/** For a flag that may be given more than once. */
export const repeated = (value: string, before: string[] = []): string[] => [...before, value];

export const commaList = (value: string, before: string[] = []): string[] => [
  ...before,
  ...value
    .split(",")
    .map((item) => item.trim())
    .filter(Boolean),
];

export const pathList = (value: string, before?: string[]): string[] => commaList(value, before).map(devicePath);

function pair(text: string): [string, string] {
  const at = text.indexOf("=");
  if (at < 1) throw usage(`"${text}" needs the form NAME=VALUE.`);
  return [text.slice(0, at), text.slice(at + 1)];
}

export function limits(value: string, before: object = {}): object {
  const pairs = commaList(value).map(pair);
  return { ...before, ...Object.fromEntries(pairs.map(([name, amount]) => [name, Number(amount)])) };
}

export const variable = (value: string, before: object = {}): object => ({
  ...before,
  ...Object.fromEntries([pair(value)]),
});

/** An empty value names no folder. As a path it would be the current one, which an unset variable must not grant. */
export const folders =
  (folder: (typed: string) => string) =>
  (dir: string, before: string[] = []): string[] =>
    dir === "" ? before : repeated(folder(dir), before);

/** The flags that can narrow a grant. `folder` reads a path: one on a peer is not resolved here. */
export const withNarrowingFlags = (command: Command, folder: (typed: string) => string = String): Command =>
  command
    .option("--role <role>", "reader, coder, maintainer, approver, carried, or one from the config")
    .option("--tools <list>", "tool names, which may end in *", commaList)
    .option("--read <dir>", "a readable folder (repeatable)", folders(folder))
    .option("--write <dir>", "a writable folder (repeatable)", folders(folder))
    .option("--hosts <list>", "names, *.names, *, addresses or ranges, each with an optional :port", commaList)
    .option("--sockets <list>", "Unix sockets that commands may connect to", (list, before: string[] = []) => [
      ...before,
      ...commaList(list).map(folder),
    ])
    .option("--models <list>", "models from the config", commaList)
    .option("--peers <list>", "peers that it may hand work to", commaList)
    .option("--commands <list>", "the only programs that commands may start, such as 'ls,git log'", commaList)
    .option("--units <list>", "systemd units that it may read or restart", commaList)
    .option("--streams <list>", "live sources from the config", commaList)
    .option("--devices <list>", "device nodes that commands may open", commaList)
    .option("--secret-files <list>", "labelled files, such as .env, that commands may read", commaList)
    .option("--limits <list>", `NAME=NUMBER, of ${LIMIT_NAMES.join(", ")}`, limits)
    .option("--clearance <level>", LEVELS.join(", "))
    .option("--compartments <list>", "compartments that it is cleared for", commaList)
    .option("--mode <mode>", MODES.join(", "))
    .option("--expires <time>", "how long it lasts, such as 8h");

/** The flags of a grant on this device. */
export const withGrantFlags = (command: Command, folder = devicePath): Command =>
  withNarrowingFlags(command, folder)
    .option("--tool-folders <list>", "read-only folders of programs, for commands", (value, before: string[] = []) => [
      ...before,
      ...commaList(value).map(folder),
    ])
    .option("--env <name=value>", "a variable for commands (repeatable)", variable);

const KEYS = ["role", ...flagsSchema.keyof().options] as const;

/** Picks a grant's flags out of a command's options. */
export const grantFlagsOf = (options: GrantFlags): GrantFlags =>
  Object.fromEntries(KEYS.filter((key) => options[key] !== undefined).map((key) => [key, options[key]]));

export function permissionLines(powers: Partial<Permissions>): string[] {
  const given = Object.entries(powers).filter(([, value]) => value !== undefined);
  const rows = given.map(([key, value]) => {
    if (key === "expires") return [key, new Date(Number(value)).toISOString()];
    if (typeof value !== "object") return [key, String(value ?? "")];
    return [key, (Array.isArray(value) ? value : Object.entries(value).map((entry) => entry.join("="))).join(", ")];
  });
  return table(rows.filter(([, value]) => value).map(([key, value = ""]) => [`  ${key}`, value]));
}
