import * as z from "zod";
import { runEffect } from "../../gate/shell-risk/effect.ts";
import { defineTool, type Tool } from "../../gate/tool.ts";
import { WAIT_S } from "../../gate/waiting.ts";
import type { Jobs } from "../../sandbox/jobs/jobs.ts";
import type { Effect } from "../../trust/effects.ts";
import { awaitJob, waitSchema } from "./job-report.ts";

/** Linux takes 128 KiB in one argument. */
const MAX_COMMAND_BYTES = 100_000;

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
        .refine((line) => Buffer.byteLength(line) <= MAX_COMMAND_BYTES, "too long: write it to a file, and run that"),
      timeout_s: z.number().positive().optional().describe("End it after this many seconds."),
      wait_s: waitSchema.optional().describe(`Make it a job after this many seconds, at most ${WAIT_S}.`),
    }),
    unavailable: () => jobs.sandbox.unavailable(),
    effects: async ({ command }, { caller }) => [await runEffect(command, caller.root)],
    async run({ command, timeout_s, wait_s }, call) {
      const since = performance.now();
      const program = { argv: ["bash", "--norc", "-c", "--", command], effect: call.facts[0] as Effect };
      return awaitJob(await jobs.start(call, program, command, timeout_s), call, { wait_s, since });
    },
  });
