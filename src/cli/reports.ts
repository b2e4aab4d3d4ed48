import type { Command } from "commander";
import { visible } from "../lib/text.ts";
import type { ListedReport } from "../operator/reports.ts";
import { showLabel } from "../trust/labels/labels.ts";
import { command, JSON_FLAG, operate, print, refuseParentFlags, showExact } from "./common.ts";

/** The text stands behind a margin, so that it cannot pass for another report. */
const reportLines = ({ id, kind, caller, created, label, untrusted, text }: ListedReport): string[] => [
  `${id}  ${kind} from ${caller}, ${created} (${showLabel(label)}${untrusted ? "; it had read untrusted content" : ""})`,
  ...visible(text)
    .split("\n")
    .map((line) => `  | ${line}`),
  "",
];

export function reportCommands(program: Command): void {
  const reports = command(program, "reports", "Show what agents have told you: statuses, handoffs and escalations.");
  reports
    .option(...JSON_FLAG)
    .action(async (options) =>
      showExact(options, await operate("reports", {}), (all) =>
        all.length === 0
          ? ["There is no report."]
          : [...all.flatMap(reportLines), "Remove one with: postern reports dismiss ID"],
      ),
    );

  command(reports, "dismiss <id>", "Remove a report, or all.", "5f3a9c01be72")
    .hook("preAction", refuseParentFlags())
    .action(async (id: string) => {
      const count = await operate("reportDismiss", id === "all" ? {} : { id });
      print(`Dismissed ${count} report${count === 1 ? "" : "s"}.`);
    });
}
