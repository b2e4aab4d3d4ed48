// The limits that a group of leases (running sandboxes) share, and which lease is ended when they are exceeded.
import { diskOf, MIB } from "../../lib/machine.ts";
import type { SharedLimits } from "../../trust/shared-limits.ts";
import { minFreeBytes } from "./disk-reserve.ts";
import { deletedOf, machineUse, memoryOf, tasksOf } from "./measure.ts";

/** The machine's totals can hide a lease's growth while others shrink, so it is measured this often anyway. */
const RECHECK_MS = 5000;
/** The pause after a measurement, as a multiple of its duration: near a limit, and before a routine recheck. */
const PAUSE = 2;
const RECHECK_PAUSE = 500;
/** Growth that is tolerated in a home over its limit, since even listing and deleting files writes a little. */
const SLACK_BYTES = 128 * 1024;

export type Resource = keyof SharedLimits;
export const RESOURCES: Resource[] = ["processes", "memory_mb", "disk_mb"];

export interface BudgetMember {
  /** The host's id of its first process. */
  pid: number;
  /** It has other processes than that one. */
  active: boolean;
  /** The machine's shared memory when it started. */
  sharedBefore: number;
  systemV(): Promise<number>;
  /** Ends it. `full` says that the disk is nearly full, although the limit is not reached. */
  exceeded(budget: Budget, resource: Resource | "full"): void;
}

/** The usage of one resource, in the unit of its limit. */
class Meter {
  /** At the last measurement. */
  used = 0;
  /** How much the whole machine's use has grown since. The leases' own cannot have grown by more. */
  growth = 0;
  measuring: Promise<void> | undefined;
  ended = 0;
  duration = 0;
}

export class Budget {
  readonly leases = new Set<BudgetMember>();
  readonly meters = { processes: new Meter(), memory_mb: new Meter(), disk_mb: new Meter() };
  /** False until the folders are measured, since there is no baseline for their growth before that. */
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

  /** Whether usage could have passed the limit since it was last measured. `nearlyFull` refers to the disk. */
  mayExceed(resource: Resource, nearlyFull: boolean): boolean {
    const { used, growth } = this.meters[resource];
    // Half the headroom, since growth is undercounted while other programs shrink.
    return growth > 0 && (growth > (this.limits[resource] - used) / 2 || (resource === "disk_mb" && nearlyFull));
  }

  /** Whether to measure it now, while its commands run. */
  isDue(resource: Resource, nearlyFull: boolean): boolean {
    const { growth, measuring, ended, duration } = this.meters[resource];
    if (measuring || growth === 0) return false;
    const routine = Math.max(RECHECK_MS, RECHECK_PAUSE * duration);
    return performance.now() - ended > (this.mayExceed(resource, nearlyFull) ? PAUSE * duration : routine);
  }

  /** Measures a resource, and ends the leases that exceed it. Concurrent calls share one measurement. */
  enforce(resource: Resource): Promise<void> {
    const meter = this.meters[resource];
    const [began, growth] = [performance.now(), meter.growth];
    meter.measuring ??= (resource === "disk_mb" ? this.#enforceDisk(growth) : this.#endLargest(resource)).finally(
      () => {
        const ended = performance.now();
        Object.assign(meter, { growth: meter.growth - growth, measuring: undefined, ended, duration: ended - began });
      },
    );
    return meter.measuring;
  }

  async #endLargest(resource: "processes" | "memory_mb"): Promise<void> {
    const limit = this.limits[resource];
    const uses: [BudgetMember, number][] = [];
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

  /** Only growth ends a lease, so that a caller who is over the limit can still list and delete files. */
  async #enforceDisk(machineGrowth: number): Promise<void> {
    const meter = this.meters.disk_mb;
    const writers = [...this.leases].filter(({ active }) => active);
    let deleted = 0;
    for (const { pid } of writers) deleted += (await deletedOf(pid)) / MIB;
    const bytes = await this.folderSize();
    const onDisk = bytes === undefined ? meter.used + machineGrowth : bytes / MIB;
    const { size, free } = diskOf(this.home);
    const [growth, slack] = [onDisk + deleted - meter.used, SLACK_BYTES / MIB];
    const over = onDisk + deleted > this.limits.disk_mb;
    // A disk that something else has filled is not this caller's doing.
    const filling = free < minFreeBytes(size) && growth > machineGrowth / 2;
    if (!this.diskKnown || writers.length === 0 || !(over || filling)) meter.used = onDisk + deleted;
    // The baseline does not rise, so small growth adds up, and a slow writer is ended eventually.
    else if (growth <= slack) meter.used += Math.min(growth, 0);
    else {
      meter.used = onDisk;
      for (const lease of writers) lease.exceeded(this, over ? "disk_mb" : "full");
      // They went on writing while they were measured.
      this.diskKnown = false;
      return;
    }
    this.diskKnown = true;
  }
}
