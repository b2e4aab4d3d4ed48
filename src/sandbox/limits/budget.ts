// What some leases may use together, and which of them ends when they use more.
import { diskOf, MIB } from "../../lib/machine.ts";
import type { SharedLimits } from "../../trust/shared-limits.ts";
import { deletedOf, machineUse, memoryOf, tasksOf } from "./measure.ts";
import { floorOf } from "./spare-room.ts";

/** The machine's totals can hide one lease's growth behind another program's shrinking, so this much later it is measured anyway. */
const RECHECK_MS = 5000;
/** A measurement is followed by a pause of this many times its length: before one that is needed, and before a recheck. */
const PAUSE = 2;
const RECHECK_PAUSE = 500;
/** What looking and deleting may add to a home that is over its limit. */
const SLACK_BYTES = 128 * 1024;

export type Resource = keyof SharedLimits;
export const RESOURCES: Resource[] = ["processes", "memory_mb", "disk_mb"];

/** A lease, as a budget sees it. */
export interface Spender {
  /** The host's id of its first process. */
  pid: number;
  /** It has a process beside that one. */
  active: boolean;
  /** The machine's shared memory when it started. */
  sharedBefore: number;
  systemV(): Promise<number>;
  /** Ends it. `full` says that the disk is nearly full, although the limit is not reached. */
  exceeded(budget: Budget, resource: Resource | "full"): void;
}

/** What is known of one resource, in the unit of its limit. */
class Meter {
  /** At the last measurement. */
  used = 0;
  /** How much the whole machine's use has grown since. The leases' own cannot have grown by more. */
  growth = 0;
  measuring: Promise<void> | undefined;
  ended = 0;
  took = 0;
}

export class Budget {
  readonly leases = new Set<Spender>();
  readonly meters = { processes: new Meter(), memory_mb: new Meter(), disk_mb: new Meter() };
  /** Until the folders are measured, there is nothing to tell their growth by. */
  diskKnown = false;

  constructor(
    public limits: SharedLimits,
    /** postern's home. */
    private readonly home: string,
    /** Measures the homes and temp folders, in bytes. */
    private readonly folderSize: () => Promise<number | undefined>,
  ) {}

  get active(): boolean {
    return [...this.leases].some(({ active }) => active);
  }

  get overDisk(): boolean {
    return this.meters.disk_mb.used > this.limits.disk_mb;
  }

  /** Whether it could have passed its limit since it was measured. `nearlyFull` is said of the disk. */
  inDoubt(resource: Resource, nearlyFull: boolean): boolean {
    const { used, growth } = this.meters[resource];
    // Half the room, since growth is undercounted while other programs shrink.
    return growth > 0 && (growth > (this.limits[resource] - used) / 2 || (resource === "disk_mb" && nearlyFull));
  }

  /** Whether to measure it now, while its commands run. */
  isDue(resource: Resource, nearlyFull: boolean): boolean {
    const { growth, measuring, ended, took } = this.meters[resource];
    const waited = performance.now() - ended;
    if (measuring || growth === 0) return false;
    return waited > (this.inDoubt(resource, nearlyFull) ? PAUSE * took : Math.max(RECHECK_MS, RECHECK_PAUSE * took));
  }

  /** Measures, and ends the leases that must end. Callers that arrive meanwhile share the result. */
  enforce(resource: Resource): Promise<void> {
    const meter = this.meters[resource];
    const [began, growth] = [performance.now(), meter.growth];
    meter.measuring ??= (resource === "disk_mb" ? this.#enforceDisk(growth) : this.#endLargest(resource)).finally(
      () => {
        const ended = performance.now();
        Object.assign(meter, { growth: meter.growth - growth, measuring: undefined, ended, took: ended - began });
      },
    );
    return meter.measuring;
  }

  async #endLargest(resource: "processes" | "memory_mb"): Promise<void> {
    const limit = this.limits[resource];
    const uses: [Spender, number][] = [];
    for (const lease of this.leases) {
      if (resource === "processes") uses.push([lease, tasksOf(lease.pid, limit)]);
      else {
        const bytes = await memoryOf(lease.pid, await lease.systemV(), machineUse().shared - lease.sharedBefore);
        uses.push([lease, bytes / MIB]);
      }
    }
    let used = 0;
    for (const [lease, own] of uses.sort(([, a], [, b]) => a - b)) {
      if (used + own > limit) lease.exceeded(this, resource);
      else used += own;
    }
    this.meters[resource].used = used;
  }

  /** Only growth ends a lease, so that a caller who is over the limit can still look and delete. */
  async #enforceDisk(machineGrowth: number): Promise<void> {
    const meter = this.meters.disk_mb;
    const writers = [...this.leases].filter(({ active }) => active);
    let deleted = 0;
    for (const { pid } of writers) deleted += (await deletedOf(pid)) / MIB;
    const bytes = await this.folderSize();
    const named = bytes === undefined ? meter.used + machineGrowth : bytes / MIB;
    const { size, free } = diskOf(this.home);
    const [growth, slack] = [named + deleted - meter.used, SLACK_BYTES / MIB];
    const over = named + deleted > this.limits.disk_mb;
    // A disk that something else has filled is not this caller's doing.
    const filling = free < floorOf(size) && growth > machineGrowth / 2;
    if (!this.diskKnown || writers.length === 0 || !(over || filling)) meter.used = named + deleted;
    // Growth within the slack is not forgiven, or a slow writer would never end.
    else if (growth <= slack) meter.used += Math.min(growth, 0);
    else {
      meter.used = named;
      for (const lease of writers) lease.exceeded(this, over ? "disk_mb" : "full");
      // They went on writing while they were measured.
      this.diskKnown = false;
      return;
    }
    this.diskKnown = true;
  }
}
