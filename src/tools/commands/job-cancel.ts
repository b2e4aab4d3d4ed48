import * as z from "zod";
import { defineTool, type Tool, text } from "../../gate/tool.ts";
import type { Jobs } from "../../sandbox/jobs/jobs.ts";
import { statusOf } from "./job-report.ts";

export const jobCancel = (jobs: Jobs): Tool =>
  defineTool({
    name: "job_cancel",
    description: "End one of your jobs, with every process that it started. Its output stays readable.",
    comesWith: "shell_exec",
    input: z.strictObject({ id: z.string() }),
    // Ending one's own work never waits for approval.
    effects: () => [],
    stopsWork: ({ id }, caller) => jobs.lookUp(id, caller)?.running === true,
    async run({ id }, call) {
      const job = jobs.find(id, call.caller);
      if (!job.running) return text(`Job ${id} had already ended. job_read gives its result.`);
      await job.stop("it was cancelled");
      job.markTold();
      return text(statusOf(job));
    },
  });
