// What the command tools share: waiting for a job, and reporting on it.
import * as z from "zod";
import { type Call, failed, type ToolResult, text } from "../../gate/tool.ts";
import { leavePending, WAIT_S, waitMs } from "../../gate/waiting.ts";
import { clip, oneLine } from "../../lib/text.ts";
import { adviceOn } from "../../protocol/operator.ts";
import type { Job } from "../../sandbox/jobs/job.ts";
import type { Jobs } from "../../sandbox/jobs/jobs.ts";
import { headAndTail } from "../../sandbox/jobs/output.ts";
import type { Effect } from "../../trust/effects.ts";
import { showLabel } from "../../trust/labels/labels.ts";

/** Leaves time to store the job and send its id within `WAIT_S`. */
const MAX_WAIT_MS = WAIT_S * 1000 - 500;
const PROGRESS_MS = 2000;
/** A call that follows output returns once that has paused for this long, so that a build takes few calls. */
export const QUIET_MS = 1500;
/** How long the call that starts a named job waits for it to print something, or to fail. */
const NAMED_START_S = 3;
const TERMINAL_POLL_MS = 100;

export const waitSchema = z.number().min(0);

export const seeEffect = ({ record }: Job): Extract<Effect, { kind: "see" }> => ({
  kind: "see",
  what: `the output of job ${record.id}`,
  label: record.label,
});

/**
 * Waits until the job ends or wants input, the call is cancelled, `seconds` pass, or new output pauses for `quietMs`.
 * With `pastPrompt`, wanting input counts only after new output.
 */
export function waitFor(
  job: Job,
  call: Call,
  seconds: number,
  { quietMs, pastPrompt }: { quietMs?: number; pastPrompt?: boolean } = {},
): Promise<void> {
  if (!job.running || call.signal.aborted) return Promise.resolve();
  return new Promise((resolve) => {
    const done = (): void => {
      for (const timer of [deadline, progress, quiet, prompt]) clearTimeout(timer);
      prompt = undefined;
      job.off("end", done).off("output", onOutput);
      call.signal.removeEventListener("abort", done);
      resolve();
    };
    const onOutput = (): void => {
      pastPrompt = false;
      if (quietMs !== undefined) quiet = quiet?.refresh() ?? setTimeout(onQuiet, quietMs);
    };
    const onQuiet = (): void => void Promise.resolve(job.terminal?.check()).then(done);
    const checkPrompt = async (): Promise<void> => {
      if (!pastPrompt && (await job.terminal?.check())) done();
      else prompt?.refresh();
    };
    let prompt = job.terminal && setTimeout(checkPrompt, TERMINAL_POLL_MS);
    let quiet: NodeJS.Timeout | undefined;
    const deadline = setTimeout(done, Math.min(seconds, WAIT_S) * 1000);
    const progress = call.emit && setInterval(() => emitProgress(job, call).catch(() => {}), PROGRESS_MS);
    job.on("end", done).on("output", onOutput);
    call.signal.addEventListener("abort", done);
    if (job.bytes > job.shown) onOutput();
  });
}

async function emitProgress(job: Job, call: Call): Promise<void> {
  const last = String(job.read(Math.max(0, job.bytes - 200), job.bytes))
    .trimEnd()
    .split(/[\r\n]/)
    .at(-1);
  await call.emit?.({
    message: `Running for ${job.seconds} s${last ? `: ${oneLine(last)}` : ""}`,
    progress: job.seconds,
  });
}

export function statusOf({ record: { id, name, state, code, reason }, seconds, terminal }: Job): string {
  if (state === "exited") return `Exit code ${code}${seconds && seconds >= 1 ? `, after ${seconds} s` : ""}.`;
  if (state === "stopped") return `Ended after ${seconds} s, because ${reason}.`;
  if (state === "interrupted") return "Interrupted: the service stopped while it ran. Run it again if you need to.";
  const job = `job ${id}${name ? ` (${name})` : ""}`;
  if (terminal?.waiting) {
    const unfinished = terminal.unfinished ? ' Your last input has no line end: "\\n" presses Enter.' : "";
    return `Waiting for input, as ${job}. job_write {"id":"${id}","input":"…\\n"} answers, and job_cancel ends it.${unfinished}`;
  }
  if (name)
    return `Still running after ${seconds} s, as ${job}. job_read {"id":"${id}"} gives new output, and job_cancel ends it.`;
  return `Still running after ${seconds} s, as ${job}. job_read {"id":"${id}"} waits for more, and job_cancel ends it.`;
}

/** The status comes first, since editors truncate a long reply. */
export function report(
  job: Job,
  { caller }: Call,
  output: string,
  isError = !job.running && job.record.code !== 0,
): ToolResult {
  const notes = job.notes.map((note) => `[postern] ${adviceOn(clip(note, 500), caller.on)}`);
  return (isError ? failed : text)([statusOf(job), ...notes, ...(output ? [output] : [])].join("\n"));
}

/** Adds to a reply, once, that the caller's named jobs have ended and why. `reported` is the job that it is about. */
export async function withEndings(jobs: Jobs, call: Call, result: ToolResult, reported?: Job): Promise<ToolResult> {
  const [first, ...rest] = result.content;
  if (call.signal.aborted || first?.type !== "text") return result;
  reported?.markTold();
  const notes: string[] = [];
  for (const job of jobs.of(call.caller).filter(({ running, record }) => !running && record.told === false)) {
    const { id, name, label } = job.record;
    job.markTold();
    // Its name and how it ended may each reveal what its caller had read by then.
    const verdict = call.peek(seeEffect(job));
    if (verdict.denial || verdict.taints) {
      notes.push(`[postern] Your job ${id} has ended. job_read says why, and it is labelled ${showLabel(label)}.`);
    } else {
      await call.saw(verdict);
      notes.push(`[postern] Your job ${name} (${id}) is no longer running. ${statusOf(job)}`);
    }
  }
  const lines = first.text.split("\n");
  // After a status, or after the whole list of jobs.
  lines.splice(reported ? 1 : lines.length, 0, ...notes);
  return { ...result, content: [{ ...first, text: lines.join("\n") }, ...rest] };
}

/** Waits until the job ends or wants input, the call is cancelled, or `performance.now()` reaches `deadline`. */
export async function waitUntil(job: Job, call: Call, deadline: number): Promise<void> {
  do await waitFor(job, call, Math.max(0, deadline - performance.now()) / 1000);
  while (job.running && !job.terminal?.waiting && !call.signal.aborted && performance.now() < deadline);
}

interface WaitOptions {
  /** The caller's argument, and when its wait began, by `performance.now()`. */
  wait_s?: number;
  since?: number;
  untilDone?: boolean;
  /** A cancel ends the wait and not the job, since it may be only a dropped connection. */
  survivesCancel?: boolean;
}

/** The reply to the call that started a job: its result, or its id once the wait is over. */
export async function awaitJob(job: Job, call: Call, options: WaitOptions): Promise<ToolResult> {
  const { wait_s, since = performance.now(), untilDone, survivesCancel } = options;
  const asked = waitMs(call, wait_s);
  call.began();
  try {
    await call.saw({ what: "a command's output", label: job.record.label });
    if (job.record.name) job.persist();
    if (job.record.name && !job.terminal) await waitFor(job, call, wait_s ?? NAMED_START_S, { quietMs: QUIET_MS });
    else await waitUntil(job, call, since + Math.min(asked, MAX_WAIT_MS));
    if (job.busy && (untilDone || call.untilDone)) {
      // On disk, so that its output outlives a crash during the long wait.
      job.persist();
      await waitUntil(job, call, untilDone ? Number.POSITIVE_INFINITY : since + asked);
    }
    if (call.signal.aborted && (!survivesCancel || call.untilDone)) await job.stop("it was cancelled");
    // A dropped connection is a cancel too, and its caller will come back to look.
    if (job.running || call.signal.aborted) job.persist();
  } catch (error) {
    await job.stop("it could not be recorded");
    throw error;
  }
  call.notes[job.record.state === "exited" ? "exit" : "job"] = job.record.code ?? job.record.state;
  job.shown = job.bytes;
  if (job.busy) {
    const about = { arguments: { id: job.record.id } };
    leavePending(call, wait_s, { tool: "job_read", ...about, cancel: { tool: "job_cancel", ...about } });
  }
  return report(job, call, headAndTail(job, 0));
}
