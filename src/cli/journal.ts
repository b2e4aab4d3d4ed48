import { once } from "node:events";
import fs from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import type { Command } from "commander";
import { loadIdentity } from "../home/home.ts";
import { ownPeerName } from "../home/pins.ts";
import { type Head, headText, readHead } from "../journal/checkpoint.ts";
import { filesOf } from "../journal/lines.ts";
import type { Filter } from "../journal/read.ts";
import type { JournalRecord } from "../journal/record.ts";
import type { Report } from "../journal/verify/verify.ts";
import { duration, milliseconds } from "../lib/duration.ts";
import { Failure, messageOf, usage } from "../lib/errors.ts";
import { typedPath } from "../lib/fs/user-path.ts";
import { oneLine } from "../lib/text.ts";
import { describeRecord } from "../operator/journal/describe.ts";
import { verifyOwnJournal } from "../operator/journal/journal.ts";
import { type ListPage, type ListQuery, listPage } from "../operator/journal/list.ts";
import { isConnectionLost } from "../peers/operator.ts";
import { checkedJwk, type PublicJwk } from "../trust/keys.ts";
import { readKeyFile, typedTime } from "./arguments.ts";
import {
  command,
  home,
  JSON_FLAG,
  jsonText,
  operate,
  print,
  refuseParentFlags,
  show,
  shows,
  warn,
  write,
} from "./common.ts";
import { remoteRun } from "./context.ts";

/** Polling survives rotation, a restart and a removed folder, which a file watcher does not. */
const POLL_MS = 200;
const LAST_BEFORE_FOLLOWING = 10;
const REMOTE_POLL_MS = 1000;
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
  if (remoteRun()) throw usage("--dir is a copy on this machine. Leave out either it or --on.");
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

function keptHead(typed: string): [string, Head] {
  const file = typedPath(typed);
  const head = readHead(file);
  if (!head) throw usage(`${file} holds no head. Save one with: postern journal head > FILE`);
  return [file, head];
}

async function verify(options: VerifyOptions): Promise<Report> {
  const copy = options.dir === undefined ? undefined : folderOf(options);
  const key = options.key === undefined ? undefined : await keyIn(options.key);
  if (copy && !key)
    throw usage("--dir needs --key FILE, with what `postern id` prints on the device that wrote the journal.");
  const heads = options.head === undefined ? [] : [keptHead(options.head)];
  if (copy && key) return (await import("../journal/verify/verify.ts")).verifyJournal(copy, key, new Map(heads));
  if (remoteRun()) return operate("journalVerify", { key, heads });
  const { jwk } = loadIdentity(home());
  return verifyOwnJournal(home(), key ?? jwk, heads);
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
    .action(async () => void write("stdout", headText(await operate("journalHead", {}))));
}

interface ListOptions extends Omit<Filter, "since"> {
  since?: string;
  last?: string;
  follow?: boolean;
  dir?: string;
  json?: boolean;
}

function queryOf({ caller, tool, denied, all, since, last, follow }: ListOptions): ListQuery {
  if (last !== undefined && !/^[1-9]\d*$/.test(last)) throw usage(`--last takes a count such as 20, not "${last}".`);
  const within = since !== undefined && duration.safeParse(since).success ? milliseconds(since) : undefined;
  const time = since === undefined || within !== undefined ? undefined : typedTime(since, "30m, 8h, 7d, ");
  const count = Number(last ?? (follow && since === undefined ? LAST_BEFORE_FOLLOWING : 0));
  return { filter: { caller, tool, denied, all, since: time }, within, last: count };
}

/** While it follows, it waits for a device that has gone away, and then goes on at the same place. */
async function remotePage(query: ListQuery, follow = false): Promise<ListPage> {
  for (let warned = false; ; warned = true) {
    try {
      return await operate("journalList", query);
    } catch (error) {
      if (!follow || !isConnectionLost(error)) throw error;
      if (!warned) warn(`Still trying. ${messageOf(error).split("\n")[0]}`);
      await sleep(REMOTE_POLL_MS);
    }
  }
}

async function list(options: ListOptions): Promise<void> {
  const folder = remoteRun() && options.dir === undefined ? undefined : folderOf(options);
  const lineOf = (record: JournalRecord): string =>
    options.json ? jsonText(record) : `${oneLine(record.time)} #${record.seq} ${describeRecord(record)}`;
  const isOwn = folder !== undefined && options.dir === undefined;
  const caller = isOwn && options.caller ? ownPeerName(home(), options.caller) : options.caller;
  for (let [query, warned] = [queryOf({ ...options, caller }), false]; ; ) {
    const page = await (folder ? listPage(folder, query) : remotePage(query, options.follow));
    query = page.next;
    page.warnings.forEach(warn);
    if (page.damaged && !warned) warn("Some lines are not records, and are left out. Run: postern journal verify");
    warned ||= page.damaged;
    const text = page.records.map((record) => `${lineOf(record)}\n`).join("");
    if (text && !write("stdout", text)) await once(process.stdout, "drain");
    if (page.done && !options.follow) return;
    if (page.done) await sleep(folder ? POLL_MS : REMOTE_POLL_MS);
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
