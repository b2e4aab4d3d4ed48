import type { Gate } from "../gate/gate.ts";
import type { Call, ToolResult } from "../gate/tool.ts";
import type { Home } from "../home/home.ts";
import type { Secrets } from "../home/secrets.ts";
import type { Job } from "../sandbox/jobs/job.ts";
import type { Jobs } from "../sandbox/jobs/jobs.ts";
import type { Packs } from "./packs.ts";

/** What a pack's tools are handed. */
export interface PackDeps {
  home: Home;
  gate: Gate;
  jobs: Jobs;
  packs: Packs;
  secrets: Secrets;
  /** Waits for a job and tells of it, as shell_exec does. With `untilDone`, however long it takes. A `survivesCancel` one outlives a cancel. */
  awaitJob(job: Job, call: Call, how: { untilDone: boolean; survivesCancel?: boolean }): Promise<ToolResult>;
}
