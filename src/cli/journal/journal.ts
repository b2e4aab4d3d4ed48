import { once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import type { Command } from "commander";
import type { Place } from "../../journal/lines.ts";
import { type Filter, placeOf, placeSince, queryJournal, recordsFrom } from "../../journal/read.ts";
import type { JournalRecord } from "../../journal/record.ts";
import { duration, milliseconds } from "../../lib/duration.ts";
import { usage } from "../../lib/errors.ts";
import { didYouMean, oneLine } from "../../lib/text.ts";
import { describeRecord } from "../../operator/journal/describe.ts";
import { command, JSON_FLAG, jsonText, warn } from "../common.ts";
import { clockCommands } from "./clock.ts";
import { typedTime } from "./time.ts";
import { folderOf, proofCommands } from "./verify.ts";

/** Looking again outlives rotation, a restart and a removed folder, which a watcher does not. */
const POLL_MS = 200;
const LAST_BEFORE_FOLLOWING = 10;
const RECORDS_FOR_NAMES = 1000;

interface Options extends Omit<Filter, "since"> {
  since?: string;
  last?: string;
  follow?: boolean;
  dir?: string;
  json?: boolean;
}

/** A length of time counts back from device time, which is never behind the newest record. */
async function sinceOf(folder: string, text: string): Promise<number> {
  if (!duration.safeParse(text).success) return typedTime(text, "30m, 8h, 7d, ");
  const [newest] = (await queryJournal(folder, { all: true, limit: 1 })).records;
  return Math.max(Date.now(), Date.parse(newest?.time ?? "") || 0) - milliseconds(text);
}

async function startOf(folder: string, filter: Filter, { last, follow }: Options): Promise<Place | undefined> {
  if (last !== undefined && !/^[1-9]\d*$/.test(last)) throw usage(`--last takes a count such as 20, not "${last}".`);
  let left = Number(last ?? (follow && filter.since === undefined ? LAST_BEFORE_FOLLOWING : 0));
  let cursor: string | undefined;
  while (left > 0) {
    const page = await queryJournal(folder, { ...filter, limit: left, cursor });
    cursor = page.cursor;
    left = cursor ? left - page.records.length : 0;
  }
  if (cursor) return placeOf(cursor);
  return filter.since === undefined ? undefined : placeSince(folder, filter.since);
}

/** Tells a mistyped name from a quiet one. The names come from the journal, since a copy of it has no home. */
async function warnOfUnknown(folder: string, key: "caller" | "tool", name: string | undefined): Promise<void> {
  if (name === undefined || (await queryJournal(folder, { [key]: name, limit: 1 })).records.length > 0) return;
  const { records } = await queryJournal(folder, { limit: RECORDS_FOR_NAMES });
  const names = new Set(records.flatMap((record) => (record.kind === "call" ? record[key] : [])));
  warn(oneLine(`The journal has no record of a ${key} named "${name}". ${didYouMean(name, [...names], "")}`.trim()));
}

async function list(options: Options): Promise<void> {
  const folder = folderOf(options);
  const { caller, tool, denied, all } = options;
  const since = options.since === undefined ? undefined : await sinceOf(folder, options.since);
  const filter = { caller, tool, denied, all, since };
  const lineOf = (record: JournalRecord): string =>
    options.json ? jsonText(record) : `${oneLine(record.time)} #${record.seq} ${describeRecord(record)}`;
  await warnOfUnknown(folder, "caller", caller);
  await warnOfUnknown(folder, "tool", tool);
  let place = await startOf(folder, filter, options);
  for (let warned = false; ; await sleep(POLL_MS)) {
    for (const { records, damaged, next } of recordsFrom(folder, place, filter)) {
      place = next;
      if (damaged > 0 && !warned) warn("Some lines are not records, and are left out. Run: postern journal verify");
      warned ||= damaged > 0;
      const text = records.map((record) => `${lineOf(record)}\n`).join("");
      if (text && !process.stdout.write(text)) await once(process.stdout, "drain");
    }
    if (!options.follow) return;
  }
}

export function journalCommands(program: Command): void {
  const journal = command(
    program,
    "journal",
    "Show the record of every call and change.",
    "postern journal --caller laptop --denied --since 8h",
  )
    .option("--caller <name>", "only this caller's records")
    .option("--tool <name>", "only the verdicts on this tool")
    .option("--denied", "only denials, and refusals at admission")
    .option("--since <time>", "only from this time on, such as 8h or 2027-01-31")
    .option("-n, --last <count>", "only the newest records")
    .option("-f, --follow", `show the last ${LAST_BEFORE_FOLLOWING} records, then each new one`)
    .option("--all", "checkpoints and keys too")
    .option("--dir <dir>", "a copy of a device's state/journal; needs no home")
    .option(...JSON_FLAG)
    .action(list);
  proofCommands(journal);
  clockCommands(program);
}
