// What a check of `postern doctor` is.

import type { Config } from "../../home/config/schema.ts";
import type { FleetStore } from "../../home/fleet.ts";
import type { Home } from "../../home/home.ts";
import type { Pins } from "../../home/pins.ts";
import type { Journal } from "../../journal/journal.ts";
import type { Clock } from "../../lib/clock.ts";
import type { Engagements } from "../../packs/security/engagements.ts";
import type { Sandbox } from "../../sandbox/sandbox.ts";
import type { Streams } from "../../streams/streams.ts";
import type { Permissions } from "../../trust/grant.ts";
import type { Network } from "../action.ts";
import type { ClusterControl } from "../cluster.ts";
import type { ToolSourceDeps } from "../connectors/settings.ts";
import type { Finding } from "../findings.ts";
import type { LabelDeps } from "../labels/labels.ts";
import type { Notifier } from "../notify.ts";
import type { CoverageDeps } from "../undo.ts";

/** How long another machine has to answer a check. */
export const CHECK_TIMEOUT_MS = 10_000;

export interface DoctorDeps extends LabelDeps, ToolSourceDeps, CoverageDeps {
  clock: Clock;
  fleet: FleetStore;
  journal: Journal;
  sandbox: Sandbox;
  streams: Streams;
  engagements: Engagements;
  network?: Network;
  notifier?: Notifier;
  cluster?: ClusterControl;
  /** Where the service listens. Absent if none is running. */
  url?: string;
}

/** As much of the device as could be loaded. A check skips what is absent, since another check reports why. */
export interface CheckInput {
  home: Home;
  /** The config in force. Absent if the file is broken and no service holds an earlier one. */
  config?: Config;
  /** Absent if the device has no usable key. */
  pins?: Pins;
  grants: Permissions[];
  /** Absent if the device cannot be assembled. */
  deps?: DoctorDeps;
}

/** It runs inside the service if there is one. An exception is reported as a fault. */
export type Check = (input: CheckInput) => Finding[] | Promise<Finding[]>;
