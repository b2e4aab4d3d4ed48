import type { Command } from "commander";
import { messageOf } from "../lib/errors.ts";
import { table } from "../lib/text.ts";
import type { Roster, RosterCaller } from "../operator/grants/roster.ts";
import { describeRecord } from "../operator/journal/describe.ts";
import type { Explanation } from "../operator/journal/explain.ts";
import { showLabel } from "../trust/labels/labels.ts";
import { argumentsOf } from "./arguments.ts";
import { advice, command, exitWith, home, JSON_FLAG, operate, showExact, shows, warn } from "./common.ts";
import { remoteRun } from "./context.ts";

function explanationLines({
  caller,
  tool,
  risk,
  decision,
  layer,
  effects,
  layers,
  refusals = [],
  stopped,
  records = [],
}: Explanation): string[] {
  const walk = layers.flatMap(({ layer, decision, reason = "", next }) => [
    [`  ${layer}`, decision === "allow" ? "pass" : decision, reason],
    ...(next ? [["", "", advice(next)]] : []),
  ]);
  return [
    `${caller} ${tool}, risk ${risk}: ${decision}${layer && !stopped ? ` by ${layer}` : ""}${refusals.length > 0 && !stopped ? ", but refused on the way" : ""}`,
    ...effects.map((effect) => `  ${effect}`),
    "",
    ...table(walk),
    ...(refusals.length > 0 ? ["", stopped ? "It ran, and was stopped:" : "It ran, and was refused on the way:"] : []),
    ...refusals.flatMap(({ layer, reason, next }) => [`  by ${layer}: ${reason}`, `  ${advice(next)}`]),
    ...(records.length > 0 ? ["", ...records.map((record) => `${record.time} ${describeRecord(record)}`)] : []),
  ];
}

const postureOf = ({ posture: { label, tainted, untrusted, searched } }: RosterCaller): string =>
  [tainted && `tainted (${showLabel(label)})`, untrusted && "untrusted", searched && "searched"]
    .filter(Boolean)
    .join(", ") || "clean";

function rosterLines({ off, tools, callers }: Roster): string[] {
  return [
    ...(off.length > 0 ? [`Switched off: ${off.join(", ")}`, ""] : []),
    ...table([
      ["TOOL", "STATUS", "HELD BY"],
      ...tools.map(({ name, status, holders }) => [
        name,
        status === "denied" ? "denied by policy" : status,
        holders.join(", "),
      ]),
    ]),
    "",
    ...table([
      ["CALLER", "STATUS", "MODE", "POSTURE", "CALLS", "DENIED", "LAST CALL"],
      ...callers.map((one) => [
        one.name,
        one.status,
        one.operator ? "operator" : (one.grant?.mode ?? ""),
        postureOf(one),
        `${one.calls}`,
        `${one.denied}`,
        one.lastCall ?? "never",
      ]),
    ]),
    ...callers
      .filter(({ unused }) => unused.length > 0)
      .flatMap(({ name, unused }) => ["", `Granted to ${name} and never used:`, ...byKind(unused)]),
  ];
}

function byKind(entries: string[]): string[] {
  const kinds = [...new Set(entries.map((entry) => entry.split(" ", 1)[0] ?? ""))];
  const of = (kind: string): string[] =>
    entries.filter((entry) => entry.startsWith(`${kind} `)).map((entry) => entry.slice(kind.length + 1));
  return table(kinds.map((kind) => [`  ${kind}`, of(kind).join(", ")]));
}

/** The service keeps its last good config, so a rule that was just saved with a mistake was not checked. */
async function warnOfBrokenConfig(): Promise<void> {
  if (remoteRun()) return;
  const { ConfigFile } = await import("../home/config/config.ts");
  try {
    new ConfigFile(home());
  } catch (error) {
    warn(`Warning: That was judged by the last good config. ${messageOf(error)}`);
  }
}

export function explainCommands(program: Command): void {
  command(program, "why <id>", "Walk the four layers for a past call.", "5f3a9c01be72")
    .option(...JSON_FLAG)
    .action(async (id: string, options) => showExact(options, await operate("why", { id }), explanationLines));

  command(
    program,
    "check <name> <tool> [json]",
    "Walk the four layers for a call without making it. Exits 1 unless it would run.",
    `laptop shell_exec '{"command":"git push"}'`,
  )
    .option(...JSON_FLAG)
    .action(async (name: string, tool: string, json: string | undefined, options) => {
      const explanation = await operate("check", { name, tool, args: argumentsOf(json) });
      showExact(options, explanation, explanationLines);
      await warnOfBrokenConfig();
      if (explanation.decision !== "allow") exitWith(1);
    });

  const roster = command(
    program,
    "roster",
    "Show what exists, what policy leaves, who holds what, and what was never used.",
  );
  shows(roster, "roster", rosterLines);
}
