// Tests this process's real access to the granted units and their logs.
import { logObstacle } from "../../host/logs.ts";
import { hasSystemd } from "../../host/systemd.ts";
import { findNamed, restartObstacle } from "../../host/units.ts";
import { listed, type Permissions } from "../../trust/grant.ts";
import { asWarnings, checkEach, type Finding, fault, ok, warning } from "../findings.ts";
import { devices, folders } from "./access.ts";
import type { Examined } from "./check.ts";

export async function units({ grants }: Pick<Examined, "grants">): Promise<Finding[]> {
  const [readers = [], restarters = []] = ["host_read", "host_restart"].map((tool) =>
    grants.filter(({ tools }) => listed(tools, tool)),
  );
  const names = new Set([...readers, ...restarters].flatMap((grant) => grant.units));
  let ofSystem = false;
  const findings = await checkEach([...names], async (name) => {
    const unit = await findNamed(name);
    ofSystem ||= !unit.user;
    if (!restarters.some((grant) => grant.units.includes(name))) return [ok(`${name} is there`)];
    const obstacle = await restartObstacle(unit);
    return [obstacle ? fault(obstacle.text, obstacle.remedy) : ok(`${name} can be restarted`)];
  });
  if (!hasSystemd() || (!ofSystem && readers.length === 0)) return findings;
  const closed = await logObstacle();
  // With no unit of the system's granted, only the kernel's log is lost.
  return [...findings, closed ? (ofSystem ? fault : warning)(closed.text, closed.remedy) : ok("logs can be read")];
}

/** What doctor would say against a grant that is being signed. */
export async function accessWarnings(powers: Permissions): Promise<string[]> {
  const examined = { grants: [powers] };
  return asWarnings([...folders(examined), ...devices(examined), ...(await units(examined))]);
}
