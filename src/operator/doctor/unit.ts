// The one check that is made from outside the service: whether there is one, and whether it will start again.
import fs from "node:fs";
import type { Home } from "../../home/home.ts";
import { hasSystemd } from "../../host/systemd.ts";
import { launchIn } from "../../host/unit-file.ts";
import { ownerOf } from "../../lib/fs/owner.ts";
import { type Finding, fault, ok, warning } from "../findings.ts";
import { describeUnit, isServing, lingers, otherHomes, systemctlLine, unitStatus } from "../service/service.ts";

export async function serviceFindings(home: Home): Promise<Finding[]> {
  const [unit, serving] = [await unitStatus(home), await isServing(home)];
  const install = "postern service install";
  if (!unit) {
    if (serving) return [ok(`started without a unit${hasSystemd() ? `; to have it start at boot: ${install}` : ""}`)];
    const remedy = otherHomes(home) ?? `If others call it, run: ${hasSystemd() ? install : "postern serve"}`;
    return [warning("Nothing serves this device, so access was tested as this command's user.", remedy)];
  }
  const { node = "", bundle = "" } = launchIn(unit.file) ?? {};
  const { name } = ownerOf(home.dir);
  const { state } = unit;
  const start = state?.active === "inactive" ? `Run: ${systemctlLine(unit, "start")}` : "See: postern service logs";
  return [
    serving ? ok(describeUnit(unit)) : fault(`${describeUnit(unit)}.`, start),
    ...[node, bundle]
      .filter((file) => !fs.existsSync(file))
      .map((file) => fault(`The unit starts ${file}, which is gone.`, `Run again: ${install}`)),
    state?.enabled === false && warning("It does not start at boot.", `Run: ${systemctlLine(unit, "enable")}`),
    unit.user &&
      !lingers(name) &&
      warning(`It stops when ${name} logs out.`, `Run: sudo loginctl enable-linger ${name}`),
  ].filter((found) => typeof found === "object");
}
