import type { Command } from "commander";
import { command, exitWith, JSON_FLAG, operate, print, show, tableOr, warn, warnAll } from "./common.ts";

export function clusterCommands(program: Command): void {
  const cluster = command(program, "cluster", "Look after the hubs that this one shares NATS with.", "status");

  command(cluster, "status", "List the hubs, and test that this one reaches each. Exits 1 on a fault.")
    .option(...JSON_FLAG)
    .action(async (options: { json?: boolean }) => {
      const status = await operate("clusterStatus", {});
      show(options, status, ({ hubs }) =>
        tableOr("No hub is known yet.", hubs, (hub) => ({
          HUB: hub.name,
          STATE: hub.isSelf ? "this one" : hub.unreachable ? "unreachable" : "up",
          LINKED: hub.unreachable ? "" : hub.linked,
          INVITED: hub.invited,
          ADDRESS: hub.url,
          FINGERPRINT: hub.fingerprint,
        })),
      );
      const faults = [status.fault, ...status.hubs.map((hub) => hub.unreachable)].flatMap((fault) => fault ?? []);
      warnAll(faults);
      if (faults.length > 0) exitWith(1);
    });

  command(
    cluster,
    "remove <hub>",
    "Forget a hub that is gone for good, and stop carrying the devices that it invited.",
    "hub2",
  ).action(async (name: string) => {
    const { invited } = await operate("clusterRemove", { name });
    print(`Removed ${name}.`);
    if (invited > 0) warn(`It had invited ${invited} device(s). Each now needs an invitation from another hub.`);
  });
}
