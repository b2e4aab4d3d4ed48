// Every caller's jobs, tasks and coding runs, and what each has spent on models.
import { textOf } from "../gate/tool.ts";
import { Failure } from "../lib/errors.ts";
import { clip } from "../lib/text.ts";
import type { Job } from "../sandbox/jobs/job.ts";
import { isOpen, type TaskSummary } from "../tasks/record.ts";
import { OPERATOR } from "../trust/scope.ts";
import { allCallers } from "./grants/callers.ts";
import { changed, type Parts } from "./parts.ts";

const MAX_ENDED_SHOWN = 50;
const LONGEST_TITLE = 300;
const OUTPUT_BYTES = 32_768;
// biome-ignore lint/suspicious/noControlCharactersInRegex: colours are dropped, and every other escape is spelled out
const COLOURS = /\x1b\[[\d;]*m/g;

export interface Piece {
  id: string;
  kind: "job" | "task" | "coding run";
  caller: string;
  /** The command line, the goal or the tool. */
  title: string;
  state: string;
  /** It has not ended. */
  open: boolean;
  failed: boolean;
  started: string;
  seconds?: number;
}

export interface ModelUse {
  caller: string;
  queries: number;
  tokens: number;
  /** The grant's `tokens_per_day`. */
  limit?: number;
}

function ofJob({ secrets }: Parts, { record, running, seconds }: Job): Piece {
  const { id, caller, command, state, code, started } = record;
  return {
    id,
    kind: "job",
    caller,
    title: clip(secrets.redact(command), LONGEST_TITLE),
    state: state === "exited" ? `exit ${code}` : state,
    open: running,
    failed: state === "exited" && code !== 0,
    started: new Date(started).toISOString(),
    seconds,
  };
}

function ofTask({ tasks, secrets, clock }: Parts, head: TaskSummary): Piece {
  const { id, tool, caller, state, created, updated } = head;
  const open = isOpen(head);
  const isRun = tool === "coding_run";
  const goal = isRun ? Object(tasks.get(id).arguments).goal : undefined;
  return {
    id,
    kind: isRun ? "coding run" : "task",
    caller: caller.name,
    title: clip(secrets.redact(String(goal ?? tool)), LONGEST_TITLE),
    state,
    open,
    failed: state === "failed" || state === "rejected",
    started: new Date(created).toISOString(),
    seconds: Math.round(((open ? clock.now() : updated) - created) / 100) / 10,
  };
}

function named({ jobs, tasks }: Parts, id: string): { job: Job } | { job?: undefined; task: TaskSummary } {
  const [job, task] = [jobs.all().find(({ record }) => record.id === id), tasks.summary(id)];
  if (job) return { job };
  if (task) return { task };
  const why = "A quick command is not kept, and old work makes room for new. See: postern work";
  throw new Failure("work_unknown", `There is no job or task ${clip(id, 40)}. ${why}`);
}

function jobOutput(job: Job): string {
  const from = Math.max(0, job.bytes - OUTPUT_BYTES);
  const tail = String(job.read(from, job.bytes));
  const text = from > 0 ? `[Earlier output is in ${job.base}.log]\n${tail.slice(tail.indexOf("\n") + 1)}` : tail;
  const notes = [...job.notes, ...(job.record.reason ? [`Stopped: ${job.record.reason}.`] : [])];
  return [text.replace(/\r?\n$/, ""), ...notes.map((note) => `[${note}]`)].filter(Boolean).join("\n");
}

function taskOutput({ tasks }: Parts, id: string): string {
  const { steps, result } = tasks.get(id);
  return [steps.join("\n"), result && clip(textOf(result), OUTPUT_BYTES)].filter(Boolean).join("\n\n");
}

function modelUse(parts: Parts): ModelUse[] {
  return [...allCallers(parts), OPERATOR].flatMap(({ name, root }) => {
    const { queries, tokens } = parts.models.budget.today(root);
    const limit = parts.gate.deps.grantOf(root)?.limits.tokens_per_day;
    return queries > 0 ? { caller: name, queries, tokens, limit } : [];
  });
}

export const actions = {
  /** All that is under way, then the latest that have ended. Model use is today's, in UTC. */
  work(parts: Parts, _: object): { pieces: Piece[]; models: ModelUse[] } {
    const all = [
      ...parts.jobs.all().map((job) => ({ open: job.running, at: job.record.started, piece: () => ofJob(parts, job) })),
      ...parts.tasks.all().map((task) => ({ open: isOpen(task), at: task.created, piece: () => ofTask(parts, task) })),
    ].sort((a, b) => b.at - a.at);
    const shown = [...all.filter(({ open }) => open), ...all.filter(({ open }) => !open).slice(0, MAX_ENDED_SHOWN)];
    return { pieces: shown.map(({ piece }) => piece()), models: modelUse(parts) };
  },

  /** With the end of its output so far. */
  workShow(parts: Parts, { id }: { id: string }): Piece & { output: string } {
    const found = named(parts, id);
    const [piece, output] = found.job
      ? [ofJob(parts, found.job), jobOutput(found.job)]
      : [ofTask(parts, found.task), taskOutput(parts, id)];
    return { ...piece, output: parts.secrets.redact(output.replace(COLOURS, "").replaceAll("\r\n", "\n")) };
  },

  /** Resolves once it has ended. Returns whether it was still under way. */
  async workCancel(parts: Parts, { id }: { id: string }): Promise<boolean> {
    const found = named(parts, id);
    const { open, caller } = found.job ? ofJob(parts, found.job) : ofTask(parts, found.task);
    if (!open) return false;
    const ended = found.job ? found.job.stop("the operator cancelled it") : parts.tasks.cancel(id);
    try {
      // Its output would otherwise go with its call. A full disk must not keep it from ending.
      found.job?.keep();
    } finally {
      await ended;
    }
    await changed(parts, "work cancel", { name: caller, id });
    return true;
  },
};
