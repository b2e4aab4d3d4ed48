import fs from "node:fs";
import type { Command } from "commander";
import { usage } from "../../lib/errors.ts";
import { clip } from "../../lib/text.ts";
import type { OutputOf } from "../../operator/actions.ts";
import { VERSION } from "../../protocol/version.ts";
import { command, home, JSON_FLAG, operate, show, table } from "../common.ts";

/** With the other lines, this fits a screen of 24. */
const MAX_CALLERS = 6;

type Status = OutputOf<"status">;

function span(seconds: number): string {
  if (seconds < 120) return `${seconds} s`;
  if (seconds < 7200) return `${Math.round(seconds / 60)} min`;
  return seconds < 172_800 ? `${Math.round(seconds / 3600)} h` : `${Math.round(seconds / 86_400)} days`;
}

function callerLines(callers: Status["callers"]): string[] {
  if (callers.length === 0) return ["No caller holds a grant."];
  const rows = callers
    .slice(0, MAX_CALLERS)
    .map((caller) => [
      caller.name,
      caller.status === "on" ? String(caller.mode) : caller.status,
      [caller.tainted && "tainted", caller.untrusted && "untrusted"].filter(Boolean).join(", ") || "clean",
      String(caller.calls),
      String(caller.denied),
      caller.lastCall?.replace(/\.\d+/, "") ?? "never",
    ]);
  const more = callers.length - rows.length;
  return [
    ...table([["CALLER", "GRANT", "POSTURE", "CALLS", "DENIED", "LAST CALL"], ...rows]),
    ...(more > 0 ? [`${more} more: postern roster`] : []),
  ];
}

function lines(status: Status, unit: string | undefined): string[] {
  const { name, key, service, waiting, running, faults } = status;
  const list = (names: string[]): string => clip(names.join(", "), 60);
  const rows: [string, unknown][] = [
    ["Device", `${name ?? "unnamed"}, in ${status.home}`],
    ["Key", key],
    ["Service", service ? `${service.url}, up ${span(service.seconds)}, version ${service.version}` : "not running"],
    ["", service && service.version !== VERSION && `This command is version ${VERSION}. Restart the service to match.`],
    ["Unit", unit],
    ["Peers", list(status.peers)],
    ["Hubs", list(status.hubs.map(({ hub, state }) => `${hub} (${state})`))],
    ["Models", list(status.models)],
    [
      "Connectors",
      list(status.connectors.map(({ name, state, changed }) => `${name} (${changed > 0 ? "changed" : state})`)),
    ],
    ["Jobs", running && `${running} running`],
    ["Waiting", waiting && `${waiting} for approval: postern approvals`],
    ["Off", list(status.off)],
    ["Faults", faults[0] && `${clip(faults[0], 160)} See: postern doctor`],
  ];
  const shown = rows.filter(([, value]) => value).map((row) => row.map(String));
  return [...table(shown), "", ...callerLines(status.callers)];
}

export function statusCommand(program: Command): void {
  command(program, "status", "Show this device on one screen.", "postern status")
    .option(...JSON_FLAG)
    .action(async (options) => {
      const { describeUnit, otherHomes, unitStatus } = await import("../../operator/service/service.ts");
      const elsewhere = fs.existsSync(home().dir) ? undefined : otherHomes(home());
      if (elsewhere) throw usage(`There is no device in ${home().dir}. ${elsewhere}`);
      const [status, unit] = await Promise.all([operate("status", {}), unitStatus(home())]);
      show(options, { ...status, unit: unit ?? null }, () => lines(status, unit && describeUnit(unit)));
    });
}
