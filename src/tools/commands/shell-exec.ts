import * as z from "zod";
import { runEffect } from "../../gate/shell-risk/effect.ts";
import { defineTool, type Tool } from "../../gate/tool.ts";
import { WAIT_S } from "../../gate/waiting.ts";
import type { Jobs } from "../../sandbox/jobs/jobs.ts";
import { inTerminal } from "../../sandbox/jobs/terminal.ts";
import type { Effect } from "../../trust/effects.ts";
import { awaitJob, waitSchema, withEndings } from "./job-report.ts";
import { refuseUnderList } from "./job-write.ts";

/** Linux takes 128 KiB in one argument. */
const MAX_COMMAND_BYTES = 100_000;

export const shellExec = (jobs: Jobs): Tool =>
  defineTool({
    name: "shell_exec",
    description:
      "Run a bash command line in your sandbox, starting in your first folder. Gives the exit code, " +
      `then the output (head and tail if long). After ${WAIT_S} s it goes on as a job, for job_read. ` +
      "$HOME, /tmp and background processes last between commands; the directory and variables do not.",
    input: z.strictObject({
      command: z
        .string()
        .min(1)
        .refine((line) => Buffer.byteLength(line) <= MAX_COMMAND_BYTES, "too long: write it to a file, and run that"),
      timeout_s: z.number().positive().optional().describe("End it after this many seconds."),
      wait_s: waitSchema.optional().describe(`Make it a job after this many seconds, at most ${WAIT_S}.`),
      tty: z.boolean().optional().describe("Give it a terminal. It returns when it waits for input, for job_write."),
      name: z
        .string()
        .refine((name) => /^[\w.-]{1,40}$/.test(name), "up to 40 letters, digits, dots, dashes and underscores")
        .optional()
        .describe("Keep it running, such as a server. The name also works as its job's id."),
    }),
    unavailable: () => jobs.sandbox.unavailable(),
    async effects({ command, tty, name }, { caller, scope }) {
      if (tty) refuseUnderList(scope, caller);
      if (name) jobs.checkName(caller, name);
      return [await runEffect(command, caller.root)];
    },
    async run({ command, timeout_s, wait_s, tty, name }, call) {
      const since = performance.now();
      const how = tty ? inTerminal(command) : { argv: ["bash", "--norc", "-c", "--", command] };
      const job = await jobs.start(call, { ...how, effect: call.facts[0] as Effect }, command, { timeout_s, name });
      return withEndings(jobs, call, await awaitJob(job, call, { wait_s, since }), job);
    },
  });
