import { ConfigFile } from "../../home/config/config.ts";
import { type Home, loadIdentity } from "../../home/home.ts";
import { Pins } from "../../home/pins.ts";
import { messageOf } from "../../lib/errors.ts";
import type { Permissions } from "../../trust/grant.ts";
import { type Finding, fault } from "../findings.ts";
import { allCallers } from "../grants/callers.ts";
import { labelFindings } from "../labels/labels.ts";
import type { Parts } from "../parts.ts";
import * as access from "./access.ts";
import type { Check, Examined } from "./check.ts";
import { connectors } from "./connectors.ts";
import * as own from "./home.ts";
import { units } from "./host.ts";
import * as machine from "./machine.ts";
import * as reach from "./network.ts";
import * as policy from "./policy.ts";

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
  label: ({ parts }) => (parts ? labelFindings(parts) : []),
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
const grantsOf = (parts: Parts): Permissions[] =>
  allCallers(parts).flatMap(({ root }) => parts.gate.deps.grantOf(root) ?? []);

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
