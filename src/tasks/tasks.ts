import crypto from "node:crypto";
import fs from "node:fs";
import type { Gate } from "../gate/gate.ts";
import type { Home } from "../home/home.ts";
import { RecordStore } from "../home/record-store.ts";
import { Failure } from "../lib/errors.ts";
import { clip } from "../lib/text.ts";
import type { Source } from "../trust/effects.ts";
import { sha256 } from "../trust/keys.ts";
import type { Caller } from "../trust/scope.ts";
import { isOpen, type TaskRecord, type TaskSummary, taskSchema } from "./record.ts";
import { approvalLost, interrupted, TaskRun } from "./run.ts";

const MAX_OPEN_PER_KEY = 32;
/** Of finished tasks. */
const RETENTION = { maxPerOwner: 200, maxCount: 1000, maxBytes: 128 * 1024 * 1024 };

export type TaskRequest = Pick<TaskRecord, "messageId" | "tool" | "arguments" | "text"> & { contextId?: string };

/** A task's id is a UUID derived from its caller and message id, so a message that is sent again finds its task. */
const idFor = (caller: Caller, messageId: string): string =>
  crypto
    .hash("sha256", `${caller.id}\n${messageId}`)
    .replace(/^(.{8})(.{4}).(.{3}).(.{3})(.{12}).*/, "$1-$2-8$3-8$4-$5");

/** Ignores the order of keys. For plain text it ignores the tool too, which may differ between tries. */
const digestOf = ({ tool, arguments: args, text }: TaskRequest): string =>
  sha256(
    JSON.stringify(text ?? [tool, args ?? {}], (_, value) =>
      value?.constructor === Object ? Object.fromEntries(Object.entries(value).sort(byName)) : value,
    ),
  );

const byName = ([a]: [string, unknown], [b]: [string, unknown]): number => (a < b ? -1 : 1);

const newestFirst = (a: TaskSummary, b: TaskSummary): number => b.updated - a.updated || a.id.localeCompare(b.id);

export const sourceOf = ({ id, label, untrusted }: Pick<TaskSummary, "id" | "label" | "untrusted">): Source => ({
  what: `task ${id}`,
  label,
  untrusted,
});

/** Calls that outlive their connection. Each belongs to one caller, and runs at most once. */
export class Tasks {
  readonly #store: RecordStore<TaskRecord, TaskSummary>;
  readonly #runs = new Map<string, TaskRun>();
  #recovered = false;

  constructor(
    home: Home,
    private readonly gate: Gate,
  ) {
    this.#store = new RecordStore({
      noun: "task",
      folder: home.state("tasks"),
      schema: taskSchema,
      entryOf: (record) => this.#summarise(record),
    });
  }

  /** Resumes the tasks that were waiting for approval when the service last stopped. */
  resume(): void {
    if (this.gate.approvals.all().length === 0) return;
    for (const { id } of this.all()) this.#runOf(id);
  }

  /** The task is on disk when this returns. `isNew` is false for a message that was sent before. */
  submit(caller: Caller, { contextId, ...request }: TaskRequest): { id: string; isNew: boolean } {
    const id = idFor(caller, request.messageId);
    const [earlier, digest] = [this.summary(id), digestOf(request)];
    if (earlier) {
      // A task from version 0.1.0 has no digest.
      if (digest === (earlier.digest ?? digestOf(this.get(id)))) return { id, isNew: false };
      throw new Failure(
        "message_id_reused",
        `That messageId belongs to task ${id}, which asked for something else. Nothing was run. Use a new messageId.`,
      );
    }
    const open = [...this.#runs.values()].filter(({ record }) => record.caller.root === caller.root);
    if (open.length >= MAX_OPEN_PER_KEY) {
      throw new Failure("too_many_tasks", `You have ${MAX_OPEN_PER_KEY} tasks under way. Wait for one, or cancel one.`);
    }
    const { deps } = this.gate;
    const { label, untrusted } = deps.postures.of(caller.root);
    const { name, root, narrowed, trace, unsigned } = caller;
    const record: TaskRecord = {
      ...request,
      tool: clip(request.tool, 64),
      id,
      digest,
      contextId: contextId || crypto.randomUUID(),
      caller: { name, root, id: caller.id, narrowed, trace, unsigned, label: caller.label },
      label,
      untrusted,
      state: "working",
      created: deps.now(),
      updated: deps.now(),
      steps: [],
    };
    this.#save(record);
    this.#start(record, caller);
    return { id, isNew: true };
  }

  /** Every caller's, the most recently changed first. */
  all(): TaskSummary[] {
    return [...this.#index.values()].sort(newestFirst);
  }

  /** Without a caller, it is the operator who asks. Another caller's task is like one that does not exist. */
  summary(id: string, caller?: Caller): TaskSummary | undefined {
    const task = this.#index.get(id);
    return !caller || task?.caller.id === caller.id ? task : undefined;
  }

  /** The whole task. Show it to its caller only after the tool `task_read` has allowed that. */
  get(id: string): TaskRecord {
    const record = this.#runs.get(id)?.record ?? (this.#index.has(id) ? this.#store.read(id) : undefined);
    if (record) return record;
    throw new Failure("task_unknown", `There is no task ${clip(id, 40)}. It may have been removed to make room.`);
  }

  /** Yields the task now and after each change, until it has ended or the signal aborts. A slow reader skips ahead. */
  async *follow(id: string, signal?: AbortSignal): AsyncGenerator<TaskRecord> {
    const run = this.#runOf(id);
    let record = this.get(id);
    yield record;
    while (run && isOpen(record) && !signal?.aborted) {
      if (run.record === record) await run.changed(signal);
      record = run.record;
      yield record;
    }
  }

  /** The task once it has ended or waits for approval, or as it is when the signal aborts. */
  async settled(id: string, signal?: AbortSignal): Promise<TaskRecord> {
    let last = this.get(id);
    for await (last of this.follow(id, signal)) if (last.state !== "working") break;
    return last;
  }

  async cancel(id: string): Promise<void> {
    await this.#runOf(id)?.end("cancelled");
  }

  async stop(): Promise<void> {
    await Promise.all([...this.#runs.values()].map((run) => run.end("interrupted")));
  }

  /** On first use, whatever was running at the last stop is marked as failed. */
  get #index(): Map<string, TaskSummary> {
    const { index } = this.#store;
    if (this.#recovered) return index;
    for (const { id, state, approval } of [...index.values()].sort(newestFirst)) {
      const expired = state === "waiting" && !this.gate.approvals.all().some(({ ids }) => ids[0] === approval);
      const record = state === "working" || expired ? this.#store.read(id) : undefined;
      if (record) this.#save({ ...record, ...(expired ? approvalLost(record) : interrupted(record)) });
    }
    this.#recovered = true;
    return index;
  }

  #save(record: TaskRecord): void {
    const { index } = this.#store;
    this.#store.write(record);
    index.set(record.id, this.#summarise(record));
    if (isOpen(record)) return;
    const finished = [...index.values()].filter((task) => !isOpen(task)).sort(newestFirst);
    const items = finished.map(({ id, caller, bytes }) => ({ id, owner: caller.root, bytes }));
    this.#store.prune(items, RETENTION, record.id);
  }

  #summarise({ arguments: _a, text: _t, steps: _s, result: _r, ...summary }: TaskRecord): TaskSummary {
    return { ...summary, bytes: fs.statSync(this.#store.file(summary.id)).size };
  }

  #runOf(id: string): TaskRun | undefined {
    if (!this.#runs.has(id) && this.summary(id)?.state === "waiting") this.#start(this.get(id));
    return this.#runs.get(id);
  }

  #start(record: TaskRecord, caller: Caller = record.caller): void {
    const run = new TaskRun(this.gate, (changed) => this.#save(changed), record, caller);
    this.#runs.set(record.id, run);
    // One whose end could not be saved stays here, since the disk still says that it runs.
    void run.done.then(() => this.#store.index.get(record.id)?.state === "working" || this.#runs.delete(record.id));
  }
}
