// The contract of an operator's action: `(deps, input, channel) => output`. Each module of actions declares its `deps`.
import type { Config } from "../home/config/schema.ts";
import type { LinkState } from "../peers/link.ts";
import type { Caller } from "../trust/scope.ts";

/** How a long action reports progress, and learns that whoever started it has gone. */
export interface Channel {
  emit(event: unknown): void;
  signal: AbortSignal;
}

/** Who asked for an action from another machine, and by which way. Actions have it as `deps.remote`. */
export interface RemoteOperator {
  caller: Caller;
  /** The local end of the connection. Absent if it came through a hub. */
  arrival?: { address: string; encrypted: boolean };
  /** The keys (JWK `x`) of the hubs through which that machine knows this device. */
  hubs: string[];
  via?: "console";
  /** The same command goes to other devices too. */
  amongOthers?: boolean;
}

/** Ends an action that changed something. Once it resolves, the change applies to running work and is journalled. */
export type Changed = (action: string, detail: Record<string, unknown>) => Promise<void>;

/** The service's port and its links to hubs. An action has none when it runs without a service. */
export interface Network {
  listening(): Config["listen"];
  links(): LinkState[];
  /** Reopens the port. If that fails, the old one stays open. */
  listen(listen: Config["listen"]): Promise<void>;
  /** Puts the device's new key into its TLS certificate. */
  rekey(): Promise<void>;
}
