import type { Command } from "commander";
import { type Health, itemLines, settingsLines } from "../../connectors/setup/report.ts";
import type { OutputOf } from "../../operator/actions.ts";
import type { Reviewed, Summary } from "../../operator/connectors/connectors.ts";
import { command, JSON_FLAG, operate, print, show, table } from "../common.ts";
import { commaList } from "../grant-flags.ts";
import { promoteCommand } from "../packs/promote.ts";
import { type ConnectorOptions, connectorFlagsOf, thisPrompt, withConnectorFlags } from "./flags.ts";
import { importCommand } from "./import.ts";

const healthText = ({ state, fault }: Health): string => (fault ? `${state}. ${fault}` : state);

function reportLines({ name, settings, health, items, notes, digest }: Reviewed, saved = true): string[] {
  const waiting = items.filter(({ state }) => state === "new" || state === "changed");
  const flagged = waiting.filter(({ warnings }) => warnings.length > 0).map((item) => item.name);
  const approve = `${waiting.length} of ${items.length} are off until: postern connector approve ${name} --digest ${digest}`;
  return [
    `${name}: ${healthText(health)}`,
    ...settingsLines(settings),
    ...(health.output.length > 0 ? ["  It last printed:", ...health.output.map((line) => `  │ ${line}`)] : []),
    ...items.flatMap((item) => ["", ...itemLines(item)]),
    "",
    ...notes.map((note) => `Warning: ${note}`),
    ...(flagged.length > 0 ? [`Warning: read these again before you approve them: ${flagged.join(", ")}`] : []),
    !saved ? "Nothing was saved." : waiting.length > 0 ? approve : "Nothing waits for approval.",
  ];
}

const listLines = (all: Summary[]): string[] =>
  all.length === 0
    ? ["There is no connector. Add one with: postern connector add NAME -- COMMAND"]
    : table([
        ["NAME", "APPROVED", "NOT APPROVED", "CHANGED SINCE APPROVAL", "HEALTH"],
        ...all.map(({ name, counts, health }) => [
          name,
          ...[counts.approved, counts.new, counts.changed].map(String),
          healthText(health),
        ]),
      ]);

function approvalLines(name: string, { items, waiting }: OutputOf<"connectorApprove">): string[] {
  if (items.length === 0) return [`Nothing of ${name} waits for approval.`];
  if (waiting) {
    const answer = `An approver can answer from their own device with: postern approve ${waiting} --peer DEVICE`;
    return [`Policy needs a second person, so nothing is approved yet. ${answer}`, "Then run this command again."];
  }
  return [
    ...items
      .filter(({ difference, warnings }) => difference || warnings.length > 0)
      .flatMap((item) => itemLines({ ...item, state: "approved" })),
    `Approved ${items.map((item) => item.name).join(", ")}.`,
    `Let a peer use them with: postern grant PEER --add --tools '${name}_*'`,
  ];
}

export function connectorCommands(program: Command): void {
  const example = "postern connector add notes --write /srv/notes -- notes-server --stdio";
  const connector = command(program, "connector", "Put third-party MCP servers behind the gate.", example);

  withConnectorFlags(
    command(connector, "add <name> [command...]", "Discover a server's tools, show them and pin them.", example),
  )
    .option("--template <name>", "start from one of: postern connector templates")
    .option("--dry-run", "show what it offers, and save nothing")
    .option(...JSON_FLAG)
    .action(async (name: string, words: string[], options: ConnectorOptions) => {
      const input = { name, flags: connectorFlagsOf(options, words), prompt: thisPrompt(), dryRun: options.dryRun };
      show(options, await operate("connectorAdd", input), (report) => reportLines(report, !options.dryRun));
    });

  withConnectorFlags(
    command(
      connector,
      "set <name> [command...]",
      "Change its settings. It must then be approved again.",
      "postern connector set notes --hosts api.example.com",
    ),
  )
    .option(...JSON_FLAG)
    .action(async (name: string, words: string[], options: ConnectorOptions) => {
      const input = { name, flags: connectorFlagsOf(options, words), prompt: thisPrompt() };
      show(options, await operate("connectorSet", input), reportLines);
    });

  command(connector, "approve <name>", "Let its new and changed tools be granted.", "postern connector approve notes")
    .option("--tools <list>", "only these; a name may end in *", commaList)
    .option("--digest <digest>", "fail if it has changed since the listing that printed this digest")
    .option(...JSON_FLAG)
    .action(async (name: string, options: { tools?: string[]; digest?: string; json?: boolean }) => {
      const answer = await operate("connectorApprove", { name, tools: options.tools, digest: options.digest });
      show(options, answer, () => approvalLines(name, answer));
      if (answer.waiting) process.exitCode = 1;
    });

  command(connector, "list", "List the connectors, with their health.", "postern connector list")
    .option(...JSON_FLAG)
    .action(async (options) => show(options, await operate("connectorList", {}), listLines));

  command(
    connector,
    "show <name>",
    "Show its settings, health and tools, and what has changed.",
    "postern connector show notes --check",
  )
    .option("--check", "start it, and compare its definitions now")
    .option(...JSON_FLAG)
    .action(async (name: string, options: { check?: boolean; json?: boolean }) => {
      const report = await operate("connectorShow", { name, check: options.check });
      show(options, report, reportLines);
      if (options.check && report.health.fault) process.exitCode = 1;
    });

  command(
    connector,
    "remove <name>",
    "Stop and forget it, and delete what it kept in its sandbox's home.",
    "postern connector remove notes",
  ).action(async (name: string) => {
    await operate("connectorRemove", { name });
    print(`Removed ${name}.`);
  });

  command(
    connector,
    "templates",
    "List the settings that come ready for common servers.",
    "postern connector templates",
  )
    .option(...JSON_FLAG)
    .action(async (options) =>
      show(options, await operate("connectorTemplates", {}), (all) =>
        table(
          all.flatMap(({ name, about, install }) => [
            [name, about],
            ["", install],
          ]),
        ),
      ),
    );

  promoteCommand(connector);
  importCommand(connector);
}
