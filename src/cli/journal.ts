import type { Command } from "commander";
import { deciding } from "../gate/decide.ts";
import { subjectOf } from "../gate/facts.ts";
import { loadIdentity } from "../home/home.ts";
import { linesOf } from "../journal/read.ts";
import { type JournalRecord, parseRecord } from "../journal/record.ts";
import { verifyJournal } from "../journal/verify.ts";
import { command, home, JSON_FLAG, jsonText, print } from "./common.ts";

function summary(record: JournalRecord): string {
  if (record.kind === "operator") return `operator ${record.action} ${record.detail.name ?? ""}`;
  if (record.kind === "service") return `service ${record.event}`;
  const who = `${record.id} ${record.caller}`;
  if (record.kind === "outcome") return `${who} ${record.status}, ${record.bytes} bytes in ${record.ms} ms`;
  if (record.kind === "posture") return `${who} read ${record.what}`;
  if (record.kind === "effect") return `${who} ${record.denial?.reason ?? (record.effect && subjectOf(record.effect))}`;
  const objection = deciding(record.objections ?? []);
  const verdict = objection ? `${record.decision} by ${objection.layer} (${objection.code})` : record.decision;
  return `${who} ${record.tool} ${record.effects.map(subjectOf).join(" ")}: ${verdict}`;
}

export function journalCommands(program: Command): void {
  const journal = command(program, "journal", "Show the record of every call and change.", "postern journal --json")
    .option(...JSON_FLAG)
    .action(async (options: { json?: boolean }) => {
      loadIdentity(home());
      for await (const line of linesOf(home().state("journal"))) {
        const record = parseRecord(line);
        if (record) print(options.json ? jsonText(record) : `${record.time} ${summary(record)}`);
      }
    });

  command(
    journal,
    "verify",
    "Check that no record was changed, removed or reordered.",
    "postern journal verify",
  ).action(async () => {
    loadIdentity(home());
    const { seq } = await verifyJournal(home().state("journal"));
    print(`The journal is whole: ${seq} records.`);
  });
}
