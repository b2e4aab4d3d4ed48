import type { Home } from "../../home/home.ts";
import { describeState, stateOf, type UnitState } from "../../host/systemd.ts";
import { installedUnits, type UnitFile } from "../../host/unit-file.ts";
import { isGuest, ownerOf } from "../../lib/fs/owner.ts";
import { quoted } from "../../lib/text.ts";
import { installedUnit } from "./service.ts";

interface UnitStatus extends UnitFile {
  /** Absent if systemd does not answer. */
  state?: UnitState;
}

/** Undefined if no unit serves the home. */
export async function unitStatus(home: Home): Promise<UnitStatus | undefined> {
  const unit = installedUnit(home);
  // Root would be asking its own systemd about another user's unit.
  return unit && { ...unit, state: unit.user && isGuest(home.dir) ? undefined : await stateOf(unit) };
}

export function describeUnit(unit: UnitStatus | undefined): string {
  if (!unit) return "No unit is installed. Install one with: postern service install";
  const { name, user, state } = unit;
  const said = state
    ? `${describeState(state)}${state.enabled ? "" : ", not enabled"}`
    : "its systemd cannot be asked from here";
  return `${name} (${user ? "user" : "system"} unit): ${said}`;
}

/** For an operator who has probably named the wrong home, as happens under sudo. */
export function otherHomes(home: Home): string | undefined {
  const [other] = installedUnits(ownerOf(home.dir)).filter((found) => found.home !== home.dir);
  return other && `${other.unit.name} serves another home. For that one, add: --home ${quoted(other.home)}`;
}
