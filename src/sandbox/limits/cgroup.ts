// Enforces the limits of leases (running sandboxes) in a cgroup v2 that was delegated to the service:
//   service/             the service itself, since a cgroup that hands out controllers can hold no process
//   key-HASH/            the limits of a pinned key
//   key-HASH/lease-ID/   the limits of one lease
import fs from "node:fs";
import path from "node:path";
import { attempt, messageOf } from "../../lib/errors.ts";
import { MIB } from "../../lib/machine.ts";
import { randomId, sha256 } from "../../trust/keys.ts";
import type { SharedLimits } from "../../trust/shared-limits.ts";

const MOUNT = "/sys/fs/cgroup";
const CONTROLLERS = ["memory", "pids", "cpu"];

/** The kernel refuses forks only this far past the limit, so that polling sees the excess and can name the limit. */
export const PROCESS_MARGIN = 16;

const read = (file: string): string => (fs.existsSync(file) ? fs.readFileSync(file, "utf8") : "");

/** A setting has no file where its controller is missing. */
function set(file: string, value: string | number): void {
  if (fs.existsSync(file)) fs.writeFileSync(file, `${value}`);
}

function enableControllers(folder: string): string[] {
  const controllers = read(`${folder}/cgroup.controllers`)
    .split(/\s/)
    .filter((name) => CONTROLLERS.includes(name));
  set(`${folder}/cgroup.subtree_control`, controllers.map((name) => `+${name}`).join(" "));
  return controllers;
}

function limit(folder: string, { memory_mb, processes }: SharedLimits): void {
  set(`${folder}/memory.max`, Math.min(Math.ceil(memory_mb * MIB), Number.MAX_SAFE_INTEGER));
  set(`${folder}/memory.swap.max`, 0);
  // No kernel has more process ids than 2 ** 22.
  set(`${folder}/pids.max`, Math.min(Math.ceil(processes) + PROCESS_MARGIN, 2 ** 22));
}

/** `folder` is the delegated cgroup. Without one, `why` gives the cause, and `unitHelps` that our unit would fix it. */
export type Delegation =
  { folder: string; controllers: string[] } | { folder?: undefined; why: string; unitHelps?: true };

/** Being able to write a cgroup does not make it ours, so whoever delegates one says so with POSTERN_CGROUP. */
export function takeCgroup(): Delegation {
  const own = /^0::(.*)$/m.exec(read("/proc/self/cgroup"))?.[1];
  if (!own || !fs.existsSync(`${MOUNT}/cgroup.controllers`)) return { why: "this machine does not use cgroup v2" };
  // After an upgrade the service is a child of the one before it, which has moved into `service` already.
  const folder = path.join(MOUNT, own.replace(/(\.service|\.scope)\/service$/, "$1"));
  // Only the machine's root cgroup has no type.
  if (process.env.POSTERN_CGROUP !== "delegated" || !fs.existsSync(`${folder}/cgroup.type`)) {
    return { why: "no cgroup is delegated to the service", unitHelps: true };
  }
  try {
    fs.mkdirSync(`${folder}/service`, { recursive: true });
    for (const pid of read(`${folder}/cgroup.procs`).match(/\d+/g) ?? []) {
      attempt(() => fs.writeFileSync(`${folder}/service/cgroup.procs`, pid), "ESRCH");
    }
    return { folder, controllers: enableControllers(folder) };
  } catch (error) {
    return { why: `its cgroup cannot be used (${messageOf(error)})` };
  }
}

/** The cgroup of one lease. */
export class Cgroup {
  readonly #key: string;
  readonly #lease: string;
  #keyOomsAtStart: number;

  constructor(delegated: string, root: string) {
    this.#key = `${delegated}/key-${sha256(root).replace(/\W/g, "").slice(0, 16)}`;
    this.#lease = `${this.#key}/lease-${randomId()}`;
    fs.mkdirSync(this.#key, { recursive: true });
    enableControllers(this.#key);
    fs.mkdirSync(this.#lease);
    // An OOM kills the whole lease: half a build is of no use, and /dev/shm is freed only when the lease ends.
    set(`${this.#lease}/memory.oom.group`, 1);
    this.#keyOomsAtStart = count(this.#key, "oom");
  }

  limit(key: SharedLimits, own: SharedLimits): void {
    limit(this.#key, key);
    limit(this.#lease, own);
  }

  /** Asynchronous, since moving a process takes the kernel some milliseconds. */
  add(pid: number): Promise<void> {
    return fs.promises.writeFile(`${this.#lease}/cgroup.procs`, `${pid}`);
  }

  /** If the OOM killer ended the lease: whether its own limit, its key's or the device's memory ran out. */
  outOfMemory(): "own" | "key" | "device" | undefined {
    if (count(this.#lease, "oom_kill") === 0) return undefined;
    if (count(this.#lease, "oom") > 0) return "own";
    return count(this.#key, "oom") > this.#keyOomsAtStart ? "key" : "device";
  }

  /** Removing the key's cgroup fails while it has another lease, as intended. */
  remove(): void {
    attempt(() => {
      fs.rmdirSync(this.#lease);
      fs.rmdirSync(this.#key);
    });
  }
}

const count = (folder: string, event: string): number =>
  Number(new RegExp(`^${event} (\\d+)`, "m").exec(read(`${folder}/memory.events`))?.[1] ?? 0);
