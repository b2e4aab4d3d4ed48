import * as z from "zod";
import { runEffect } from "../gate/command-risk.ts";
import { defineTool, type Tool } from "../gate/tool.ts";
import type { Jobs } from "../sandbox/jobs.ts";
import { headAndTail } from "../sandbox/output.ts";
import { report, WAIT_S, waitFor, waitSchema } from "./job-report.ts";

/** Linux takes 128 KiB in one argument. */
const MOST_COMMAND_BYTES = 100_000;

/** The job is recorded and its id is sent within the time that is promised. */
const MOST_WAIT_MS = WAIT_S * 1000 - 500;

export const shellExec = (jobs: Jobs): Tool =>
  defineTool({
    name: "shell_exec",
    description:
      "Run a bash command line in your sandbox, starting in your first folder, with no input. Gives the exit code, " +
      `then the output (head and tail if long). After ${WAIT_S} s it goes on as a job, for job_read. ` +
      "$HOME, /tmp and background processes last between commands; the directory and variables do not.",
    input: z.strictObject({
      command: z
        .string()
        .min(1)
        .refine((line) => Buffer.byteLength(line) <= MOST_COMMAND_BYTES, "too long: write it to a file, and run that"),
      timeout_s: z.number().positive().optional().describe("End it after this many seconds."),
      wait_s: waitSchema.optional().describe(`Make it a job after this many seconds, at most ${WAIT_S}.`),
    }),
    unavailable: () => jobs.sandbox.unavailable(),
    effects: async ({ command }) => [await runEffect(command)],
    async run({ command, timeout_s, wait_s = WAIT_S }, call) {
      const due = performance.now() + Math.min(wait_s * 1000, MOST_WAIT_MS);
      const program = { argv: ["bash", "-c", "--", command], effect: await runEffect(command) };
      const job = await jobs.start(call, program, command, timeout_s);
      try {
        await call.saw({ what: "a command's output", label: job.record.label });
        await waitFor(job, call, Math.max(0, due - performance.now()) / 1000);
        if (call.signal.aborted) await job.stop("it was cancelled");
        // A dropped connection is a cancel too, and its caller will come back to look.
        if (job.running || call.signal.aborted) job.keep();
      } catch (error) {
        await job.stop("it could not be recorded");
        throw error;
      }
      call.notes[job.record.state === "exited" ? "exit" : "job"] = job.record.code ?? job.record.state;
      job.shown = job.bytes;
      return report(job, headAndTail(job, 0));
    },
  });
