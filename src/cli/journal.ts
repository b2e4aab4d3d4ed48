import { once } from "node:events";
import fs from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import type { Command } from "commander";
import { loadIdentity } from "../home/home.ts";
import { type Head, headFile, headText, readHead } from "../journal/checkpoint.ts";
import { filesOf, type Position } from "../journal/lines.ts";
import { type Filter, parseCursor, positionSince, queryJournal, recordsFrom } from "../journal/read.ts";
import type { JournalRecord } from "../journal/record.ts";
import type { Report } from "../journal/verify/verify.ts";
import { duration, milliseconds } from "../lib/duration.ts";
import { Failure, usage } from "../lib/errors.ts";
import { typedPath } from "../lib/fs/user-path.ts";
import { didYouMean, oneLine } from "../lib/text.ts";
import { describeRecord } from "../operator/journal/describe.ts";
import { checkedJwk, type PublicJwk } from "../trust/keys.ts";
import { readKeyFile, typedTime } from "./arguments.ts";
import { command, home, JSON_FLAG, jsonText, operate, print, refuseParentFlags, show, shows, warn } from "./common.ts";

/** Polling survives rotation, a restart and a removed folder, which a file watcher does not. */
const POLL_MS = 200;
const LAST_BEFORE_FOLLOWING = 10;
const RECORDS_FOR_NAMES = 1000;
const NOTICEABLE_SKEW_MS = 60_000;

interface VerifyOptions {
  key?: string;
  dir?: string;
  head?: string;
  json?: boolean;
}

/** The journal's folder: the home's, or a copy. */
function folderOf({ dir }: { dir?: string }): string {
  if (dir === undefined) {
    loadIdentity(home());
    return home().state("journal");
  }
  const folder = typedPath(dir);
  if (fs.statSync(folder, { throwIfNoEntry: false })?.isDirectory() && filesOf(folder).length > 0) return folder;
  throw usage(`${folder} is not a folder with journal files. Give a copy of the device's state/journal.`);
}

async function keyIn(file: string): Promise<PublicJwk> {
  const value = await readKeyFile(file);
  try {
    return checkedJwk(value);
  } catch {
    throw usage(`${file} is not a device's public key. Use what \`postern id\` prints on the device.`);
  }
}

async function verify(options: VerifyOptions): Promise<Report> {
  const folder = folderOf(options);
  if (options.dir !== undefined && options.key === undefined) {
    throw usage("--dir needs --key FILE, with what `postern id` prints on the device that wrote the journal.");
  }
  const key = options.key === undefined ? loadIdentity(home()).jwk : await keyIn(options.key);
  const heads = new Map<string, Head | undefined>();
  if (options.dir === undefined) {
    // A new home has no head until just before its first record.
    const [hasRecords, head] = [filesOf(folder).length > 0, readHead(headFile(home()))];
    if (hasRecords || head) heads.set(headFile(home()), head);
  }
  if (options.head !== undefined) {
    const file = typedPath(options.head);
    const head = readHead(file);
    if (!head) throw usage(`${file} holds no head. Save one on the device with: postern journal head > FILE`);
    heads.set(file, head);
  }
  return (await import("../journal/verify/verify.ts")).verifyJournal(folder, key, heads);
}

const summary = ({ oldest, newest, signatures }: Report): string[] => [
  `The journal is whole: ${newest === 0 ? 0 : newest - oldest + 1} records, with ${signatures} callers' signatures.`,
  ...(oldest > 1 ? [`The size cap has removed the records before ${oldest}.`] : []),
];

function proofCommands(journal: Command): void {
  command(
    journal,
    "verify",
    "Check that no record was changed, removed or reordered.",
    "--key gateway.jwk --dir ./journal --head head.json",
  )
    .hook("preAction", refuseParentFlags("dir", "json"))
    .option("--dir <dir>", "a copy of a device's state/journal; needs no home")
    .option("--key <file>", "that device's `postern id`")
    .option("--head <file>", "a head that was kept elsewhere, to show an end that was cut off")
    .option(...JSON_FLAG)
    .action(async (_, self: Command) => {
      const options = self.optsWithGlobals<VerifyOptions>();
      const report = await verify(options);
      if (options.json) show(options, report, () => []);
      else if (report.ok) print(...summary(report), ...report.notes);
      if (report.ok) return;
      const lines = report.faults.map(({ message }) => oneLine(message));
      if (report.moreFaults > 0) lines.push(`There are ${report.moreFaults} more faults.`);
      lines.push("Keep a copy of the journal as it is. Files restored from a backup verify again.");
      throw new Failure("journal_broken", lines.join("\n"));
    });

  command(journal, "head", "Sign the journal's end, and print that to keep on another machine.", "> head.json")
    .hook("preAction", refuseParentFlags("json"))
    .action(async () => void process.stdout.write(headText(await operate("journalHead", {}))));
}

interface ListOptions extends Omit<Filter, "since"> {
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

async function startOf(folder: string, filter: Filter, { last, follow }: ListOptions): Promise<Position | undefined> {
  if (last !== undefined && !/^[1-9]\d*$/.test(last)) throw usage(`--last takes a count such as 20, not "${last}".`);
  let left = Number(last ?? (follow && filter.since === undefined ? LAST_BEFORE_FOLLOWING : 0));
  let cursor: string | undefined;
  while (left > 0) {
    const page = await queryJournal(folder, { ...filter, limit: left, cursor });
    cursor = page.cursor;
    left = cursor ? left - page.records.length : 0;
  }
  if (cursor) return parseCursor(cursor);
  return filter.since === undefined ? undefined : positionSince(folder, filter.since);
}

/** Tells a mistyped name from a quiet one. The names come from the journal, since a copy of it has no home. */
async function warnOfUnknown(folder: string, key: "caller" | "tool", name: string | undefined): Promise<void> {
  if (name === undefined || (await queryJournal(folder, { [key]: name, limit: 1 })).records.length > 0) return;
  const { records } = await queryJournal(folder, { limit: RECORDS_FOR_NAMES });
  const names = new Set(records.flatMap((record) => (record.kind === "call" ? record[key] : [])));
  warn(oneLine(`The journal has no record of a ${key} named "${name}". ${didYouMean(name, [...names], "")}`.trim()));
}

async function list(options: ListOptions): Promise<void> {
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
    "--caller laptop --denied --since 8h",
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

function clockCommands(program: Command): void {
  const clock = command(program, "clock", "Show device time, by which grants expire.");
  shows(clock, "clockShow", ({ device, system }) => [
    `Device time:  ${device}`,
    `System clock: ${system}`,
    ...(Date.parse(device) - Date.parse(system) > NOTICEABLE_SKEW_MS
      ? ["Device time never runs backward by itself. If the system clock is right, run: postern clock set"]
      : []),
  ]);

  command(clock, "set [time]", "Set device time, by default to the system clock.")
    .option(...JSON_FLAG)
    .action(async (typed: string | undefined, _, self: Command) => {
      const time = typed === undefined ? undefined : typedTime(typed, "");
      show(self.optsWithGlobals(), await operate("clockSet", { time }), ({ before, device, grants }) => [
        `Device time is ${device}. It was ${before}.`,
        ...(grants.length > 0 ? ["Check these grants, whose expiry goes by it:"] : []),
        ...grants.map(({ name, expires }) => `  ${name} until ${expires}`),
      ]);
    });
}
