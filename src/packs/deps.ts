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
  /** Waits for a job and tells of it, as shell_exec does. With `toTheEnd`, however long it takes. A `lasting` one outlives a cancel. */
  attend(job: Job, call: Call, how: { toTheEnd: boolean; lasting?: boolean }): Promise<ToolResult>;
}
