import { EventEmitter, once } from "node:events";
import type { Gate } from "../gate/gate.ts";
import { type Emitted, failed, type Outcome } from "../gate/tool.ts";
import { messageOf } from "../lib/errors.ts";
import { log } from "../lib/log.ts";
import { clip } from "../lib/text.ts";
import { covers, join, taints } from "../trust/labels/labels.ts";
import type { Caller } from "../trust/scope.ts";
import { isOpen, type TaskRecord } from "./record.ts";

const MAX_STEPS = 100;
const MAX_ARGUMENTS_KEPT = 16_000;
/** Progress is saved no more often than this. */
const SAVE_MS = 200;

const howFar = ({ verdict }: TaskRecord): string =>
  verdict?.decision === "allow"
    ? `It ran as call ${verdict.id}, and may have done all or part of its work.`
    : "It had not begun.";

/** What is said of a task that the service's end cut off. */
export function interrupted(record: TaskRecord): Partial<TaskRecord> {
  const { steps } = record;
  const lines = [
    "Interrupted: the service stopped while this task ran. It will not be run again.",
    howFar(record),
    ...(steps.length > 0 ? ["What it had done:", ...steps] : []),
  ];
  return { state: "failed", result: failed(lines.join("\n")) };
}

export const lapsed = ({ approval }: TaskRecord): Partial<TaskRecord> => ({
  state: "rejected",
  result: failed(`Its approval ${approval} expired, or another call used it. Nothing was run.`),
});

const RESET: Partial<TaskRecord> = {
  state: "rejected",
  result: failed("Your posture was reset while this task waited, and it may hold what you had read. Nothing was run."),
};

/** A task that is under way. */
export class TaskRun {
  readonly #events = new EventEmitter().setMaxListeners(0);
  readonly #abort = new AbortController();
  #saving: NodeJS.Timeout | undefined;
  #counting = false;
  #ending: "cancelled" | "interrupted" | undefined;
  readonly done: Promise<void>;

  constructor(
    private readonly gate: Gate,
    private readonly write: (record: TaskRecord) => void,
    public record: TaskRecord,
    caller: Caller,
  ) {
    this.done = this.#drive(caller).catch((error) => {
      const lines = [`The task cannot be saved: ${messageOf(error)}`, howFar(this.record)];
      this.#show({ state: "failed", result: failed(lines.join("\n")) });
      log("error", `Task ${record.id} cannot be saved: ${messageOf(error)}`);
    });
  }

  /** Resolves at the record's next change, or when the signal aborts. */
  async changed(signal?: AbortSignal): Promise<void> {
    await once(this.#events, "change", { signal }).catch(() => {});
  }

  end(why: "cancelled" | "interrupted"): Promise<void> {
    this.#ending ??= why;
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
        if (this.#ending === "interrupted") return;
        if (this.#ending) this.gate.approvals.withdraw(approval ?? "");
        if (!answered) return this.#finish(lapsed(this.record));
        if (this.#outlivedPosture) {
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

  get #outlivedPosture(): boolean {
    const [{ postures, config }, { caller, label }] = [this.gate.deps, this.record];
    return taints(label, config.current.policy.taintAt) && !covers(postures.of(caller.root).label, label);
  }

  #finish(change: Partial<TaskRecord>): void {
    const cut = change.state !== "completed" && this.#ending;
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
    this.#show({ steps: [...steps, clip(event.message, 300)] });
    this.#counting = counts;
    if (counts) return;
    this.#saving ??= setTimeout(() => {
      try {
        this.#save({});
      } catch {
        // The save at the end reports a disk that stays full.
      }
    }, SAVE_MS);
  }

  /** Nobody hears of a state before it is on disk. */
  #save(change: Partial<TaskRecord>): void {
    clearTimeout(this.#saving);
    this.#saving = undefined;
    const record = this.#with(change);
    this.write(record);
    this.#show(record);
  }

  #show(change: Partial<TaskRecord>): void {
    this.record = this.#with(change);
    this.#events.emit("change");
  }

  /** Its arguments and its progress may hold anything that the caller has read. */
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
