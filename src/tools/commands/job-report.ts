// What the command tools share: waiting for a job, and reporting on it.
import * as z from "zod";
import { type Call, failed, type ToolResult, text } from "../../gate/tool.ts";
import { leavePending, WAIT_S, waitMs } from "../../gate/waiting.ts";
import { clip, oneLine } from "../../lib/text.ts";
import type { Job } from "../../sandbox/jobs/job.ts";
import { headAndTail } from "../../sandbox/jobs/output.ts";

/** Leaves time to store the job and send its id within `WAIT_S`. */
const MAX_WAIT_MS = WAIT_S * 1000 - 500;
const PROGRESS_MS = 2000;

export const waitSchema = z.number().min(0);

/** Waits until the job ends, the call is cancelled, `seconds` pass, or new output pauses for `quietMs`. */
export function waitFor(job: Job, call: Call, seconds: number, quietMs?: number): Promise<void> {
  if (!job.running || call.signal.aborted) return Promise.resolve();
  return new Promise((resolve) => {
    const done = (): void => {
      for (const timer of [deadline, progress, quiet]) clearTimeout(timer);
      job.off("end", done).off("output", onOutput);
      call.signal.removeEventListener("abort", done);
      resolve();
    };
    const onOutput = (): void => {
      if (quietMs !== undefined) quiet = quiet?.refresh() ?? setTimeout(done, quietMs);
    };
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

export function statusOf({ record: { id, state, code, reason }, seconds }: Job): string {
  if (state === "exited") return `Exit code ${code}${seconds && seconds >= 1 ? `, after ${seconds} s` : ""}.`;
  if (state === "stopped") return `Ended after ${seconds} s, because ${reason}.`;
  if (state === "interrupted") return "Interrupted: the service stopped while it ran. Run it again if you need to.";
  return `Still running after ${seconds} s, as job ${id}. job_read {"id":"${id}"} waits for more, and job_cancel ends it.`;
}

/** The status comes first, since editors truncate a long reply. */
export function report(job: Job, output: string, isError = !job.running && job.record.code !== 0): ToolResult {
  const notes = job.notes.map((note) => `[postern] ${clip(note, 500)}`);
  return (isError ? failed : text)([statusOf(job), ...notes, ...(output ? [output] : [])].join("\n"));
}

/** Waits until the job ends, the call is cancelled, or `performance.now()` reaches `deadline`. */
export async function waitUntil(job: Job, call: Call, deadline: number): Promise<void> {
  do await waitFor(job, call, Math.max(0, deadline - performance.now()) / 1000);
  while (job.running && !call.signal.aborted && performance.now() < deadline);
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
    await waitUntil(job, call, since + Math.min(asked, MAX_WAIT_MS));
    if (job.running && (untilDone || call.untilDone)) {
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
  if (job.running) {
    const about = { arguments: { id: job.record.id } };
    leavePending(call, wait_s, { tool: "job_read", ...about, cancel: { tool: "job_cancel", ...about } });
  }
  return report(job, headAndTail(job, 0));
}
