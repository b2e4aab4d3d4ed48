import { EventEmitter, once } from "node:events";
import type { Gate } from "../gate/gate.ts";
import { type Emitted, failed, type Outcome } from "../gate/tool.ts";
import { attempt, messageOf } from "../lib/errors.ts";
import { log } from "../lib/log.ts";
import { clip } from "../lib/text.ts";
import { covers, join, taints } from "../trust/labels/labels.ts";
import type { Caller } from "../trust/scope.ts";
import { isOpen, type TaskRecord } from "./record.ts";

const MAX_STEPS = 100;
const MAX_ARGUMENTS_KEPT = 16_000;
/** Progress is saved no more often than this. */
const SAVE_MS = 200;

const progressNote = ({ verdict }: TaskRecord): string =>
  verdict?.decision === "allow"
    ? `It ran as call ${verdict.id}, and may have done all or part of its work.`
    : "It had not begun.";

/** The final state of a task that was running when the service stopped. */
export function interrupted(record: TaskRecord): Partial<TaskRecord> {
  const { steps } = record;
  const lines = [
    "Interrupted: the service stopped while this task ran. It will not be run again.",
    progressNote(record),
    ...(steps.length > 0 ? ["What it had done:", ...steps] : []),
  ];
  return { state: "failed", result: failed(lines.join("\n")) };
}

export const approvalLost = ({ approval }: TaskRecord): Partial<TaskRecord> => ({
  state: "rejected",
  result: failed(`Its approval ${approval} expired, or another call used it. Nothing was run.`),
});

const RESET: Partial<TaskRecord> = {
  state: "rejected",
  result: failed("Your posture was reset while this task waited, and it may hold what you had read. Nothing was run."),
};

/** A task that is running, or waiting for approval. */
export class TaskRun {
  readonly #events = new EventEmitter().setMaxListeners(0);
  readonly #abort = new AbortController();
  #saving: NodeJS.Timeout | undefined;
  #counting = false;
  #endReason: "cancelled" | "interrupted" | undefined;
  readonly done: Promise<void>;

  constructor(
    private readonly gate: Gate,
    private readonly write: (record: TaskRecord) => void,
    public record: TaskRecord,
    caller: Caller,
  ) {
    this.done = this.#drive(caller).catch((error) => {
      const lines = [`The task cannot be saved: ${messageOf(error)}`, progressNote(this.record)];
      this.#publish({ state: "failed", result: failed(lines.join("\n")) });
      log("error", `Task ${record.id} cannot be saved: ${messageOf(error)}`);
    });
  }

  /** Resolves at the record's next change, or when the signal aborts. */
  async changed(signal?: AbortSignal): Promise<void> {
    await once(this.#events, "change", { signal }).catch(() => {});
  }

  end(why: "cancelled" | "interrupted"): Promise<void> {
    this.#endReason ??= why;
    this.#abort.abort();
    return this.done;
  }

  async #drive(caller: Caller): Promise<void> {
    const { signal } = this.#abort;
    for (;;) {
      const { approval, state, tool } = this.record;
      if (state === "waiting") {
        const answered = await this.gate.approvals.answered(approval ?? "", signal);
        // A task that still waits has run nothing, and goes on after a restart.
        if (this.#endReason === "interrupted") return;
        if (this.#endReason) this.gate.approvals.withdraw(approval ?? "");
        if (!answered) return this.#finish(approvalLost(this.record));
        if (this.#postureWasReset) {
          this.gate.approvals.withdraw(approval ?? "");
          return this.#finish(RESET);
        }
        this.#save({ state: "working", approval: undefined, verdict: undefined, result: undefined });
      }
      const outcome = await this.gate.call(caller, tool, this.record.arguments, {
        signal,
        untilDone: true,
        emit: (event) => this.#progress(event),
        // On disk before the tool runs, so that a task cut off by a crash can name its call.
        allowed: (verdict) => this.#save({ verdict }),
      });
      const { verdict, result, label } = outcome;
      const ended = { verdict, result, label: join(this.record.label, label) };
      if (!outcome.approval) return this.#finish({ ...ended, state: stateOf(outcome) });
      this.#save({ ...ended, state: "waiting", approval: outcome.approval });
    }
  }

  get #postureWasReset(): boolean {
    const [{ postures, config }, { caller, label }] = [this.gate.deps, this.record];
    return taints(label, config.current.policy.taintAt) && !covers(postures.of(caller.root).label, label);
  }

  #finish(change: Partial<TaskRecord>): void {
    const cut = change.state !== "completed" && this.#endReason;
    const kept = JSON.stringify(this.record.arguments ?? {}).length <= MAX_ARGUMENTS_KEPT;
    this.#save({
      ...change,
      ...(cut === "cancelled" && { state: "cancelled" }),
      ...(cut === "cancelled" && this.record.state === "waiting" && { result: failed("Cancelled. Nothing was run.") }),
      ...(cut === "interrupted" && interrupted(this.record)),
      arguments: kept ? this.record.arguments : undefined,
    });
  }

  #progress(event: Emitted): void {
    if ("chunk" in event || !isOpen(this.record)) return;
    // A running count, such as a command's seconds, replaces the last one, and is not worth a write to an SD card.
    const counts = event.progress !== undefined;
    const steps = this.record.steps.slice(1 - MAX_STEPS, counts && this.#counting ? -1 : undefined);
    this.#publish({ steps: [...steps, clip(event.message, 300)] });
    this.#counting = counts;
    if (counts) return;
    // A failure is ignored: the save at the end reports a disk that stays full.
    this.#saving ??= setTimeout(() => attempt(() => this.#save({})), SAVE_MS);
  }

  /** Writes the record before anyone is told of the change. */
  #save(change: Partial<TaskRecord>): void {
    clearTimeout(this.#saving);
    this.#saving = undefined;
    const record = this.#with(change);
    this.write(record);
    this.#publish(record);
  }

  #publish(change: Partial<TaskRecord>): void {
    this.record = this.#with(change);
    this.#events.emit("change");
  }

  /** The changed record. It takes on the caller's posture, since it may hold anything that the caller has read. */
  #with(change: Partial<TaskRecord>): TaskRecord {
    const { deps } = this.gate;
    const [record, posture] = [{ ...this.record, ...change }, deps.postures.of(this.record.caller.root)];
    return {
      ...record,
      updated: deps.now(),
      label: join(record.label, posture.label),
      untrusted: record.untrusted || posture.untrusted,
    };
  }
}

const stateOf = ({ verdict, result }: Outcome): TaskRecord["state"] =>
  verdict.decision === "deny" ? "rejected" : result.isError ? "failed" : "completed";
