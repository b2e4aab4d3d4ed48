import type { Gate } from "../gate/gate.ts";
import type { Call, ToolResult } from "../gate/tool.ts";
import type { Home } from "../home/home.ts";
import type { Secrets } from "../home/secrets.ts";
import type { Job } from "../sandbox/jobs/job.ts";
import type { Jobs } from "../sandbox/jobs/jobs.ts";
import type { Packs } from "./packs.ts";

export interface PackDeps {
  home: Home;
  gate: Gate;
  jobs: Jobs;
  packs: Packs;
  secrets: Secrets;
  /**
   * Waits for a job and reports on it, as shell_exec does. With `toTheEnd` it waits however long that takes. A
   * `lasting` job keeps running if the call is cancelled.
   */
  awaitJob(job: Job, call: Call, how: { untilDone: boolean; survivesCancel?: boolean }): Promise<ToolResult>;
}
