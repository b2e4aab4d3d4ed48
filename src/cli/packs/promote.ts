import type { Command } from "commander";
import { command, JSON_FLAG, operate, show } from "../common.ts";

export function promoteCommand(connector: Command): void {
  command(
    connector,
    "promote <name> <tool>",
    "Publish an approved tool as a versioned skill.",
    "postern connector promote notes search --as find_notes",
  )
    .option("--as <skill>", "the skill's name (default: the tool's)")
    .option(...JSON_FLAG)
    .action(async (name: string, tool: string, options: { as?: string; json?: boolean }) =>
      show(options, await operate("connectorPromote", { connector: name, tool, as: options.as }), (made) => [
        `${made.isNew ? "Published" : "Already published:"} ${made.skill}, version ${made.version}.`,
        `Its procedure is ${made.file}`,
        `It grants nothing, so a peer needs both: postern grant PEER --add --tools ${made.skill},${made.tool}`,
      ]),
    );
}
