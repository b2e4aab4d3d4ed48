// Devices enrol while a person's laptop is not looking, so it asks the hubs before a target is resolved.
import type { Command } from "commander";
import { FleetStore, readPlace } from "../home/fleet.ts";
import { readPeer } from "../home/pins.ts";
import { attempt, messageOf } from "../lib/errors.ts";
import { warn } from "./common.ts";
import { globalFlags, ownHome } from "./context.ts";

/** How often an editor's bridge, which runs for days, asks again. */
const BRIDGE_REFRESH_MS = 60_000;

function targetsOf(command: Command): (string | undefined)[] {
  const name = command.parent?.parent ? "" : command.name();
  if (name === "cp") return command.args.map((word) => /^([^/\\:]{2,}):/.exec(word)?.[1]);
  // These cover every device unless they are given one.
  const answers = [name, command.parent?.name() === "approvals" && command.name()].some((word) =>
    ["approvals", "approve", "deny", "show"].includes(word || ""),
  );
  if (answers) return [globalFlags.on ?? command.optsWithGlobals().peer ?? "@all"];
  return [
    globalFlags.on,
    command.opts().peer,
    ["call", "mcp", "send", "forward", "subgrant"].includes(name) ? command.args[0] : undefined,
  ];
}

/** Only a tag or an unknown name needs it. A call to a known device goes straight there. */
export async function refreshFleet(command: Command): Promise<void> {
  const parts = targetsOf(command).flatMap((target) => target?.split(",") ?? []);
  const home = ownHome();
  if (parts.length === 0 || readPlace(home)?.member?.kind !== "person") return;
  if (parts.every((part) => attempt(() => readPeer(home, part.trim())))) return;
  const { operate } = await import("../device/operate.ts");
  if (command.name() === "mcp")
    setInterval(() => operate(home, "fleetSync", {}).catch(() => {}), BRIDGE_REFRESH_MS).unref();
  const faults = await operate(home, "fleetSync", {}).then(
    (hubs) => (hubs.some(({ online }) => online) ? [] : hubs.map(({ error }) => error)),
    (error) => [messageOf(error)],
  );
  const { log, place } = new FleetStore(home);
  if (log.state.removed.has(place?.member?.key ?? ""))
    warn(`Warning: This machine was removed from the fleet ${log.state.name}. To forget it: postern fleet leave`);
  else if (faults.length > 0)
    warn(`Warning: Devices that enrolled lately may be missing. ${faults[0]?.split("\n")[0]}`);
}
