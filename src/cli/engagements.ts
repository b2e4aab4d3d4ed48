import type { Command } from "commander";
import { duration } from "../lib/duration.ts";
import { usage } from "../lib/errors.ts";
import type { EngagementSummary } from "../operator/packs/engagements.ts";
import { parseJson } from "../protocol/json.ts";
import { readInput, readKeyFile, typedTime } from "./arguments.ts";
import { command, JSON_FLAG, jsonText, operate, print, removeCommand, show, shows, tableOr, warn } from "./common.ts";
import { commaList } from "./grant-flags.ts";

const RULES_VERSION = 1;
const EXAMPLE = "audit --targets 192.168.1.0/24:443 --until 8h | postern engagement add -";

const iso = (time: number): string => new Date(time).toISOString().replace(/\.\d+/, "");

const engagementLines = (all: EngagementSummary[]): string[] =>
  tableOr("There are no rules of engagement, so security_run runs nothing.", all, (one) => ({
    NAME: one.name,
    STATE: one.state,
    FROM: iso(one.from),
    UNTIL: iso(one.until),
    SIGNER: one.signer ?? "",
    ENTRIES: one.entries.join(","),
    TARGETS: one.targets.join(","),
  }));

type SignFlags = { targets: string[]; entries?: string[]; from?: string; until: string; for?: string };

export function engagementCommands(program: Command): void {
  const engagement = command(
    program,
    "engagement",
    "Sign and add the rules of engagement for security_run.",
    `sign ${EXAMPLE}`,
  );

  command(engagement, "sign <name>", "Print signed rules. They hold once they are added.", EXAMPLE)
    .requiredOption("--targets <list>", "your own hosts or ranges, each with :port (else 80 and 443)", commaList)
    .requiredOption("--until <time>", "when they end: a time, or a length such as 8h")
    .option("--from <time>", "when they begin (default: now)")
    .option("--entries <list>", "the assessments that they allow (default: all)", commaList)
    .option("--for <file>", "the `postern id` of the device that will run them (default: this one)")
    .action(async (name: string, { targets, entries = ["*"], ...flags }: SignFlags) => {
      const from = flags.from === undefined ? undefined : typedTime(flags.from, "");
      const until = duration.safeParse(flags.until).data ?? typedTime(flags.until, "8h, ");
      const device = flags.for === undefined ? undefined : await readKeyFile(flags.for);
      const signed = await operate("engagementSign", { name, targets, entries, from, until, device });
      print(jsonText({ version: RULES_VERSION, ...signed }));
    });

  command(engagement, "add <file>", "Put signed rules in force. - is stdin.", "audit.json")
    .option(...JSON_FLAG)
    .action(async (file: string, options) => {
      const text = await readInput(file);
      if (!text?.trim()) throw usage(`There are no rules in ${file}. Make them with: postern engagement sign`);
      const { version, ...signed } = Object(parseJson(text));
      if (version > RULES_VERSION) throw usage("Those rules were signed by a newer postern. Upgrade this one.");
      const added = await operate("engagementAdd", { engagement: signed });
      show(options, added, () => [
        ...engagementLines([added]),
        `A caller needs them in its grant too: postern grant PEER --add --tools 'security_run,job_*' --hosts LIST`,
      ]);
      if (added.state !== "in force") warn(`Warning: by device time they are ${added.state}. See: postern clock`);
    });

  shows(
    command(engagement, "list", "List the rules, and whether each is in force."),
    "engagementList",
    engagementLines,
  );

  removeCommand(engagement, "engagementRemove", "Withdraw rules, and end what runs under them.", "audit");
}
