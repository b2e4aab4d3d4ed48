import type { Command } from "commander";
import { loadIdentity } from "../home/home.ts";
import { recordsFrom } from "../journal/read.ts";
import { verifyJournal } from "../journal/verify.ts";
import { describeRecord } from "../operator/describe.ts";
import { command, home, JSON_FLAG, jsonText, print } from "./common.ts";

export function journalCommands(program: Command): void {
  const journal = command(program, "journal", "Show the record of every call and change.", "postern journal --json")
    .option(...JSON_FLAG)
    .action(async (options: { json?: boolean }) => {
      loadIdentity(home());
      for (const { records } of recordsFrom(home().state("journal"), undefined, {})) {
        for (const record of records)
          print(options.json ? jsonText(record) : `${record.time} ${describeRecord(record)}`);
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
