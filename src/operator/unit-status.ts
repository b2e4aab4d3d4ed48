import type { Home } from "../home/home.ts";
import { describeState, stateOf, type UnitState } from "../host/systemd.ts";
import type { UnitFile } from "../host/unit-file.ts";
import { installedUnit } from "./service.ts";

export interface UnitStatus extends UnitFile {
  /** Absent if systemd does not answer. */
  state?: UnitState;
}

/** Undefined if no unit serves the home. */
export async function unitStatus(home: Home): Promise<UnitStatus | undefined> {
  const unit = installedUnit(home);
  return unit && { ...unit, state: await stateOf(unit) };
}

export function describeUnit(unit: UnitStatus | undefined): string {
  if (!unit) return "No unit is installed. Install one with: postern service install";
  const { name, user, state } = unit;
  const said = state ? `${describeState(state)}${state.enabled ? "" : ", not enabled"}` : "systemd does not answer";
  return `${name} (${user ? "user" : "system"} unit): ${said}`;
}
