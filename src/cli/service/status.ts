// The commands that show what a device is doing.
import fs from "node:fs";
import type { Command } from "commander";
import { isUpgraded } from "../../device/launcher.ts";
import { messageOf, usage } from "../../lib/errors.ts";
import { becomeOwner } from "../../lib/fs/owner.ts";
import { clip, oneLine, table } from "../../lib/text.ts";
import type { OutputOf } from "../../operator/actions.ts";
import type { Diagnosis } from "../../operator/doctor/doctor.ts";
import type { WorkItem } from "../../operator/work.ts";
import { namesMany } from "../../peers/targets.ts";
import { VERSION } from "../../protocol/version.ts";
import { showLabel } from "../../trust/labels/labels.ts";
import {
  command,
  exitWith,
  home,
  JSON_FLAG,
  operate,
  print,
  printContent,
  show,
  showExact,
  tableOr,
} from "../common.ts";
import { globalFlags, remoteRun } from "../context.ts";
import { readsTarget } from "../on.ts";
import { portNumber } from "./serve.ts";

/** With the other lines, this fits a terminal of 24 rows. */
const MAX_CALLERS = 6;
const MAX_REPORTS = 2;

type Status = OutputOf<"status">;

function span(seconds: number): string {
  if (seconds < 120) return `${seconds} s`;
  if (seconds < 7200) return `${Math.round(seconds / 60)} min`;
  return seconds < 172_800 ? `${Math.round(seconds / 3600)} h` : `${Math.round(seconds / 86_400)} days`;
}

function callerLines(callers: Status["callers"]): string[] {
  const lines = tableOr("No caller holds a grant.", callers.slice(0, MAX_CALLERS), (caller) => ({
    CALLER: caller.name,
    GRANT: caller.status !== "on" ? caller.status : caller.operator ? "operator" : caller.mode,
    POSTURE:
      [caller.tainted && "tainted", caller.untrusted && "untrusted", caller.searched && "searched"]
        .filter(Boolean)
        .join(", ") || "clean",
    CALLS: caller.calls,
    DENIED: caller.denied,
    "LAST CALL": caller.lastCall?.replace(/\.\d+/, "") ?? "never",
  }));
  const more = callers.length - MAX_CALLERS;
  return more > 0 ? [...lines, `${more} more: postern roster`] : lines;
}

/** For a service of another version. A restart changes nothing if it is another machine's, or an upgrade brought it. */
function versionNote(): string {
  const own = `This command is version ${VERSION}.`;
  if (remoteRun()) return own;
  return `${own} ${isUpgraded(home()) ? "The service's came with a fleet upgrade." : "Restart the service to match."}`;
}

function statusLines(status: Status, unit: string | undefined): string[] {
  const { name, key, service, waiting, running, reports, faults } = status;
  const list = (names: string[]): string => clip(names.join(", "), 60);
  const rows: [string, unknown][] = [
    ["Device", `${name ?? "unnamed"}, in ${status.home}`],
    ["Key", key],
    ["Service", service ? `${service.url}, up ${span(service.seconds)}, version ${service.version}` : "not running"],
    ["", service && service.version !== VERSION && versionNote()],
    ["Unit", unit],
    ["Peers", list(status.peers)],
    ["Hubs", list(status.hubs.map(({ hub, state, via }) => `${hub} (${via ? `${state} at ${via}` : state})`))],
    ["Models", list(status.models)],
    [
      "Connectors",
      list(status.connectors.map(({ name, state, changed }) => `${name} (${changed > 0 ? "changed" : state})`)),
    ],
    ...status.connectors.map(({ name, login }): [string, unknown] => [
      "Sign-in",
      login && login.state !== "signed in" && `${login.state}: postern connector login ${name}`,
    ]),
    ["Streams", list(status.streams.map(({ name, state }) => `${name} (${state})`))],
    ["Jobs", running && `${running} running`],
    ["Waiting", waiting && `${waiting} for approval: postern approvals`],
    ["Reports", reports.length && `${reports.length} to read: postern reports`],
    ...reports
      .slice(0, MAX_REPORTS)
      .map(({ kind, caller, label, text }): [string, string] => [
        "",
        `${kind} from ${caller} (${showLabel(label)}): ${oneLine(text)}`,
      ]),
    ["Off", list(status.off)],
    ["Faults", faults[0] && `${clip(faults[0], 160)} See: postern doctor`],
  ];
  const shown = rows.filter(([, value]) => value).map((row) => row.map(String));
  return [...table(shown), "", ...callerLines(status.callers)];
}

async function diagnose(): Promise<Diagnosis[]> {
  if (remoteRun()) return [...(await operate("unitDoctor", {})), ...(await operate("doctor", {}))];
  const { examineBroken, runCheck } = await import("../../operator/doctor/doctor.ts");
  const { serviceFindings } = await import("../../operator/doctor/unit.ts");
  const examined = home();
  const service = await runCheck("service", () => serviceFindings(examined));
  try {
    return [...service, ...(await operate("doctor", {}))];
  } catch (error) {
    becomeOwner(examined.dir);
    const [text, found] = [messageOf(error), [...service, ...(await examineBroken(examined))]];
    const named = found.some((finding) => finding.text === text);
    return named ? found : [...found, { check: "start", status: "fault", text }];
  }
}

function diagnosisLines(found: Diagnosis[]): string[] {
  const count = (status: string): string => {
    const { length } = found.filter((finding) => finding.status === status);
    return `${length || "no"} ${status}${length > 1 ? "s" : ""}`;
  };
  const rows = found.flatMap(({ status, check, text, remedy }) => {
    const [first = "", ...rest] = (remedy ? `${text}\n${remedy}` : text).split("\n");
    return [[status === "fault" ? "FAULT" : status, check, first], ...rest.map((line) => ["", "", line])];
  });
  return [...table(rows), "", `Found ${count("fault")} and ${count("warning")}.`];
}

const workRow = ({ id, kind, caller, state, started, name, title }: WorkItem): string[] =>
  [id, kind, caller, state, started, clip(name ? `${name}: ${title}` : title, 80)].map(oneLine);

function workLines({ pieces, models }: OutputOf<"work">): string[] {
  const spent = models.map(({ caller, queries, tokens, limit }) => [caller, queries, tokens, limit ?? ""].map(String));
  return [
    ...(pieces.length > 0
      ? table([["ID", "KIND", "CALLER", "STATE", "STARTED", "WHAT"], ...pieces.map(workRow)])
      : ["There is no job, task or coding run."]),
    ...(spent.length > 0 ? ["", ...table([["MODEL USE TODAY", "QUERIES", "TOKENS", "LIMIT"], ...spent])] : []),
  ];
}

export function workCommands(program: Command): void {
  const work = command(program, "work", "List jobs, tasks and coding runs, and today's model use.");
  work.option(...JSON_FLAG).action(async (options) => showExact(options, await operate("work", {}), workLines));

  command(work, "show <id>", "Show the end of its output so far.", "5f3a9c01be72").action(async (id: string) => {
    const item = await operate("workShow", { id });
    showExact(work.opts(), item, () => table([workRow(item)]));
    if (!work.opts().json) printContent(`${item.output}\n`);
  });

  command(work, "cancel <id>", "End it, and all that it started.", "5f3a9c01be72").action(async (id: string) =>
    print((await operate("workCancel", { id })) ? `Cancelled ${id}.` : `${id} had already ended.`),
  );
}

type ConsoleOptions = { port?: number; idle: string; close?: boolean; json?: boolean };

function linkLines(url: string, validMs: number): string[] {
  const { port } = new URL(url);
  const within = validMs < 120_000 ? `${validMs / 1000} s` : `${Math.floor(validMs / 60_000)} minutes`;
  return [
    url,
    "",
    `The link works once, within ${within}. Whoever opens it is the operator.`,
    globalFlags.on !== undefined
      ? "It is served from this machine, until you shut it or press Ctrl-C."
      : `From another machine, use --on there, or first run: ssh -N -L ${port}:127.0.0.1:${port} USER@THIS-DEVICE`,
  ];
}

async function openConsole(input: { port?: number; idle: string }) {
  if (globalFlags.on === undefined) return operate("consoleOpen", input);
  const [{ openFleetConsole, openRemoteConsole }, remote] = [await import("./remote-console.ts"), remoteRun()];
  return remote ? openRemoteConsole(remote, input) : openFleetConsole(globalFlags.on, input);
}

export function statusCommands(program: Command): void {
  command(program, "status", "Show this device on one screen.")
    .option(...JSON_FLAG)
    .action(async (options) => {
      const { describeUnit, otherHomes, unitStatus } = await import("../../operator/service/service.ts");
      const elsewhere = remoteRun() || fs.existsSync(home().dir) ? undefined : otherHomes(home());
      if (elsewhere) throw usage(`There is no device in ${home().dir}. ${elsewhere}`);
      const status = await operate("status", {});
      const unit = await (remoteRun() ? operate("unitStatus", {}) : unitStatus(home()));
      show(options, { ...status, unit: unit ?? null }, () => statusLines(status, unit && describeUnit(unit)));
    });

  const consoleCommand = command(
    program,
    "console",
    "Open the console, and print a one-time link to it.",
    "--port 7718",
  );
  readsTarget(consoleCommand, () => namesMany(globalFlags.on ?? "") && !consoleCommand.opts().close)
    .option("--port <port>", "its port on loopback (default: a free one)", portNumber)
    .option("--idle <time>", "shut it when no page has been open for this long", "15m")
    .option("--close", "shut it now, and end every session")
    .option(...JSON_FLAG)
    .action(async (options: ConsoleOptions) => {
      if (options.close) {
        const closed = await operate("consoleClose", {});
        return show(options, { closed }, () => [closed ? "The console is shut." : "The console was not open."]);
      }
      const opened = await openConsole({ port: options.port, idle: options.idle });
      show(options, { url: opened.url }, () => linkLines(opened.url, opened.validMs));
      if ("closed" in opened) await opened.closed;
    });

  command(program, "doctor", "Test what this device needs, and print the remedy for each fault.")
    .option(...JSON_FLAG)
    .action(async (options) => {
      const found = await diagnose();
      show(options, found, diagnosisLines);
      if (found.some(({ status }) => status === "fault")) exitWith(1);
    });
}
