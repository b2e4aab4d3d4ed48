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
/** For one pinned key, with its sub-grants. Each holds its latest output in memory. */
const MAX_NAMED = 8;

const NEW_SANDBOX_NOTE =
  "Your grant or a masked or protected file changed, so this ran in a new sandbox. " +
  "Earlier jobs go on in the old one, and their TCP ports are still on localhost. Background processes with no name end with it.";

const endOf = ({ started, seconds = 0 }: JobRecord): number => started + seconds * 1000;

interface JobOptions {
  timeout_s?: number;
  /** Makes it a lasting process. */
  name?: string;
  tty?: boolean;
}

/** Commands with their output. One that outlasts its call, or prints more than a reply holds, is kept in state/jobs. */
export class Jobs {
  readonly #store: RecordStore<JobRecord, Job>;
  /** Named jobs that are about to run. */
  readonly #starting = new Set<Pick<JobRecord, "owner" | "caller" | "name">>();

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

  async start(call: CallContext, program: Program, line: string, options: JobOptions = {}): Promise<Job> {
    const { name } = options;
    const claim = { owner: call.caller.id, caller: call.caller.name, name };
    if (name !== undefined) {
      this.checkName(call.caller, name);
      this.#starting.add(claim);
    }
    try {
      const command = await this.sandbox.start(call, { ...program, lasting: name !== undefined });
      return this.follow(call, command, line, { ...options, tty: program.terminal });
    } finally {
      this.#starting.delete(claim);
    }
  }

  /** Throws if the caller cannot start a job of this name now. */
  checkName(caller: Caller, name: string): void {
    const running = this.all().flatMap(({ running, record }) => (running && record.name ? [record] : []));
    const named = [...running, ...this.#starting].filter((each) => each.caller === caller.name);
    if (named.some((each) => each.owner === caller.id && each.name === name)) {
      const next = `Choose another name, or end it first with job_cancel {"id":"${name}"}.`;
      throw new Failure("job_name_taken", `your job ${name} is still running. ${next}`);
    }
    if (named.length >= MAX_NAMED)
      throw new Failure("commands_too_many", `you have ${MAX_NAMED} named jobs running. End one with job_cancel.`);
  }

  /** Makes a job of a command that has just started. It takes its call's id, under which the journal records it. */
  follow(call: CallContext, command: Command, line: string, options: JobOptions = {}): Job {
    const { timeout_s = Number.POSITIVE_INFINITY, name, tty } = options;
    const { id, caller } = call;
    const jobs = this.#store.index;
    const notes = [...(command.setting.isInNewLease ? [NEW_SANDBOX_NOTE] : []), ...(command.allowance?.notes ?? [])];
    const record: JobRecord = {
      ...{ id, owner: caller.id, caller: caller.name, command: clip(line, MAX_COMMAND_KEPT), started: this.now() },
      ...{ label: command.setting.label, state: "running", notes, tty },
      ...(name !== undefined && { name, told: false }),
    };
    const job = new Job(record, this.#store);
    const { limits, granted } = call.callerState().scope;
    const { output_mb } = limits;
    // The default limit is for commands that hang. One that the operator or a sub-grant has set binds every job.
    const isSet = [granted, ...caller.narrowed.map((link) => link.limits)].some((set) => set?.time_s !== undefined);
    const time_s = name === undefined || isSet ? limits.time_s : Number.POSITIVE_INFINITY;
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

  /** One of a caller's jobs, by its id or its name. A name stands for the latest job that had it. */
  lookUp(id: string, caller: Caller): Job | undefined {
    const own = this.of(caller);
    return own.find(({ record }) => record.id === id) ?? own.findLast(({ record }) => record.name === id);
  }

  /** Another caller's job is answered like one that does not exist. Without a caller, it is the operator who asks. */
  find(id: string, caller?: Caller): Job {
    const job = caller ? this.lookUp(id, caller) : this.#store.index.get(id);
    if (job) return job;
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
    // A lasting job is older than most when it ends, and must not be the next to go.
    const ended = this.all()
      .filter(({ running, persisted }) => persisted && !running)
      .sort((a, b) => endOf(a.record) - endOf(b.record));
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
