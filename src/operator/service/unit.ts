// The service's own unit, for a remote operator. At the device, the command line asks systemd without the service.
import type { Home } from "../../home/home.ts";
import { runProgram } from "../../host/program.ts";
import { logCommand } from "../../host/systemd.ts";
import { Failure, usage } from "../../lib/errors.ts";
import type { Channel } from "../action.ts";
import { runCheck } from "../doctor/doctor.ts";
import { serviceFindings } from "../doctor/unit.ts";
import { installedUnit, unitStatus } from "./service.ts";

const MAX_FOLLOW_MS = 86_400_000;

export function serviceLogCommand(home: Home, { lines, follow }: { lines: number; follow?: boolean }): string[] {
  const unit = installedUnit(home);
  if (!unit) throw usage(`No unit serves ${home.dir}. Install one there with: postern service install`);
  return [...logCommand(unit, lines), ...(follow ? ["--follow"] : [])];
}

export const actions = {
  unitStatus: ({ home }: { home: Home }, _: object) => unitStatus(home),

  unitDoctor: ({ home }: { home: Home }, _: object) => runCheck("service", () => serviceFindings(home)),

  /** Emits the log as text. */
  async unitLogs({ home }: { home: Home }, input: { lines: number; follow?: boolean }, { emit, signal }: Channel) {
    const onOutput = (stream: string, text: string): void => void (stream === "stdout" && emit(text));
    const options = { timeoutMs: MAX_FOLLOW_MS, signal, onOutput };
    const { fault, stderr } = await runProgram(serviceLogCommand(home, input), options);
    if (fault) throw new Failure("logs_failed", `journalctl ended (${fault}). ${stderr.trim()}`.trim());
    return stderr.trim();
  },
};
