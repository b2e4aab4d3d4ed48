// Which device a command acts on, and where its output goes. With --on, a command runs once for each device.
import { AsyncLocalStorage } from "node:async_hooks";
import { type Home, homeAt } from "../home/home.ts";
import type { Operate } from "../peers/operator.ts";

/** One run of a command, on one remote device. */
export interface RemoteRun {
  /** The device's name on this machine. */
  name: string;
  operate: Operate;
  /** Set if it runs beside others. It collects the output, and the run cannot ask questions. */
  write?(stream: "stdout" | "stderr", text: string): void;
  exitCode: number;
}

const runs = new AsyncLocalStorage<RemoteRun>();

export const remoteRun = (): RemoteRun | undefined => runs.getStore();

export const withRemoteRun = <T>(run: RemoteRun, work: () => T): T => runs.run(run, work);

/** The flags that apply to every command. */
export const globalFlags: { home?: string; on?: string } = {};

const shared = new Map<string, Promise<unknown>>();

export function resetContext(): void {
  Object.assign(globalFlags, { home: undefined, on: undefined });
  shared.clear();
}

/** Gets something once for all the devices of a command, such as stdin or the passphrase. */
export function onceForAll<T>(id: string, get: () => Promise<T>): Promise<T> {
  if (!shared.has(id)) shared.set(id, runs.exit(get));
  return shared.get(id) as Promise<T>;
}

/** This machine's home, whichever device the command acts on. */
export const ownHome = (): Home => homeAt(globalFlags.home);
