// Enforces callers' limits on processes, memory and disk. Measuring a lease (a running sandbox) is costly, so the
// machine's totals are polled, and a lease is measured only once they have grown enough for it to be near a limit.

import { isDeepStrictEqual } from "node:util";
import { messageOf } from "../../lib/errors.ts";
import { log } from "../../lib/log.ts";
import { diskOf, MIB, machineSize } from "../../lib/machine.ts";
import type { CallContext } from "../../trust/effects.ts";
import type { Caller } from "../../trust/scope.ts";
import { type SharedLimits, sharedLimits } from "../../trust/shared-limits.ts";
import type { Backend } from "../backend.ts";
import type { Scratch } from "../scratch.ts";
import { Budget, type BudgetMember, RESOURCES, type Resource } from "./budget.ts";
import { Cgroup, type Delegation, PROCESS_MARGIN, takeCgroup } from "./cgroup.ts";
import { DiskReserve, minFreeBytes } from "./disk-reserve.ts";
import { largestOf, machineUse, shmOf, sizeOf } from "./measure.ts";

/** Polling is fast for a while after a command starts or the machine's use jumps, and stops when nothing runs. */
const FAST_MS = 20;
const SLOW_MS = 250;
const FAST_FOR_MS = 3000;
/** Growth between two polls by this fraction of a budget's headroom switches to fast polling. */
const SPIKE_FRACTION = 1 / 8;
/** The largest file that a caller who is over its limit on disk can write. */
const MAX_FILE_BYTES_WHEN_OVER = MIB;
const MAX_NOTICES = 256;

const UNITS: Record<Resource, string> = {
  processes: "processes and threads",
  memory_mb: "MB of memory",
  disk_mb: "MB in $HOME and /tmp",
};
const REMEDY: Record<Resource, string> = {
  processes: "Start fewer at once",
  memory_mb: "Shared memory and /dev/shm count too. Use less at once",
  disk_mb: "Delete files there",
};

/** Describes a limit, how to stay within it and how to raise it. `isKeyLimit` is false for a sub-grant's own. */
function limitText({ name, narrowed }: Caller, resource: Resource, limit: number, isKeyLimit: boolean): string {
  const flag = `--limits ${resource}=${Math.ceil(limit * 2)}`;
  const how = name.startsWith("connector:")
    ? `give ${flag} to postern connector add or set`
    : `run postern grant ${name} --add ${flag}`;
  const raise = isKeyLimit ? `the operator can ${how} to raise it` : `ask for a sub-grant with a higher ${resource}`;
  const shared = isKeyLimit && narrowed.length > 0 ? `, which covers all the commands of ${name}` : "";
  return `your limit of ${limit} ${UNITS[resource]}${shared}. ${REMEDY[resource]}, or ${raise}`;
}

/** What a quota needs of its lease. */
interface MeteredLease {
  readonly running: number;
  readonly hasProcesses: boolean;
  readonly ending: string | undefined;
  systemV(): Promise<number>;
  end(why: string): Promise<void>;
}

/** The limits that a command is started with. */
export interface Allowance {
  /** For RLIMIT_NPROC. */
  processes: number;
  /** For RLIMIT_FSIZE, if the caller is over its limit on disk. */
  fileBytes: number | undefined;
  /** What its caller should know. */
  notes: string[];
  /** Names a limit, and the remedy. */
  describe(resource: Resource): string;
}

/** Every lease's quota, and the polling that they share. */
export class Quotas {
  readonly spare: DiskReserve;
  /** By pinned key, and by caller where a sub-grant has lower limits. */
  readonly budgets = new Map<string, Budget>();
  readonly leases = new Set<LeaseQuota>();
  /** By caller: why its background processes were ended. Its next command reports that. */
  readonly notices = new Map<string, string>();
  nearlyFull = false;
  #delegation: Delegation | undefined;
  #totals: SharedLimits | undefined;
  #timer: NodeJS.Timeout | undefined;
  #fastUntil = 0;

  constructor(
    readonly home: string,
    readonly scratch: () => Scratch,
  ) {
    this.spare = new DiskReserve(home);
  }

  get delegation(): Delegation {
    this.#delegation ??= takeCgroup();
    return this.#delegation;
  }

  /** The resources to poll. With a cgroup memory controller, the kernel enforces memory. */
  get polled(): Resource[] {
    const kernel = this.delegation.folder !== undefined && this.delegation.controllers.includes("memory");
    return RESOURCES.filter((resource) => resource !== "memory_mb" || !kernel);
  }

  /** Charges the machine's growth since the last sample to every budget that has something running. */
  sample(): void {
    const [{ memory, tasks }, { size, free, used }] = [machineUse(), diskOf(this.home)];
    const totals = { processes: tasks, memory_mb: memory / MIB, disk_mb: used / MIB };
    const active = [...this.budgets.values()].filter(({ active }) => active);
    for (const resource of RESOURCES) {
      const growth = Math.max(0, totals[resource] - (this.#totals ?? totals)[resource]);
      for (const { meters, limits } of active) {
        const meter = meters[resource];
        meter.growth += growth;
        const room = Math.min(limits[resource] - meter.used, resource === "disk_mb" ? free / MIB : Infinity);
        if (growth > Math.abs(room) * SPIKE_FRACTION) this.#fastUntil = performance.now() + FAST_FOR_MS;
      }
    }
    [this.#totals, this.nearlyFull] = [totals, free < minFreeBytes(size)];
  }

  /** Call this as a command starts. */
  pollFast(): void {
    const wasFast = performance.now() < this.#fastUntil;
    this.#fastUntil = performance.now() + FAST_FOR_MS;
    if (!wasFast || !this.#timer) this.#schedule();
  }

  #schedule(): void {
    clearTimeout(this.#timer);
    const wanted = [...this.leases].some(({ active }) => active);
    const delay = performance.now() < this.#fastUntil ? FAST_MS : SLOW_MS;
    this.#timer = wanted ? setTimeout(() => this.#poll().catch(logMeasureError), delay).unref() : undefined;
  }

  async #poll(): Promise<void> {
    this.#schedule();
    this.sample();
    await Promise.all([...this.leases].map((quota) => quota.active && quota.poll()));
  }
}

const logMeasureError = (error: unknown): void => log("warn", `Cannot measure a sandbox: ${messageOf(error)}`);

/** Tracks one lease's usage against the budgets that it belongs to. */
export class LeaseQuota implements BudgetMember {
  pid = 0;
  active = false;
  sharedBefore = 0;
  /** The pinned key's, and the sub-grant's if that has lower limits. */
  #budgets: Budget[] = [];
  #limits: ReturnType<typeof sharedLimits> | undefined;
  #cgroup: Cgroup | undefined;
  #lease: MeteredLease | undefined;
  #shmBytes = 0;

  constructor(
    private readonly quotas: Quotas,
    private readonly backend: Backend,
    /** The latest call, whose grant has the limits. */
    private call: CallContext,
  ) {}

  /** The caller's own limits. */
  get limits(): SharedLimits {
    return (this.#limits ?? sharedLimits(this.call.callerState().scope, machineSize(this.quotas.home))).own;
  }

  /** Before the lease's first command. */
  async start(lease: MeteredLease, pid: number): Promise<void> {
    const { delegation, leases } = this.quotas;
    [this.#lease, this.pid, this.sharedBefore] = [lease, pid, machineUse().shared];
    leases.add(this);
    if (delegation.folder !== undefined) this.#cgroup = new Cgroup(delegation.folder, this.call.caller.root);
    this.review();
    await this.#cgroup?.add(pid);
  }

  /** Applies the grant's current limits. */
  review(): void {
    const { home, budgets, scratch, leases } = this.quotas;
    const { scope } = this.call.callerState();
    // An expired sub-grant has an empty scope, which must not put the defaults in place of its key's limits.
    if (this.#limits && scope.tools.length === 0) return;
    const limits = sharedLimits(scope, machineSize(home));
    if (!leases.has(this) || isDeepStrictEqual(limits, this.#limits)) return;
    this.#limits = limits;
    this.#cgroup?.limit(limits.key, limits.own);
    const { root, id } = this.call.caller;
    const join = (name: string, limits: SharedLimits, caller?: string): Budget => {
      const size = () => sizeOf(this.backend, scratch().foldersOf(root, caller));
      const budget = budgets.get(name) ?? new Budget(limits, home, size);
      budgets.set(name, budget);
      // What was there before a limit was lowered is no growth.
      if (limits.disk_mb < budget.limits.disk_mb) budget.diskKnown = false;
      budget.limits = limits;
      budget.leases.add(this);
      return budget;
    };
    const lower = this.#budgets.length > 1 || !isDeepStrictEqual(limits.key, limits.own);
    this.#budgets = [join(`key ${root}`, limits.key), ...(lower ? [join(`caller ${id}`, limits.own, id)] : [])];
  }

  /** Before each command. Says whether it had to wait, to measure a home that may be over its limit already. */
  async prepare(): Promise<boolean> {
    this.review();
    this.quotas.sample();
    const unknown = this.#budgets.filter(
      (budget) => !budget.diskKnown || budget.overDisk || budget.mayExceed("disk_mb", this.quotas.nearlyFull),
    );
    for (const budget of unknown) {
      await budget.meters.disk_mb.measuring;
      await budget.enforce("disk_mb");
    }
    return unknown.length > 0;
  }

  /** Call this as a command starts. */
  begin(call: CallContext): Allowance {
    const { quotas } = this;
    const { caller } = call;
    this.call = call;
    // One key can hold several sub-grants.
    if (caller.narrowed.length > 0) this.review();
    this.active = true;
    quotas.pollFast();
    const notes = [quotas.notices.get(caller.id) ?? []].flat();
    quotas.notices.delete(caller.id);
    const over = this.#budgets.find(({ overDisk }) => overDisk);
    const fileBytes = over && Math.min(MAX_FILE_BYTES_WHEN_OVER, diskOf(quotas.home).free / 8);
    if (over)
      notes.push(`Commands can write only small files while you are over ${this.#text(over.limits, "disk_mb")}.`);
    const describe = (resource: Resource): string => this.#text(this.limits, resource);
    return { processes: Math.ceil(this.limits.processes) + PROCESS_MARGIN, fileBytes, notes, describe };
  }

  async poll(): Promise<void> {
    const { polled, nearlyFull } = this.quotas;
    if (!this.#lease?.running && !this.#lease?.hasProcesses) return this.settle();
    this.#sampleShm();
    const near = this.#budgets.filter((budget) => polled.includes("memory_mb") && budget.mayExceed("memory_mb", false));
    const passed = near.findLast(({ limits }) => largestOf(this.pid) > limits.memory_mb * MIB);
    if (passed) return this.exceeded(passed, "memory_mb");
    const due = this.#budgets.flatMap((budget) =>
      polled.filter((resource) => budget.isDue(resource, nearlyFull)).map((resource) => ({ budget, resource })),
    );
    if (due.length > 0) this.review();
    await Promise.all(due.map(({ budget, resource }) => budget.enforce(resource)));
  }

  /** Before a command's exit is reported, so that one which has passed a limit between two polls is no success. */
  async settle(): Promise<void> {
    const { quotas } = this;
    if (!this.active || this.#endIfOutOfMemory()) return;
    quotas.sample();
    this.#sampleShm();
    const checks = this.#budgets.flatMap((budget) =>
      quotas.polled.map(async (resource) => {
        if (!budget.mayExceed(resource, quotas.nearlyFull)) return;
        await budget.meters[resource].measuring;
        if (budget.mayExceed(resource, quotas.nearlyFull)) await budget.enforce(resource);
      }),
    );
    await Promise.all(checks).catch(logMeasureError);
    if (!this.#lease?.running && !this.#lease?.hasProcesses) this.active = false;
  }

  /** Once the lease's processes are gone. */
  close(): void {
    this.#endIfOutOfMemory();
    this.#cgroup?.remove();
    this.active = false;
    this.quotas.leases.delete(this);
    for (const budget of this.#budgets) budget.leases.delete(this);
    // A key's budget is kept, since measuring its homes again would take long.
    if (this.#budgets[1]?.leases.size === 0) this.quotas.budgets.delete(`caller ${this.call.caller.id}`);
  }

  systemV(): Promise<number> {
    return this.#lease?.systemV() ?? Promise.resolve(0);
  }

  exceeded(budget: Budget, resource: Resource | "full"): void {
    const why =
      resource === "full"
        ? "the device's disk is nearly full. Delete files in $HOME or /tmp, or ask the operator to make room"
        : `your commands passed ${this.#text(budget.limits, resource)}`;
    const ended = this.#end(why);
    if (resource === "full" || resource === "disk_mb") {
      ended.then(() => this.quotas.nearlyFull && this.quotas.spare.release()).catch(logMeasureError);
    }
  }

  /**
   * The machine's totals miss growth while other programs free memory. Files in /dev/shm outlive their command, so a
   * later command would be ended for them.
   */
  #sampleShm(): void {
    const bytes = shmOf(this.pid);
    for (const { meters } of this.#budgets) meters.memory_mb.growth += Math.max(0, bytes - this.#shmBytes) / MIB;
    this.#shmBytes = bytes;
  }

  #text(limits: SharedLimits, resource: Resource): string {
    const limit = limits[resource];
    return limitText(this.call.caller, resource, limit, limit === this.#limits?.key[resource]);
  }

  #endIfOutOfMemory(): boolean {
    const whose = this.#cgroup?.outOfMemory();
    const budget = this.#budgets.at(whose === "own" ? -1 : 0);
    if (whose === "device") void this.#end("the device ran out of memory. Use less at once");
    else if (whose && budget) this.exceeded(budget, "memory_mb");
    return whose !== undefined;
  }

  async #end(why: string): Promise<void> {
    const { notices } = this.quotas;
    if (!this.#lease || this.#lease.ending) return;
    if (this.#lease.running === 0 && notices.size < MAX_NOTICES) {
      notices.set(this.call.caller.id, `Your background processes were ended, because ${why}.`);
    }
    await this.#lease.end(why);
  }
}
