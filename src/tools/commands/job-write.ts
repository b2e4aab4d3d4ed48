import { isDeepStrictEqual } from "node:util";
import * as z from "zod";
import { subjectOf } from "../../gate/decide/facts.ts";
import { runEffect } from "../../gate/shell-risk/effect.ts";
import { defineTool, type Tool } from "../../gate/tool.ts";
import { leavePending, WAIT_S, waitMs } from "../../gate/waiting.ts";
import { Failure } from "../../lib/errors.ts";
import { asDisplayed } from "../../lib/terminal-text.ts";
import type { Job } from "../../sandbox/jobs/job.ts";
import type { Jobs } from "../../sandbox/jobs/jobs.ts";
import { headAndTail } from "../../sandbox/jobs/output.ts";
import type { Terminal } from "../../sandbox/jobs/terminal.ts";
import { allowed, Denied, type Targets } from "../../trust/effects.ts";
import { cappedAt } from "../../trust/labels/labels.ts";
import { type Caller, clearanceOf, type Scope } from "../../trust/scope.ts";
import { report, seeEffect, statusOf, waitSchema, waitUntil, withEndings } from "./job-report.ts";

const MAX_INPUT_BYTES = 100_000;
/** A terminal silently drops what a line has beyond this. */
const MAX_LINE_BYTES = 4095;
/** How much of the latest output an approver sees above the input. */
const PREVIEW_BYTES = 1000;

/** A list of commands covers a line, and a program that takes input could be told to start any other. */
export function refuseUnderList({ commands }: Scope, caller: Caller): void {
  if (!commands) return;
  throw new Denied({
    decision: "deny",
    layer: "scope",
    code: "command_not_granted",
    reason: "a terminal's input cannot be checked against your list of commands.",
    next: `Leave out tty, and give the input with a pipe or a here-document. Or the operator can sign a grant without --commands: postern grant ${caller.name} FLAGS`,
  });
}

function terminalOf(job: Job): Terminal {
  if (!job.running) throw new Failure("job_ended", `That job has ended, and nothing was typed. ${statusOf(job)}`);
  if (job.terminal) return job.terminal;
  throw new Failure("job_no_terminal", 'That job has no terminal. End it, and start it again with "tty": true.');
}

/** The input with the start of its first line, if that was typed earlier, so that a line is scored whole. */
const linesOf = (job: Job, input: string): string =>
  (terminalOf(job).unfinished + input).replace(/\r\n?/g, "\n").replace(/\n$/, "");

export const jobWrite = (jobs: Jobs): Tool =>
  defineTool({
    name: "job_write",
    description: "Type into a job that has a tty, and get what it prints until it waits again or ends.",
    comesWith: "shell_exec",
    input: z
      .strictObject({
        id: z.string(),
        input: z
          .string()
          .refine((text) => Buffer.byteLength(text) <= MAX_INPUT_BYTES, "too long: write it to a file")
          .optional()
          .describe("Typed as it is: end a line with \\n. Ctrl-C is \\u0003."),
        close: z.boolean().optional().describe("Then end the input, as Ctrl-D does."),
        wait_s: waitSchema.optional(),
      })
      .refine(({ input, close }) => input || close, 'give "input" or "close". To wait and read, use job_read'),
    async effects({ id, input = "" }, { caller, scope }) {
      refuseUnderList(scope, caller);
      const job = jobs.lookUp(id, caller);
      // The call will fail, and say why.
      if (!job?.terminal) return job ? [seeEffect(job)] : [];
      const lines = linesOf(job, input);
      if (lines.split("\n").some((line) => Buffer.byteLength(line) > MAX_LINE_BYTES)) {
        throw new Error(`a terminal takes lines of up to ${MAX_LINE_BYTES} bytes. Break it up, or write it to a file.`);
      }
      // What reads it may be no shell, and `yes` may answer any question, so no input counts as only reading.
      // The folder that it is in is not known either, so no removal counts as harmless.
      const assess = async (targets: Targets) => ({
        ...(await jobs.sandbox.changes.assess(targets, scope)),
        harmless: false,
      });
      return [{ ...(await runEffect(lines, caller.root, assess)), unjudged: true }, seeEffect(job)];
    },
    async preview({ id, input = "", close }, { caller }) {
      const job = jobs.find(id, caller);
      const latest = asDisplayed(String(job.read(Math.max(0, job.bytes - PREVIEW_BYTES), job.bytes)));
      const typed = `${JSON.stringify(linesOf(job, input))}${close ? ", then Ctrl-D" : ""}`;
      return {
        text: `Type ${typed} into:\n$ ${job.record.command}\nIts latest output:\n${latest}`,
        // After other input, the same answer would go to another question.
        state: String(terminalOf(job).writes),
      };
    },
    async run({ id, input = "", close = false, wait_s }, call) {
      const job = jobs.find(id, call.caller);
      await call.saw(allowed(call.peek(seeEffect(job))));
      const { changes } = await jobs.sandbox.changes.during(call, undefined, async () => {
        const scored = [linesOf(job, input), seeEffect(job).what];
        if (!isDeepStrictEqual(call.facts.map(subjectOf), scored)) {
          throw new Failure(
            "job_changed",
            "Nothing was typed, because another call got to that job first. Read it, and try again.",
          );
        }
        const state = call.callerState();
        // The terminal echoes the input, which may hold anything that the caller has read since the job began.
        job.raiseLabel(cappedAt(clearanceOf(state.scope), state.seen));
        terminalOf(job).write(input, close);
        call.began();
        await waitUntil(job, call, performance.now() + waitMs(call, wait_s ?? (job.record.name ? WAIT_S : undefined)));
      });
      if (job.busy) leavePending(call, wait_s, { tool: "job_read", arguments: { id: job.record.id } });
      const output = headAndTail(job, job.shown);
      if (!call.signal.aborted) job.shown = job.bytes;
      return withEndings(jobs, call, report(job, call, changes ? `[postern] ${changes}\n${output}` : output), job);
    },
  });
