import fs from "node:fs";
import type { Home } from "../../home/home.ts";
import { RecordStore } from "../../home/record-store.ts";
import { Failure } from "../../lib/errors.ts";
import { diskOf, MIB, machineSize } from "../../lib/machine.ts";
import { clip, oneLine } from "../../lib/text.ts";
import type { CallContext } from "../../trust/effects.ts";
import type { Caller } from "../../trust/scope.ts";
import { defaultLimits } from "../../trust/shared-limits.ts";
import type { Command, Program } from "../command.ts";
import { isNearlyFull } from "../limits/disk-reserve.ts";
import type { Sandbox } from "../sandbox.ts";
import { Job, type JobRecord, jobSchema } from "./job.ts";

/** Finished jobs beyond any of these are removed. They also take at most an eighth of the disk. */
const MAX_JOBS_PER_CALLER = 50;
const MAX_JOBS = 500;
const MAX_BYTES = 512 * 1024 * 1024;

const MAX_COMMAND_KEPT = 2000;

const NEW_SANDBOX_NOTE =
  "Your grant or a masked or protected file changed, so this ran in a new sandbox. " +
  "Earlier jobs go on in the old one, with a localhost of their own. Other background processes end with it.";

/** Commands with their output. One that outlasts its call, or prints more than a reply holds, is kept in state/jobs. */
export class Jobs {
  readonly #store: RecordStore<JobRecord, Job>;

  constructor(
    readonly home: Home,
    readonly sandbox: Sandbox,
    readonly now: () => number,
  ) {
    this.#store = new RecordStore({
      noun: "job",
      folder: home.state("jobs"),
      schema: jobSchema,
      sidecar: "log",
      entryOf: (record) => this.#restore(record),
      compare: (a, b) => a.record.started - b.record.started,
    });
  }

  async start(call: CallContext, program: Program, line: string, timeout_s?: number): Promise<Job> {
    return this.follow(call, await this.sandbox.start(call, program), line, timeout_s);
  }

  /** Makes a job of a command that has just started. It takes its call's id, under which the journal records it. */
  follow(call: CallContext, command: Command, line: string, timeout_s = Number.POSITIVE_INFINITY): Job {
    const { id, caller } = call;
    const jobs = this.#store.index;
    const notes = [...(command.setting.isInNewLease ? [NEW_SANDBOX_NOTE] : []), ...(command.allowance?.notes ?? [])];
    const record: JobRecord = {
      ...{ id, owner: caller.id, caller: caller.name, command: clip(line, MAX_COMMAND_KEPT), started: this.now() },
      ...{ label: command.setting.label, state: "running", notes },
    };
    const job = new Job(record, this.#store);
    const { limits, granted } = call.callerState().scope;
    const { time_s, output_mb } = limits;
    const share = Math.max(granted.disk_mb ?? 0, defaultLimits(machineSize(this.home.dir)).disk_mb);
    const reason = timeout_s < time_s ? `its timeout of ${timeout_s} s passed` : `it reached your limit of ${time_s} s`;
    job.follow(command, { time_s: Math.min(time_s, timeout_s), output_mb }, reason, (bytes) =>
      this.#noRoom(caller.name, bytes, share),
    );
    jobs.set(id, job);
    void job.ended.then(() => (job.persisted ? this.#prune(job) : jobs.delete(id)));
    return job;
  }

  /** Every caller's, for the operator. */
  all(): Job[] {
    return [...this.#store.index.values()];
  }

  of(caller: Caller): Job[] {
    return this.all().filter(({ record }) => record.owner === caller.id);
  }

  /** Another caller's job is answered like one that does not exist. Without a caller, it is the operator who asks. */
  find(id: string, caller?: Caller): Job {
    const job = this.#store.index.get(id);
    if (job && (!caller || job.record.owner === caller.id)) return job;
    const next = "job_read without an id lists those that are kept.";
    throw new Failure("job_unknown", `You have no job ${oneLine(clip(id, 40))}. ${next}`);
  }

  /** Why a caller's running jobs may not store this much more output, if they may not. */
  #noRoom(name: string, bytes: number, disk_mb: number): string | undefined {
    const remedy = "Print less, as with grep or tail";
    if (isNearlyFull(this.home.dir)) return `the device's disk is too full to store its output. ${remedy}`;
    const running = this.all().filter(({ running, record }) => running && record.caller === name);
    if (running.reduce((sum, job) => sum + job.bytes, bytes) <= disk_mb * MIB) return undefined;
    return `the output of your running commands passed ${disk_mb} MB, which is their share of the disk. ${remedy}`;
  }

  #prune(justEnded: Job): void {
    const ended = this.all().filter(({ running, persisted }) => persisted && !running);
    // Counted by name, since one pinned key can make any number of sub-grants.
    const items = ended.reverse().map(({ record, bytes }) => ({ id: record.id, owner: record.caller, bytes }));
    const maxBytes = Math.min(MAX_BYTES, diskOf(this.home.dir).size / 8);
    const limits = { maxPerOwner: MAX_JOBS_PER_CALLER, maxCount: MAX_JOBS, maxBytes };
    this.#store.prune(items, limits, justEnded.record.id);
  }

  /** A job that is stored as running was cut off when the service stopped. */
  #restore(record: JobRecord): Job {
    const job = new Job(record.state === "running" ? { ...record, state: "interrupted" } : record, this.#store);
    job.bytes = fs.statSync(job.logFile, { throwIfNoEntry: false })?.size ?? 0;
    return job;
  }
}
