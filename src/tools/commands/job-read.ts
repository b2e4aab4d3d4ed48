import * as z from "zod";
import { type Call, defineTool, type Tool, text } from "../../gate/tool.ts";
import { leavePending, WAIT_S, waitMs } from "../../gate/waiting.ts";
import { messageOf } from "../../lib/errors.ts";
import { clip, oneLine } from "../../lib/text.ts";
import type { Job } from "../../sandbox/jobs/job.ts";
import type { Jobs } from "../../sandbox/jobs/jobs.ts";
import { headAndTail, selectLines } from "../../sandbox/jobs/output.ts";
import { allowed, type Effect } from "../../trust/effects.ts";
import { showLabel } from "../../trust/labels/labels.ts";
import { report, waitFor, waitSchema, waitUntil } from "./job-report.ts";

/** The call returns once output has paused for this long, so that following a build takes few calls. */
const QUIET_MS = 1500;

const count = z.number().int().positive().optional();

const expression = z.string().superRefine((pattern, context) => {
  try {
    new RegExp(pattern);
  } catch (error) {
    context.addIssue(messageOf(error));
  }
});

const seeEffect = ({ record }: Job): Effect => ({
  kind: "see",
  what: `the output of job ${record.id}`,
  label: record.label,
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
    effects: ({ id }, { caller }) => jobs.of(caller).flatMap((job) => (job.record.id === id ? seeEffect(job) : [])),
    async run({ id, wait_s, ...range }, call) {
      if (id === undefined) return text(list(jobs.of(call.caller), call));
      const job = jobs.find(id, call.caller);
      const ranged = Object.keys(range).length > 0;
      await call.saw(allowed(call.peek(seeEffect(job))));
      const wait = wait_s ?? (ranged ? 0 : undefined);
      if (call.untilDone) await waitUntil(job, call, performance.now() + waitMs(call, wait));
      else await waitFor(job, call, wait ?? WAIT_S, QUIET_MS);
      // A client must not poll after a range was asked for, since the follow-up call would return other output.
      if (job.running) leavePending(call, ranged ? 0 : wait, { tool: "job_read", arguments: { id } });
      if (ranged) return report(job, await selectLines(job, range, call.signal), false);
      // The result is shown whole, so that a reply lost with a connection loses nothing.
      const output = headAndTail(job, job.running ? job.shown : 0);
      if (!call.signal.aborted) job.shown = job.bytes;
      return report(job, output);
    },
  });

function list(jobs: readonly Job[], call: Call): string {
  const rows = jobs.map((job) => {
    const { id, state, code, command, label } = job.record;
    // Its command, exit code and size may each reveal what its caller had read by then.
    const { denial, taints } = call.peek(seeEffect(job));
    if (denial || taints) return `${id}  (labelled ${showLabel(label)})`;
    const line = oneLine(clip(command, 80));
    return `${id}  ${state === "exited" ? `exit code ${code}` : state}  ${job.bytes} bytes  ${line}`;
  });
  return rows.reverse().join("\n") || "You have no jobs.";
}
