// Everything that the operator can do to a device. Input and output are JSON, to pass through the control socket.

import { usage } from "../lib/errors.ts";
import type { Channel } from "./action.ts";
import * as approvals from "./approvals.ts";
import * as ask from "./ask.ts";
import * as cluster from "./cluster.ts";
import * as config from "./config.ts";
import * as connectors from "./connectors/connectors.ts";
import * as login from "./connectors/login.ts";
import * as publish from "./connectors/publish.ts";
import * as consoles from "./console.ts";
import * as doctor from "./doctor/doctor.ts";
import * as fleet from "./fleet/fleet.ts";
import { withOwnNames } from "./fleet/names.ts";
import * as clients from "./grants/clients.ts";
import * as grants from "./grants/grants.ts";
import * as inventory from "./grants/inventory.ts";
import * as roster from "./grants/roster.ts";
import * as activity from "./journal/activity.ts";
import * as explain from "./journal/explain.ts";
import * as journal from "./journal/journal.ts";
import * as labels from "./labels/labels.ts";
import * as engagements from "./packs/engagements.ts";
import * as packs from "./packs/packs.ts";
import * as invitations from "./pairing/invitations.ts";
import * as key from "./pairing/key.ts";
import * as peers from "./pairing/peers.ts";
import * as posture from "./posture.ts";
import * as reports from "./reports.ts";
import * as secrets from "./secrets.ts";
import * as status from "./service/status.ts";
import * as summary from "./service/summary.ts";
import * as unit from "./service/unit.ts";
import * as streams from "./streams.ts";
import * as switches from "./switches.ts";
import * as undo from "./undo.ts";
import * as upgrade from "./upgrade.ts";
import * as work from "./work.ts";

const ACTIONS = {
  ...ask.actions,
  ...activity.actions,
  ...config.actions,
  ...consoles.actions,
  ...unit.actions,
  ...inventory.actions,
  ...work.actions,
  ...upgrade.actions,
  ...undo.actions,
  ...approvals.actions,
  ...cluster.actions,
  ...connectors.actions,
  ...login.actions,
  ...publish.actions,
  ...packs.actions,
  ...engagements.actions,
  ...explain.actions,
  ...doctor.actions,
  ...status.actions,
  ...summary.actions,
  ...roster.actions,
  ...streams.actions,
  ...switches.actions,
  ...grants.actions,
  ...fleet.actions,
  ...journal.actions,
  ...peers.actions,
  ...clients.actions,
  ...invitations.actions,
  ...key.actions,
  ...labels.actions,
  ...posture.actions,
  ...reports.actions,
  ...secrets.actions,
};

export type ActionName = keyof typeof ACTIONS;
export type InputOf<Name extends ActionName> = Parameters<(typeof ACTIONS)[Name]>[1];
export type OutputOf<Name extends ActionName> = Awaited<ReturnType<(typeof ACTIONS)[Name]>>;

/** The intersection of what all modules of actions depend on. */
export type AllDeps = (typeof ACTIONS)[ActionName] extends (deps: infer Deps, ...rest: never[]) => unknown
  ? Deps
  : never;

export async function perform(deps: AllDeps, name: string, input: unknown, channel: Channel): Promise<unknown> {
  if (!Object.hasOwn(ACTIONS, name))
    throw usage("The running service is older than this command. Upgrade or restart it.");
  deps.config.refresh();
  return ACTIONS[name as ActionName](deps, withOwnNames(deps, name, input) as never, channel);
}
