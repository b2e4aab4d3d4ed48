import * as z from "zod";
import { type Call, defineTool, type Tool, text } from "../../gate/tool.ts";
import { leavePending, WAIT_S, waitMs } from "../../gate/waiting.ts";
import { messageOf } from "../../lib/errors.ts";
import { clip, oneLine } from "../../lib/text.ts";
import type { Job } from "../../sandbox/jobs/job.ts";
import type { Jobs } from "../../sandbox/jobs/jobs.ts";
import { headAndTail, selectLines } from "../../sandbox/jobs/output.ts";
import { allowed } from "../../trust/effects.ts";
import { showLabel } from "../../trust/labels/labels.ts";
import { QUIET_MS, report, seeEffect, waitFor, waitSchema, waitUntil, withEndings } from "./job-report.ts";

const count = z.number().int().positive().optional();

const expression = z.string().superRefine((pattern, context) => {
  try {
    new RegExp(pattern);
  } catch (error) {
    context.addIssue(messageOf(error));
  }
});

export const jobRead = (jobs: Jobs): Tool =>
  defineTool({
    name: "job_read",
    description:
      "Wait for a job and read its new output, or its result once it has ended. With offset, limit, tail or pattern, " +
      "read or search the whole output. Without an id, list your jobs.",
    comesWith: "shell_exec",
    readOnly: true,
    input: z.strictObject({
      id: z.string().optional(),
      wait_s: waitSchema.optional().describe(`The longest to wait, at most ${WAIT_S}.`),
      offset: count.describe("The first line, from 1."),
      limit: count.describe("How many lines."),
      tail: count.describe("This many of the last lines."),
      pattern: expression.optional().describe("Only lines that match this regular expression."),
    }),
    effects: ({ id = "" }, { caller }) => [jobs.lookUp(id, caller) ?? []].flat().map(seeEffect),
    async run({ id, wait_s, ...range }, call) {
      if (id === undefined) return withEndings(jobs, call, text(list(jobs.of(call.caller), call)));
      const job = jobs.find(id, call.caller);
      const ranged = Object.keys(range).length > 0;
      await call.saw(allowed(call.peek(seeEffect(job))));
      const wait = wait_s ?? (ranged || (job.record.name && !job.terminal) ? 0 : undefined);
      // To ask for a wait at a prompt that one has seen is to wait for output, as from a serial line.
      const pastPrompt = wait_s !== undefined && job.terminal?.waiting && job.shown === job.bytes;
      if (call.untilDone && job.busy) await waitUntil(job, call, performance.now() + waitMs(call, wait));
      else await waitFor(job, call, wait ?? WAIT_S, { quietMs: QUIET_MS, pastPrompt });
      // Input that was typed meanwhile may have raised its label.
      if (job.record.tty) await call.saw(allowed(call.peek(seeEffect(job))));
      // A client must not poll after a range was asked for, since the follow-up call would return other output.
      if (job.busy) leavePending(call, ranged ? 0 : wait, { tool: "job_read", arguments: { id } });
      if (ranged)
        return withEndings(jobs, call, report(job, call, await selectLines(job, range, call.signal), false), job);
      // The result is shown whole, so that a reply lost with a connection loses nothing.
      const output = headAndTail(job, job.running ? job.shown : 0);
      if (!call.signal.aborted) job.shown = job.bytes;
      return withEndings(jobs, call, report(job, call, output), job);
    },
  });

function list(jobs: readonly Job[], call: Call): string {
  const rows = jobs.map((job) => {
    const { id, name, state, code, command, label } = job.record;
    // Its command, exit code and size may each reveal what its caller had read by then.
    const { denial, taints } = call.peek(seeEffect(job));
    if (denial || taints) return `${id}  (labelled ${showLabel(label)})`;
    const line = oneLine(clip(command, 80));
    const status = state === "exited" ? `exit code ${code}` : job.terminal?.waiting ? "waiting for input" : state;
    return `${id}  ${status}  ${job.bytes} bytes  ${name ? `${name}: ` : ""}${line}`;
  });
  return rows.reverse().join("\n") || "You have no jobs.";
}
