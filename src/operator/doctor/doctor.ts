import { ConfigFile } from "../../home/config/config.ts";
import { type Home, loadIdentity } from "../../home/home.ts";
import { Pins } from "../../home/pins.ts";
import { messageOf } from "../../lib/errors.ts";
import { deviceFindings, folderFindings, unitFindings } from "../access.ts";
import { type Finding, fault } from "../findings.ts";
import { allGrants } from "../grants/callers.ts";
import { labelFindings } from "../labels/labels.ts";
import { undoFindings } from "../undo.ts";
import { orphanedCallers } from "./callers.ts";
import type { Check, CheckInput, DoctorDeps } from "./check.ts";
import { hostSecrets } from "./host-secrets.ts";
import * as machine from "./machine.ts";
import * as network from "./network.ts";
import { oauth } from "./oauth.ts";
import * as policy from "./policy.ts";
import { storedSecrets } from "./secrets.ts";
import { streams } from "./streams.ts";

/** In the order in which they are shown. None depends on another. */
const CHECKS: Record<string, Check> = {
  key: machine.key,
  config: machine.config,
  files: machine.files,
  secrets: storedSecrets,
  journal: machine.journal,
  disk: machine.disk,
  clock: machine.clock,
  port: machine.port,
  sandbox: machine.sandbox,
  folder: ({ grants }) => folderFindings(grants),
  label: ({ deps }) => (deps ? labelFindings(deps) : []),
  undo: ({ deps }) => (deps ? undoFindings(deps, deps.writable()) : []),
  device: ({ grants }) => deviceFindings(grants),
  unit: ({ grants }) => unitFindings(grants),
  caller: orphanedCallers,
  peer: network.peers,
  hub: network.hubs,
  fleet: network.fleet,
  cluster: network.cluster,
  oauth,
  model: network.models,
  search: policy.search,
  stream: streams,
  credential: hostSecrets,
  connector: policy.connectors,
  pack: policy.packs,
  hook: policy.hooks,
  notify: policy.notify,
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

async function examine(input: CheckInput): Promise<Diagnosis[]> {
  return (await Promise.all(Object.entries(CHECKS).map(([name, check]) => runCheck(name, () => check(input))))).flat();
}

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
  doctor: (deps: DoctorDeps, _: object): Promise<Diagnosis[]> =>
    examine({ home: deps.home, config: deps.config.current, pins: deps.pins, grants: allGrants(deps), deps }),
};
