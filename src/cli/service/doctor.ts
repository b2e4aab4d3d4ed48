import type { Command } from "commander";
import { messageOf } from "../../lib/errors.ts";
import { becomeOwner } from "../../lib/fs/owner.ts";
import type { Diagnosis } from "../../operator/doctor/doctor.ts";
import { command, home, JSON_FLAG, operate, show, table } from "../common.ts";

async function diagnose(): Promise<Diagnosis[]> {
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

function lines(found: Diagnosis[]): string[] {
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

export function doctorCommand(program: Command): void {
  command(program, "doctor", "Test what this device needs, and print the remedy for each fault.", "postern doctor")
    .option(...JSON_FLAG)
    .action(async (options) => {
      const found = await diagnose();
      show(options, found, lines);
      if (found.some(({ status }) => status === "fault")) process.exitCode = 1;
    });
}
