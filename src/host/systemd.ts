import fs from "node:fs";
import { type ProgramResult, runProgram } from "./program.ts";

/** Long enough for a unit to use up systemd's own default limits on stopping and starting. */
const SYSTEMCTL_MS = 200_000;

export interface Unit {
  name: string;
  /** Whether it belongs to the user's own systemd, and not to the system's. */
  user?: boolean;
}

export interface UnitState {
  /** Its own name, which is not the one asked for if that is an alias. */
  id: string;
  /** Empty while it has no process. */
  cgroup: string;
  /** `loaded`, `not-found`, `masked`… */
  load: string;
  /** `active`, `failed`, `activating`… */
  active: string;
  /** `running`, `auto-restart`, `dead`… */
  sub: string;
  enabled: boolean;
  pid: number;
  restarts: number;
  /** How it last ended: `success`, `exit-code`, `signal`… */
  result: string;
  exitStatus: number;
}

/** The test that sd_booted(3) makes. */
export const hasSystemd = (): boolean => fs.existsSync("/run/systemd/system");

export const faultOf = ({ stderr, fault }: ProgramResult): string => stderr.trim() || String(fault);

/** In English, and never waiting for a password or a pager. */
export function systemctl({ user }: Pick<Unit, "user">, ...args: string[]): Promise<ProgramResult> {
  const env = { XDG_RUNTIME_DIR: `/run/user/${process.getuid?.()}`, ...process.env, LC_ALL: "C" };
  const argv = ["systemctl", user ? "--user" : "--system", "--no-ask-password", "--no-pager", ...args];
  return runProgram(argv, { timeoutMs: SYSTEMCTL_MS, env });
}

/** Undefined if systemd does not answer. */
export async function stateOf(unit: Unit): Promise<UnitState | undefined> {
  const names = "Id,ControlGroup,LoadState,ActiveState,SubState,UnitFileState,MainPID,NRestarts,Result,ExecMainStatus";
  const { fault, stdout } = await systemctl(unit, "show", `--property=${names}`, "--", unit.name);
  if (fault) return undefined;
  const properties = Object.fromEntries(stdout.split("\n").map((line) => line.split("=")));
  return {
    id: properties.Id,
    cgroup: properties.ControlGroup ?? "",
    load: properties.LoadState,
    active: properties.ActiveState,
    sub: properties.SubState,
    enabled: properties.UnitFileState === "enabled",
    pid: Number(properties.MainPID ?? 0),
    restarts: Number(properties.NRestarts ?? 0),
    result: properties.Result ?? "success",
    exitStatus: Number(properties.ExecMainStatus ?? 0),
  };
}

export const describeState = ({ active, sub, result, exitStatus, restarts }: UnitState): string =>
  [
    `${active} (${sub})`,
    ...(result === "success" ? [] : [`last ended with ${result}${exitStatus ? ` ${exitStatus}` : ""}`]),
    ...(restarts > 0 ? [`automatic restarts: ${restarts}`] : []),
  ].join(", ");

export const logCommand = ({ name, user }: Unit, lines: number): string[] => [
  "journalctl",
  "--no-pager",
  `--lines=${lines}`,
  `--${user ? "user-unit" : "unit"}=${name}`,
];
