import type { Connectors } from "../connectors/connectors.ts";
import type { Egress } from "../egress/egress.ts";
import type { Gate } from "../gate/gate.ts";
import type { Postures } from "../gate/state/postures.ts";
import type { ConfigFile } from "../home/config/config.ts";
import type { Config } from "../home/config/schema.ts";
import type { Home } from "../home/home.ts";
import type { Invitations } from "../home/invitations.ts";
import type { Pins } from "../home/pins.ts";
import type { Secrets } from "../home/secrets.ts";
import type { Tokens } from "../home/tokens.ts";
import type { Journal } from "../journal/journal.ts";
import type { Labeller } from "../labels/labeller.ts";
import type { Clock } from "../lib/clock.ts";
import type { Models } from "../models/models.ts";
import type { Packs } from "../packs/packs.ts";
import type { Engagements } from "../packs/security/engagements.ts";
import type { LinkState } from "../peers/link.ts";
import type { Jobs } from "../sandbox/jobs/jobs.ts";
import type { Sandbox } from "../sandbox/sandbox.ts";
import type { Tasks } from "../tasks/tasks.ts";
import type { Identity } from "../trust/keys.ts";
import type { Changed, Channel } from "./action.ts";

/** The gate, and what it stands on. */
export interface Core {
  home: Home;
  identity: Identity;
  config: ConfigFile;
  labels: Labeller;
  clock: Clock;
  pins: Pins;
  tokens: Tokens;
  invitations: Invitations;
  secrets: Secrets;
  journal: Journal;
  postures: Postures;
  gate: Gate;
  changed: Changed;
}

export interface PackParts {
  packs: Packs;
  engagements: Engagements;
}

/** The mechanisms and the long work behind the gate. */
export interface Equipment extends PackParts {
  egress: Egress;
  sandbox: Sandbox;
  jobs: Jobs;
  models: Models;
  tasks: Tasks;
  connectors: Connectors;
}

/** The service's port, and its links to hubs. */
export interface Network {
  listening(): Config["listen"];
  links(): LinkState[];
  /** Opens the port anew. If that fails, it stays as it was. */
  listen(listen: Config["listen"]): Promise<void>;
  /** Takes up the config, and tells the hubs whom to let through. */
  update(): Promise<void>;
  /** Puts the device's new key into its certificate. */
  rekey(): Promise<void>;
}

export interface ConsoleDoor {
  /** Opens its port if need be, and returns a link that works once. */
  open(options: { port?: number; idleMs: number; validMs: number }): Promise<string>;
  /** Returns whether it was open. */
  close(why: string): Promise<boolean>;
}

/** An assembled device, as the operator's actions and the doors see it. */
export interface Parts extends Core, Equipment {
  /** Where the service listens. Absent while a command holds the home without one. */
  url?: string;
  /** Aborted when the service begins to stop. Streams that never end by themselves end then. */
  stopping?: AbortSignal;
  /** Absent likewise: a command opens no port and no link. */
  network?: Network;
  /** Absent likewise. Its code is loaded on first use. */
  console?(): Promise<ConsoleDoor>;
  /** The door that an action came through, where that is not the CLI. */
  via?: "console";
}

export type { Channel };

/** Ends an action that changed something: once this resolves, the change holds for running work and is on record. */
export async function changed(
  parts: Pick<Parts, "changed" | "via">,
  action: string,
  detail: Record<string, unknown>,
): Promise<void> {
  await parts.changed(action, { ...detail, via: parts.via });
}
