import type { Command } from "commander";
import type { Prompt } from "../../connectors/setup/program.ts";
import { typedPath } from "../../lib/fs/user-path.ts";
import type { ConnectorFlags } from "../../operator/connectors/settings.ts";
import { LEVELS } from "../../trust/labels/labels.ts";
import { commaList, folders, limits, variable } from "../grant-flags.ts";

const folder = folders(typedPath);

const risks = (list: string, before: object = {}): object =>
  commaList(list).reduce((all, one) => variable(one.includes("=") ? one : `*=${one}`, all), before);

export const withConnectorFlags = (command: Command): Command =>
  command
    .option("--url <url>", "a server that speaks Streamable HTTP, in place of a command")
    .option("--read <dir>", "a folder that it may read (repeatable)", folder)
    .option("--write <dir>", "a folder that it may write (repeatable)", folder)
    .option("--tool-folders <list>", "read-only folders of programs", (list, before?: string[]) =>
      commaList(list, before).map(typedPath),
    )
    .option("--hosts <list>", "the hosts that it may reach", commaList)
    .option("--env <name=value>", "a variable, or for a URL a header (repeatable)", variable)
    .option("--secret <name=secret>", "the same, with a stored secret as its value (repeatable)", variable)
    .option("--label <level>", `the label of its answers: ${LEVELS.join(", ")} (default: internal)`)
    .option("--compartments <list>", "the compartments of that label", commaList)
    .option("--untrusted", "its answers are untrusted content")
    .option("--no-untrusted", "they are not (the default)")
    .option("--risk <list>", "R0 to R3 for all its tools, or TOOL=RISK, where a name may end in *", risks)
    .option(
      "--may-ask <list>",
      "what it may ask of a caller: elicitation, sampling, roots (default: nothing)",
      commaList,
    )
    .option("--limits <list>", "NAME=NUMBER, of memory_mb, processes, disk_mb, file_mb", limits)
    .option("--timeout <time>", "how long a call may stay silent (default: 5m)")
    .option("--idle <time>", "how long it runs on unused (default: 10m)");

export type ConnectorOptions = ConnectorFlags & { secret?: Record<string, string>; dryRun?: boolean; json?: boolean };

export function connectorFlagsOf(
  { secret, dryRun: _, json: __, ...flags }: ConnectorOptions,
  words: string[],
): ConnectorFlags {
  return { ...flags, secrets: secret, command: words.length > 0 ? words : undefined };
}

export const thisPrompt = (): Prompt => ({ cwd: process.cwd(), path: process.env.PATH ?? "" });
