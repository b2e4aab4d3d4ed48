// Every caller's jobs, tasks and coding runs, and what each has spent on models.
import type { Forwards } from "../egress/forwards.ts";
import { subjectOf } from "../gate/decide/facts.ts";
import { textOf } from "../gate/tool.ts";
import type { Secrets } from "../home/secrets.ts";
import type { Clock } from "../lib/clock.ts";
import { attempt, Failure } from "../lib/errors.ts";
import { asDisplayed } from "../lib/terminal-text.ts";
import { clip } from "../lib/text.ts";
import type { Models } from "../models/models.ts";
import type { Job } from "../sandbox/jobs/job.ts";
import type { Jobs } from "../sandbox/jobs/jobs.ts";
import { isOpen, type TaskSummary } from "../tasks/record.ts";
import type { Tasks } from "../tasks/tasks.ts";
import { OPERATOR } from "../trust/scope.ts";
import type { Changed } from "./action.ts";
import { allCallers, type CallerStores, grantOf } from "./grants/callers.ts";

interface WorkDeps extends CallerStores {
  jobs: Jobs;
  forwards: Forwards;
  tasks: Tasks;
  models: Models;
  secrets: Secrets;
  clock: Clock;
  changed: Changed;
}

const MAX_ENDED_SHOWN = 50;
const MAX_TITLE_LENGTH = 300;
const MAX_OUTPUT_BYTES = 32_768;

export interface WorkItem {
  id: string;
  kind: "job" | "task" | "coding run";
  caller: string;
  /** The command line, the goal or the tool. */
  title: string;
  /** Of a lasting process. */
  name?: string;
  state: string;
  /** It has not ended. */
  open: boolean;
  failed: boolean;
  started: string;
  seconds?: number;
}

export type ModelUse = ReturnType<typeof modelUse>[number];

function jobItem({ secrets }: WorkDeps, { record, running, seconds, terminal }: Job): WorkItem {
  const { id, caller, command, name, state, code, started } = record;
  return {
    id,
    kind: "job",
    caller,
    title: clip(secrets.redact(command), MAX_TITLE_LENGTH),
    name: name && secrets.redact(name),
    state: state === "exited" ? `exit ${code}` : terminal?.waiting ? "waiting for input" : state,
    open: running,
    failed: state === "exited" && code !== 0,
    started: new Date(started).toISOString(),
    seconds,
  };
}

function taskItem({ tasks, secrets, clock }: WorkDeps, head: TaskSummary): WorkItem {
  const { id, tool, caller, state, created, updated } = head;
  const open = isOpen(head);
  const isRun = tool === "coding_run";
  const goal = isRun ? Object(tasks.get(id).arguments).goal : undefined;
  return {
    id,
    kind: isRun ? "coding run" : "task",
    caller: caller.name,
    title: clip(secrets.redact(String(goal ?? tool)), MAX_TITLE_LENGTH),
    state,
    open,
    failed: state === "failed" || state === "rejected",
    started: new Date(created).toISOString(),
    seconds: Math.round(((open ? clock.now() : updated) - created) / 100) / 10,
  };
}

function findWork(deps: WorkDeps, id: string): { item: WorkItem; job?: Job } {
  const [job, task] = [deps.jobs.all().find(({ record }) => record.id === id), deps.tasks.summary(id)];
  if (job) return { item: jobItem(deps, job), job };
  if (task) return { item: taskItem(deps, task) };
  const why = "A quick command is not kept, and old work makes room for new. See: postern work";
  throw new Failure("work_unknown", `There is no job or task ${clip(id, 40)}. ${why}`);
}

function jobOutput({ secrets }: WorkDeps, job: Job): string {
  // More is read than is shown, so that the cut cannot fall inside a secret before that is redacted.
  const read = secrets.redact(String(job.read(Math.max(0, job.bytes - 2 * MAX_OUTPUT_BYTES), job.bytes)));
  const tail = read.slice(-MAX_OUTPUT_BYTES);
  // It starts at a whole line, unless that would leave little.
  const start = tail.slice(0, MAX_OUTPUT_BYTES / 2).indexOf("\n") + 1;
  const isWhole = tail === read && job.bytes <= 2 * MAX_OUTPUT_BYTES;
  const text = isWhole ? tail : `[Earlier output is in ${job.logFile}]\n${tail.slice(start)}`;
  const notes = [...job.notes, ...(job.record.reason ? [`Stopped: ${job.record.reason}.`] : [])];
  return [text.replace(/\r?\n$/, ""), ...notes.map((note) => `[${note}]`)].filter(Boolean).join("\n");
}

function taskOutput({ tasks }: WorkDeps, id: string): string {
  const { steps, result } = tasks.get(id);
  return [steps.join("\n"), result && clip(textOf(result), MAX_OUTPUT_BYTES)].filter(Boolean).join("\n\n");
}

function modelUse(deps: WorkDeps) {
  return [...allCallers(deps), OPERATOR].flatMap(({ name, root }) => {
    const { queries, tokens } = deps.models.budget.today(root);
    const limit = grantOf(deps, root)?.limits.tokens_per_day;
    return queries > 0 ? { caller: name, queries, tokens, limit } : [];
  });
}

export const actions = {
  /** All open work, then the work that ended last. Model use is today's, in UTC. */
  work(deps: WorkDeps, _: object): { pieces: WorkItem[]; models: ModelUse[] } {
    const all = [
      ...deps.jobs.all().map((job) => ({ open: job.running, at: job.record.started, item: () => jobItem(deps, job) })),
      ...deps.tasks.all().map((task) => ({ open: isOpen(task), at: task.created, item: () => taskItem(deps, task) })),
    ].sort((a, b) => b.at - a.at);
    const shown = [...all.filter(({ open }) => open), ...all.filter(({ open }) => !open).slice(0, MAX_ENDED_SHOWN)];
    return { pieces: shown.map(({ item }) => item()), models: modelUse(deps) };
  },

  /** The ports that callers have forwarded now. `id` is the call that opened one. */
  forwardList: ({ forwards }: WorkDeps, _: object) =>
    forwards.all().map(({ call, effect }) => ({ id: call.id, caller: call.caller.name, target: subjectOf(effect) })),

  /** One item, with the tail of its output. */
  workShow(deps: WorkDeps, { id }: { id: string }): WorkItem & { output: string } {
    const { item, job } = findWork(deps, id);
    // A quick command is forgotten as it ends, but whoever has looked at it will want to see that end.
    if (job?.running && !job.record.name) attempt(() => job.persist());
    const output = job ? jobOutput(deps, job) : taskOutput(deps, id);
    return { ...item, output: deps.secrets.redact(asDisplayed(output)) };
  },

  /** Resolves once the work has ended. Returns false if it had ended already. */
  async workCancel(deps: WorkDeps, { id }: { id: string }): Promise<boolean> {
    const { item, job } = findWork(deps, id);
    if (!item.open) return false;
    const ended = job ? job.stop("the operator cancelled it") : deps.tasks.cancel(id);
    try {
      // Saves the output, which is otherwise dropped when the call ends. The job stops even if the disk is full.
      job?.persist();
    } finally {
      await ended;
    }
    await deps.changed("work cancel", { name: item.caller, id });
    return true;
  },
};
