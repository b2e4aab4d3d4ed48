// Refuses a remote operator's change that would leave no operator a way in. At the device itself, all are allowed.
import { isDeepStrictEqual } from "node:util";
import type { ConfigFile } from "../../home/config/config.ts";
import type { Config } from "../../home/config/schema.ts";
import { Failure } from "../../lib/errors.ts";
import { isLoopback } from "../../trust/hosts.ts";
import { jwkOf } from "../../trust/keys.ts";
import type { Network, RemoteOperator } from "../action.ts";
import { type OperatorDeps, operators } from "./operators.ts";

export interface LockoutDeps extends OperatorDeps {
  config: ConfigFile;
  network?: Network;
  remote?: RemoteOperator;
}

/** The settings that decide where a device can be reached. */
type Reach = Pick<Config, "listen" | "hubs" | "publicUrl">;

const lockout = (message: string): Failure => new Failure("lockout", `Nothing was changed. ${message}`, 2);

/** Call it before the keys of these names stop being operators. */
export function keepAnOperator(deps: LockoutDeps, ...names: (string | undefined)[]): void {
  if (!deps.remote || operators(deps).some(({ name }) => !names.includes(name))) return;
  throw lockout("That would leave this device no operator. First enrol another, with: postern invite NAME --operator");
}

/** Whether the address that the request came to is still served in the same way. */
function keepsAddress(
  { address, encrypted }: NonNullable<RemoteOperator["arrival"]>,
  now: Reach,
  next: Reach,
): boolean {
  const { host, port, tls } = next.listen;
  const served = [now.listen.host, address, "::"].includes(host) || (host === "0.0.0.0" && !address.includes(":"));
  // Loopback speaks plain HTTP whatever `tls` says. A proxy there is admitted by the name in `publicUrl`.
  const spoken =
    isLoopback(address) && !encrypted
      ? now.publicUrl === undefined || now.publicUrl === next.publicUrl
      : isDeepStrictEqual(tls, now.listen.tls);
  return served && spoken && [0, now.listen.port].includes(port);
}

/**
 * Call it before the address or the hubs change. Only a way that is known to work counts: the one that this request
 * took, or a hub that is linked now and that the operator's machine knows. A firewall may close any other.
 */
export function keepAWayIn({ remote, network, config, pins }: LockoutDeps, change: Partial<Reach>): void {
  if (!remote || !network) return;
  const { hubs, publicUrl } = config.current;
  const now = { listen: network.listening(), hubs, publicUrl };
  const next = { ...now, ...change };
  if (remote.arrival ? keepsAddress(remote.arrival, now, next) : hubs.every((hub) => next.hubs.includes(hub))) return;
  const known = remote.hubs.map((x) => pins.withId(jwkOf(x).kid)?.name);
  if (network.links().some(({ hub, state }) => state === "up" && known.includes(hub) && next.hubs.includes(hub)))
    return;
  throw lockout(
    "That would close the way by which you reach this device. First give it another, a hub or an address, and pair again to learn it.",
  );
}

/** Call it before a peer is removed or moved. It may be the hub that carries the operator. */
export const keepAWayWithout = (deps: LockoutDeps, peer: string): void =>
  keepAWayIn(deps, { hubs: deps.config.current.hubs.filter((hub) => hub !== peer) });
