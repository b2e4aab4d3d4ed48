// Builds a device's parts around one gate. The caller holds the home's lock.

import { existsSync } from "node:fs";
import type { GateDeps } from "../gate/decide/facts.ts";
import { Gate } from "../gate/gate.ts";
import { Postures } from "../gate/state/postures.ts";
import { Rates } from "../gate/state/rates.ts";
import { Switches } from "../gate/state/switches.ts";
import { Usage } from "../gate/state/usage.ts";
import { namesOf } from "../gate/tool.ts";
import { ConfigFile } from "../home/config/config.ts";
import type { GrantFlags } from "../home/config/grant-flags.ts";
import { type Home, loadIdentity } from "../home/home.ts";
import { Invitations } from "../home/invitations.ts";
import { Pins } from "../home/pins.ts";
import { Secrets } from "../home/secrets.ts";
import { ownKeys } from "../home/successions.ts";
import { Tokens } from "../home/tokens.ts";
import { Journal } from "../journal/journal.ts";
import { Labeller } from "../labels/labeller.ts";
import { Clock } from "../lib/clock.ts";
import { realPath } from "../lib/fs/files.ts";
import type { Changed } from "../operator/action.ts";
import { actions as grants } from "../operator/grants/grants.ts";
import type { Parts } from "../operator/parts.ts";
import { inspect } from "../sandbox/bubblewrap/inspect.ts";
import { grantRequest } from "../tools/grant-request.ts";
import { NO_PERMISSIONS, type Permissions } from "../trust/grant.ts";
import { OPERATOR } from "../trust/scope.ts";
import { equip } from "./equip.ts";
import { hooksOf } from "./hooks.ts";

/** `postern ask` on the device may attach any file outside the home. The model's clearance still filters. */
const OPERATOR_PERMISSIONS: Permissions = {
  ...NO_PERMISSIONS,
  tools: ["model_query"],
  read: ["/"],
  models: ["*"],
  clearance: "secret",
  compartments: ["*"],
};

export interface Device extends Parts {
  /** Ends all that runs, and closes the journal. */
  close(): Promise<void>;
}

export function assemble(home: Home, config = new ConfigFile(home)): Device {
  const identity = loadIdentity(home);
  const clock = new Clock();
  const secrets = new Secrets(home);
  const pins = new Pins(home, identity);
  const tokens = new Tokens(home, identity);
  const invitations = new Invitations(home, clock);
  const postures = new Postures(home);
  const former = ownKeys(home, identity.jwk)[1]?.x;
  const journal = new Journal({
    home,
    identity,
    former,
    clock,
    secrets,
    cap: () => config.current.journal.maxMiB * 2 ** 20,
  });
  const grantOf = (root: string): Permissions | undefined =>
    root === OPERATOR.root ? OPERATOR_PERMISSIONS : (pins.powers(root) ?? tokens.powers(root));
  const [switches, rates, usage] = [new Switches(home), new Rates(home), new Usage(home)];
  const labels = new Labeller({
    ...{ home, config, writes: true, run: inspect },
    foldersOf(root) {
      const { read = [], write = [] } = (root !== OPERATOR.root && grantOf(root)) || {};
      return [...read, ...write];
    },
    writable: () =>
      [...pins.all().map(({ grant }) => grant), ...tokens.all().map(({ grant }) => grant)].flatMap(
        (grant) => grant?.powers.write ?? [],
      ),
  });
  const deps: GateDeps = {
    ...{ home: home.dir, config, labels, postures, switches, rates, usage, grantOf },
    hooks: hooksOf(config, secrets, (name) => namesOf(gate.registry.get(name) ?? { name })),
    redact: (text) => secrets.redact(text),
    resolve: realPath,
    exists: existsSync,
    now: () => clock.now(),
  };
  const gate: Gate = new Gate(home, deps, journal);

  const changed: Changed = async (action, detail) => {
    await Promise.all([gate.review(), device.network?.update()]);
    // The journal logs its own failure. A full disk must not keep the operator from shutting someone out.
    await journal.append({ kind: "operator", action, detail }).catch(() => {});
  };
  const stores = { secrets, pins, tokens, invitations, postures };
  const core = { home, identity, config, labels, clock, ...stores, journal, gate, changed };
  const { stop, ...equipment } = equip(core);
  const device: Device = {
    ...core,
    ...equipment,
    async close() {
      await stop();
      labels.close();
      rates.flush(clock.now());
      usage.flush();
      await journal.close();
    },
  };
  const widen = (name: string, flags: GrantFlags): Promise<unknown> => grants.grant(device, { name, add: true, flags });
  gate.registry.set("operator", [grantRequest(widen)]);
  return device;
}
