import type { Command } from "commander";
import { slashed } from "../lib/paths.ts";
import { quoted } from "../lib/text.ts";
import type { OutputOf } from "../operator/actions.ts";
import type { RuleSummary } from "../operator/labels/labels.ts";
import type { Permissions } from "../trust/grant.ts";
import { LEVELS, type Level, showLabel } from "../trust/labels/labels.ts";
import { literalRule } from "../trust/labels/rules.ts";
import { command, devicePath, isAttended, JSON_FLAG, operate, print, show, shows } from "./common.ts";
import { remoteRun } from "./context.ts";
import { commaList } from "./grant-flags.ts";
import { promptLine } from "./prompt.ts";

/** With --on there is none, so a relative path is refused. */
const workingFolder = (typed: string): string => (remoteRun() ? devicePath(typed) : process.cwd());

/** A relative path is resolved against the working directory, whose own name is escaped so that it is no pattern. */
const rulePath = (typed: string): string =>
  /^(\/|~\/|\*\*\/|[A-Za-z]:)/.test(typed)
    ? typed
    : `${literalRule(slashed(workingFolder(typed)))}/${typed.replace(/^\.(\/|$)/, "")}`;

function ruleLines({
  path,
  unit,
  files,
  examples = [],
  partial,
  alsoAt = [],
  missing,
  notes = [],
  ...label
}: RuleSummary): string[] {
  if (files === undefined) return [`the log of ${unit}: ${showLabel(label)}`];
  const count = `${partial ? "at least " : ""}${files} file${files === 1 ? "" : "s"}`;
  const nothing = missing ? "covers nothing: there is no such path" : "covers nothing now";
  return [
    `${path}: ${showLabel(label)}, ${files > 0 ? `covers ${count}` : nothing}`,
    ...examples.map((file) => `  ${file}`),
    ...(files > examples.length ? ["  …"] : []),
    ...alsoAt.map((place) => `  It also covers ${place}, by a link, a rename or a slip of typing.`),
    ...notes.flatMap((note) => note.split("\n")).map((line) => `  ${line}`),
  ];
}

const section = <T>(title: string, items: T[], line: (item: T) => string): string[] =>
  items.length > 0 ? ["", title, ...items.map((item) => `  ${line(item)}`)] : [];

const historyLine = ({ repository, files, fault }: { repository: string; files: string[]; fault?: string }): string =>
  `${repository}: ${fault ? `not checked (${fault})` : files.join(", ")}`;

const listLines = ({ rules, builtIn, links, closed, accepted }: OutputOf<"labelList">): string[] => [
  ...(rules.length > 0
    ? rules.flatMap(ruleLines)
    : ["There is no rule. Add one with: postern label add PATH --level confidential"]),
  ...section("Secret by the built-in rules:", builtIn, String),
  ...section("Labelled through a link:", links, ({ name, real }) => `${real}, as ${name}`),
  ...section("Closed histories:", closed, historyLine),
  ...section("Accepted histories:", accepted, historyLine),
];

const fileLines = (files: string[], present: string[]): string[] =>
  files.map((file) => `  ${file}${present.includes(file) ? " (also as it is now)" : ""}`);

export function labelCommands(program: Command): void {
  const label = command(program, "label", "Say which files are sensitive, and see what each rule covers.", "list");

  command(
    label,
    "add <paths...>",
    "Give paths or patterns a label, and show what each covers.",
    "/srv/app/customers --level confidential",
  )
    .requiredOption("--level <level>", LEVELS.join(", "))
    .option("--compartments <list>", "only callers that are cleared for each of these", commaList)
    .option(...JSON_FLAG)
    .action(async (paths: string[], options: { level: Level; compartments?: string[]; json?: boolean }) => {
      const { level, compartments } = options;
      show(options, await operate("labelAdd", { paths: paths.map(rulePath), level, compartments }), (rules) =>
        rules.flatMap(ruleLines),
      );
    });

  const list = command(
    label,
    "list",
    "Show each rule with what it covers, and what else is labelled in the granted folders.",
  );
  shows(list, "labelList", listLines);

  command(
    label,
    "remove <path>",
    "Remove a rule, a label that came by a link or a rename, or an acceptance.",
    "/srv/app/customers",
  ).action(async (path: string) => print(...(await operate("labelRemove", { path: rulePath(path) }))));

  command(
    label,
    "accept <repository>",
    "List the labelled files in a repository's history, and make those versions readable.",
    "/srv/app",
  )
    .option(...JSON_FLAG)
    .action(async (typed: string, options) =>
      show(options, await operate("labelAccept", { repository: devicePath(typed) }), (histories) =>
        histories.length === 0
          ? [`The history of ${typed} holds no labelled file that is not accepted already.`]
          : histories.flatMap(({ repository, files, present }) => [
              `Callers can now read the versions of these files that the history of ${repository} holds:`,
              ...fileLines(files, present),
              `Change any credential in them that still works. To undo this: postern label remove ${quoted(literalRule(repository))}`,
            ]),
      ),
    );
}

/** At a terminal, asks about each history that is closed to a new grant. */
export async function offerHistories(powers: Permissions | undefined, { json }: { json?: boolean }): Promise<void> {
  if (!powers || json || !isAttended()) return;
  for (const { repository, files, present, relabel, fault, digest } of await operate("labelClosed", { powers })) {
    if (fault) continue;
    print("", `Labelled files in the history of ${repository}:`, ...fileLines(files, present));
    const relabelling =
      relabel.length > 0 ? `, or label the ${relabel.length} tracked as internal? [y/N/label]` : "? [y/N]";
    const answer = (await promptLine(`Accept those versions as readable${relabelling} `)).trim().toLowerCase();
    if (/^y(es)?$/.test(answer)) {
      await operate("labelAccept", { repository, digest });
      print("Accepted.");
    } else if (/^l(abel)?$/.test(answer) && relabel.length > 0) {
      print(...(await operate("labelAdd", { paths: relabel.map(literalRule), level: "internal" })).flatMap(ruleLines));
    } else print("It stays closed.");
  }
}
