import { ConfigFile } from "../home/config.ts";
import { type Home, loadIdentity } from "../home/home.ts";
import { Pins } from "../home/pins.ts";
import { messageOf } from "../trust/errors.ts";
import type { Powers } from "../trust/grant.ts";
import { allCallers } from "./callers.ts";
import * as access from "./doctor-access.ts";
import { type Check, type Examined, type Finding, fault } from "./doctor-check.ts";
import { connectors } from "./doctor-connectors.ts";
import * as own from "./doctor-home.ts";
import { units } from "./doctor-host.ts";
import * as machine from "./doctor-machine.ts";
import * as policy from "./doctor-policy.ts";
import * as reach from "./doctor-reach.ts";
import { labelFindings } from "./labels.ts";
import type { Parts } from "./parts.ts";

/** In the order in which they are shown. None depends on another. */
const CHECKS: Record<string, Check> = {
  key: own.key,
  config: own.config,
  files: own.files,
  journal: own.journal,
  disk: machine.disk,
  clock: machine.clock,
  port: machine.port,
  sandbox: machine.sandbox,
  folder: access.folders,
  label: labelFindings,
  device: access.devices,
  unit: units,
  peer: reach.peers,
  hub: reach.hubs,
  model: reach.models,
  connector: connectors,
  pack: policy.packs,
  hook: policy.hooks,
  quorum: policy.quorum,
};

export interface Diagnosis extends Finding {
  check: string;
}

export async function runCheck(check: string, run: () => ReturnType<Check>): Promise<Diagnosis[]> {
  try {
    return (await run()).map((finding) => ({ check, ...finding }));
  } catch (error) {
    return [{ check, ...fault(messageOf(error)) }];
  }
}

async function examine(device: Examined): Promise<Diagnosis[]> {
  return (await Promise.all(Object.entries(CHECKS).map(([name, check]) => runCheck(name, () => check(device))))).flat();
}

/** Those of tokens too. */
const grantsOf = (parts: Parts): Powers[] =>
  allCallers(parts).flatMap(({ root }) => parts.gate.world.grantOf(root) ?? []);

function unlessBroken<T>(read: () => T): T | undefined {
  try {
    return read();
  } catch {
    return undefined;
  }
}

/** For a home that no device can be assembled from. */
export function examineBroken(home: Home): Promise<Diagnosis[]> {
  const config = unlessBroken(() => new ConfigFile(home).current);
  const pins = unlessBroken(() => new Pins(home, loadIdentity(home)));
  return examine({ home, config, pins, grants: pins?.all().flatMap(({ key }) => pins.powers(key.kid) ?? []) ?? [] });
}

export const actions = {
  doctor: (parts: Parts, _: object): Promise<Diagnosis[]> =>
    examine({ home: parts.home, config: parts.config.current, pins: parts.pins, grants: grantsOf(parts), parts }),
};
