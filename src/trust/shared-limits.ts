import { type MachineSize, MIB } from "../lib/machine.ts";
import type { Scope } from "./scope.ts";

const MIN_PROCESSES = 256;
const MAX_PROCESSES = 2048;

/** The limits that cover all of a caller's commands together. */
export type SharedLimits = Pick<Scope["limits"], "memory_mb" | "processes" | "disk_mb">;

/** Half the memory, a process for each 2 MiB of it, and a quarter of the disk. */
export function defaultLimits({ memory, disk }: MachineSize): SharedLimits {
  const memory_mb = Math.floor(memory / 2 / MIB);
  const processes = Math.min(Math.max(memory_mb, MIN_PROCESSES), MAX_PROCESSES);
  return { memory_mb, processes, disk_mb: Math.ceil(disk / 4 / MIB) };
}

/** `key` covers a pinned key with all its sub-grants. `own` is the caller's part, which a sub-grant may lower. */
export function sharedLimits(scope: Scope, machine: MachineSize): { key: SharedLimits; own: SharedLimits } {
  const key = defaultLimits(machine);
  const own = { ...key };
  for (const name of ["memory_mb", "processes", "disk_mb"] as const) {
    key[name] = scope.granted[name] ?? key[name];
    own[name] = Math.min(key[name], scope.limits[name]);
  }
  return { key, own };
}
