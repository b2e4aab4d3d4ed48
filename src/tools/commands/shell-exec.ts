import * as z from "zod";
import { runEffect } from "../../gate/shell-risk/effect.ts";
import { defineTool, type Tool, text } from "../../gate/tool.ts";
import { WAIT_S } from "../../gate/waiting.ts";
import type { Program } from "../../sandbox/command.ts";
import type { Jobs } from "../../sandbox/jobs/jobs.ts";
import { inTerminal } from "../../sandbox/jobs/terminal.ts";
import type { Effect } from "../../trust/effects.ts";
import type { Destinations } from "./destinations.ts";
import { awaitJob, waitSchema, withEndings } from "./job-report.ts";
import { refuseUnderList } from "./job-write.ts";

/** Linux takes 128 KiB in one argument. */
const MAX_COMMAND_BYTES = 100_000;

export const shellExec = (jobs: Jobs, destinations: Destinations): Tool =>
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
    async effects(args, context) {
      const { command, tty, name } = args;
      const { caller, scope } = context;
      if (tty) refuseUnderList(scope, caller);
      if (name && !destinations.isAsking(args, caller)) jobs.checkName(caller, name);
      const effect = await runEffect(command, caller.root, (targets) => jobs.sandbox.changes.assess(targets, scope));
      return [effect, ...(await destinations.effects(args, context))];
    },
    async run(args, call) {
      const { command, timeout_s, wait_s, tty, name } = args;
      const since = performance.now();
      const provided = await destinations.provide(args, call);
      if (!provided) return text("Approved.");
      const how: Omit<Program, "effect"> = tty
        ? inTerminal(command)
        : { argv: ["bash", "--norc", "-c", "--", command] };
      const program = { ...how, ...provided, env: { ...provided.env, ...how.env }, effect: call.facts[0] as Effect };
      const job = await jobs.start(call, program, command, { timeout_s, name });
      return withEndings(jobs, call, await awaitJob(job, call, { wait_s, since }), job);
    },
  });
