// A unit's log and the kernel's.
import { stripVTControlCharacters } from "node:util";
import { Failure } from "../lib/errors.ts";
import { ownName } from "../lib/fs/owner.ts";
import { clip, oneLine } from "../lib/text.ts";
import { runProgram } from "./program.ts";
import { faultOf, hasSystemd, logCommand, type Unit } from "./systemd.ts";

const READ_MS = 20_000;
const MAX_ENTRIES = 200;
const MAX_LINE_CHARACTERS = 2000;

interface LogQuery {
  /** Microseconds since 1970. */
  since?: number;
  until?: number;
  bytes: number;
  scrub(text: string): string;
  signal: AbortSignal;
}

/** Lists of entries are newest first. */
interface Entry {
  time?: number;
  line: string;
}

/** journalctl silently skips files that it may not open, so a missing permission would look like an empty log. */
export async function logObstacle(): Promise<{ text: string; remedy: string } | undefined> {
  const argv = ["journalctl", "--system", "--quiet", "--lines=1", "--output=cat"];
  const { stderr } = await runProgram(argv, { timeoutMs: READ_MS, env: { ...process.env, LC_ALL: "C" } });
  if (!/permission/i.test(stderr)) return undefined;
  const remedy = `The operator can run this, then restart the service: sudo usermod -aG systemd-journal ${ownName()}`;
  return { text: `${ownName()} may not read the host's logs.`, remedy };
}

const isoMicroseconds = (time: number): string =>
  new Date(Math.floor(time / 1000)).toISOString().replace("Z", `${String(time % 1000).padStart(3, "0")}Z`);

/** journalctl gives a field that is not plain text as its bytes, and one that is repeated as a list. */
function fieldText(field: unknown): string {
  if (!Array.isArray(field)) return String(field ?? "");
  return typeof field[0] === "number" ? Buffer.from(field).toString() : field.map(fieldText).join(" ");
}

async function journalPage(command: string[], query: LogQuery): Promise<string> {
  const { since, until, signal } = query;
  const argv = [
    ...command,
    ...["--quiet", "--reverse", "--all", "--output=json", "--output-fields=MESSAGE,SYSLOG_IDENTIFIER,_PID"],
    ...Object.entries({ since, until }).flatMap(([flag, time]) =>
      time === undefined ? [] : `--${flag}=@${(Math.max(time, 0) / 1e6).toFixed(6)}`,
    ),
  ];
  const ran = await runProgram(argv, { timeoutMs: READ_MS, signal, keep: "start" });
  if (ran.fault) throw new Failure("log_unreadable", `The log cannot be read (${faultOf(ran)}).`);
  const lines = ran.stdout.split("\n");
  // The output is cut at a limit, which a few very long entries reach.
  const cut = lines.pop();
  const time = Number(/"__REALTIME_TIMESTAMP" ?: ?"(\d+)"/.exec(cut ?? "")?.[1]) || undefined;
  const rest = cut ? [{ time, line: "[An entry too long to read. Any earlier ones are left out.]" }] : [];
  const entries = lines.map((json): Entry => {
    const { __REALTIME_TIMESTAMP: time, SYSLOG_IDENTIFIER: program, _PID: pid, MESSAGE: message } = JSON.parse(json);
    const from = `${fieldText(program)}${pid ? `[${pid}]` : ""}`;
    return {
      time: Number(time),
      line: `${isoMicroseconds(Number(time)).slice(0, 19)}Z ${from}: ${fieldText(message)}`,
    };
  });
  return formatPage([...entries, ...rest], query);
}

/** As many of the newest entries as fit, newest last. */
function formatPage(entries: Entry[], { bytes, scrub }: LogQuery): string {
  const lines: string[] = [];
  let left = bytes;
  for (const entry of entries.slice(0, MAX_ENTRIES)) {
    // Scrubbed before it is cut or escaped, either of which would disguise a secret.
    const clean = clip(scrub(stripVTControlCharacters(scrub(entry.line))), MAX_LINE_CHARACTERS);
    // Whoever can make a program log a line break must not be able to forge an entry.
    const line = clip(clean.trimEnd().split(/\r?\n/).map(oneLine).join("\n    "), MAX_LINE_CHARACTERS + 100);
    left -= Buffer.byteLength(line) + 1;
    if (left < 0 && lines.length > 0) break;
    lines.push(line);
  }
  const next = entries[lines.length];
  // Lines that are logged together share a timestamp. If they fill a page, paginating by it would repeat the page.
  const stuck = next?.time === entries[0]?.time;
  const which = stuck ? "Some have the same time as these, and cannot be shown. For the rest" : "For them";
  const nextPage = next?.time
    ? ` ${which}, call host_read with until: "${isoMicroseconds(next.time - Number(stuck))}".`
    : "";
  if (next) lines.push(`[Earlier entries are left out.${nextPage}]`);
  return lines.reverse().join("\n") || "The log has no entry for that time.";
}

async function requireLogAccess(): Promise<void> {
  const obstacle = await logObstacle();
  if (obstacle) throw new Failure("log_closed", `${obstacle.text} ${obstacle.remedy}`);
}

export async function unitLog(unit: Unit, query: LogQuery): Promise<string> {
  if (!unit.user) await requireLogAccess();
  return journalPage(logCommand(unit, MAX_ENTRIES + 1), query);
}

export async function kernelLog(query: LogQuery): Promise<string> {
  if (hasSystemd()) {
    await requireLogAccess();
    // Not --dmesg, which leaves out earlier boots: why the last one ended is often the question.
    return journalPage(["journalctl", `--lines=${MAX_ENTRIES + 1}`, "_TRANSPORT=kernel"], query);
  }
  if (query.since !== undefined || query.until !== undefined) {
    throw new Failure("systemd_missing", "Without systemd the kernel's log has no dates. Leave out since and until.");
  }
  const ran = await runProgram(["dmesg"], { timeoutMs: READ_MS, signal: query.signal });
  if (ran.fault) {
    const remedy = "If it is not permitted, the operator can run: sudo sysctl kernel.dmesg_restrict=0";
    throw new Failure("log_unreadable", `dmesg cannot read the kernel's log (${faultOf(ran)}). ${remedy}`);
  }
  const entries = ran.stdout.split("\n").flatMap((line) => (line ? { line } : []));
  return formatPage(entries.reverse(), query);
}
