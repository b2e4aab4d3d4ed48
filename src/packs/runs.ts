// Runs a pack's entry, in its own sandbox or on the host, from a copy of its files that was verified for this run.

import type { Gate } from "../gate/gate.ts";
import type { Call, Tool, ToolResult } from "../gate/tool.ts";
import type { Home } from "../home/home.ts";
import type { Secrets } from "../home/secrets.ts";
import { milliseconds } from "../lib/duration.ts";
import { Failure, messageOf } from "../lib/errors.ts";
import { namesIn } from "../lib/fs/files.ts";
import { log } from "../lib/log.ts";
import { quoted } from "../lib/text.ts";
import { SERVICE_STOPPED } from "../sandbox/command.ts";
import type { Job } from "../sandbox/jobs/job.ts";
import type { Jobs } from "../sandbox/jobs/jobs.ts";
import { SYSTEM_PATH } from "../sandbox/system.ts";
import { allowed, type CallContext, type Effect } from "../trust/effects.ts";
import type { Permissions } from "../trust/grant.ts";
import { argvOf, pathsOf, type Values } from "./arguments.ts";
import { checkFiles, copyVerified, removeFolder } from "./files.ts";
import { hostInputs, startOnHost } from "./host.ts";
import type { Runnable } from "./manifest.ts";
import { type Added, type Packs, sourceOf } from "./packs.ts";

const MAX_RUNNING_PER_KEY = 8;
/** Where a sandbox shows the entry's files. */
const INSIDE = "/run/pack";

export interface PackDeps {
  home: Home;
  gate: Gate;
  jobs: Jobs;
  packs: Packs;
  secrets: Secrets;
  /**
   * Waits for a job and reports on it, as shell_exec does. With `untilDone` it waits however long that takes. With
   * `survivesCancel` the job keeps running if the call is cancelled.
   */
  awaitJob(job: Job, call: Call, how: { untilDone: boolean; survivesCancel?: boolean }): Promise<ToolResult>;
}

export interface Plan {
  added: Added;
  entry: Runnable;
  values: Values;
  /** The gate checks this before the run, and again whenever grants or policy change during it. */
  effect: Effect;
  onHost?: boolean;
  /** What its sandbox is narrowed to. */
  permissions?: Partial<Permissions>;
  /** In device time. */
  until?: number;
  /** Why it must be stopped, as a phrase that follows "because". */
  lapsed?(): string | undefined;
}

/** The command line, for display only. It is never passed to a shell. */
export const commandLineOf = (entry: Runnable, values: Values): string =>
  argvOf(entry, { ...values, pack: "{pack}" })
    .map((word) => (word.startsWith("{pack}") ? word : quoted(word)))
    .join(" ");

/** The values, with each path replaced by the real path that the gate allowed. */
async function withRealPaths(call: CallContext, { entry, values }: Plan): Promise<Values> {
  const [real, paths] = [{ ...values }, Object.entries(pathsOf(entry, values))];
  for (const [name, effect] of paths) real[name] = allowed(await call.judge(effect)).what;
  return real;
}

export class Runs {
  readonly #running = new Map<Call, { plan: Plan; job?: Job }>();
  #swept: Promise<unknown> | undefined;

  constructor(private readonly deps: PackDeps) {}

  async preview(plan: Plan, call: CallContext): ReturnType<NonNullable<Tool["preview"]>> {
    const { added, entry, onHost } = plan;
    await this.deps.packs.verify(added, (folder) => checkFiles(folder, entry.files));
    const values = await withRealPaths(call, plan);
    const state = onHost ? (await hostInputs(this.deps, call, pathsOf(entry, values))).state : undefined;
    return {
      text: `${onHost ? "On the host, outside the sandbox" : "In the sandbox"}:\n$ ${commandLineOf(entry, values)}`,
      state,
    };
  }

  async run(plan: Plan, call: Call): Promise<ToolResult> {
    const { gate, home, jobs, packs, awaitJob } = this.deps;
    const theirs = [...this.#running.keys()].filter(({ caller }) => caller.root === call.caller.root);
    if (theirs.length >= MAX_RUNNING_PER_KEY) {
      throw new Failure(
        "commands_too_many",
        `You have ${theirs.length} entries of packs running. Wait for one to end.`,
      );
    }
    const run: { plan: Plan; job?: Job } = { plan };
    const folder = home.state("pack-runs", call.id);
    const inside = plan.onHost ? undefined : call.narrow(plan.permissions ?? {});
    const cleanUp = async (): Promise<void> => {
      this.#running.delete(call);
      // Nothing stays in the background: what was allowed was this one run.
      if (inside) await jobs.sandbox.release(inside.caller);
      await removeFolder(folder).catch((error) => log("warn", `Cannot remove ${folder}: ${messageOf(error)}`));
    };
    this.#running.set(call, run);
    try {
      await this.#sweep();
      await packs.verify(plan.added, (kept) => copyVerified(kept, plan.entry.files, folder));
      run.plan = { ...plan, values: await withRealPaths(call, plan) };
      run.job = await this.#start(run.plan, call, inside, folder);
    } catch (error) {
      await cleanUp();
      throw error;
    }
    const cleanedUp = run.job.ended.then(cleanUp);
    // A caller that cannot read jobs would never learn the result of one.
    const hasJobs = (await gate.toolsOf(call.caller)).some(({ name }) => name === "job_read");
    // A cancel may be just a dropped connection, which must not interrupt a host command such as a firmware flash.
    const how = { untilDone: !hasJobs, survivesCancel: plan.onHost };
    const [result] = await Promise.all([awaitJob(run.job, call, how), this.review()]);
    if (!run.job.running) await cleanedUp;
    return result;
  }

  async #start(plan: Plan, call: Call, inside: Call | undefined, folder: string): Promise<Job> {
    const { gate, jobs } = this.deps;
    const { entry, values, effect, until = Number.POSITIVE_INFINITY } = plan;
    const line = commandLineOf(entry, values);
    const entryTimeoutMs = entry.timeout ? milliseconds(entry.timeout) : Number.POSITIVE_INFINITY;
    const timeout_s = Math.min(entryTimeoutMs, until - gate.deps.now()) / 1000;
    const check = (): void => {
      call.signal.throwIfAborted();
      allowed(call.peek(effect));
      const why = this.#stopReason(plan, call);
      if (why) throw new Failure("entry_withdrawn", `Nothing was run, because ${why}.`);
    };
    if (!inside) {
      const { label } = await hostInputs(this.deps, call, pathsOf(entry, values));
      const order = { argv: argvOf(entry, { ...values, pack: folder }), folder, effect, label };
      const command = await jobs.sandbox.changes.command(
        call,
        effect,
        async () => {
          check();
          return startOnHost(this.deps, call, order, plan.added.secrets);
        },
        true,
      );
      return jobs.follow(call, command, line, { timeout_s });
    }
    check();
    // The system's folders come first in PATH, so that a granted folder cannot shadow a system program.
    const programs = call.callerState().scope.toolFolders.flatMap((each) => [`${each}/bin`, each]);
    const env = { PATH: [...SYSTEM_PATH, ...programs].join(":") };
    const argv = argvOf(entry, { ...values, pack: INSIDE });
    const command = await jobs.sandbox.start(inside, { argv, effect, env, folder: { from: folder, at: INSIDE } });
    return jobs.follow(call, command, line, { timeout_s });
  }

  /** Removes, once, the copies that a crash left behind. */
  #sweep(): Promise<unknown> {
    const top = this.deps.home.state("pack-runs");
    this.#swept ??= Promise.allSettled(namesIn(top).map((name) => removeFolder(`${top}/${name}`)));
    return this.#swept;
  }

  #stopReason({ added, entry, values, effect, onHost, lapsed }: Plan, call: Call): string | undefined {
    const { packs, gate } = this.deps;
    const { name } = added.signed.pack;
    const present = packs.find(name);
    if (!present) return `the pack ${name} was removed`;
    if (packs.whyOff(added)) return "its signer is no longer trusted";
    if (gate.deps.switches.off.has(sourceOf(name))) return `the pack ${name} is switched off`;
    if (onHost && !present.host.includes(entry.name)) return "it is no longer a host command";
    // No sandbox confines a host command to its caller's folders, so its paths are checked again.
    const paths = onHost ? Object.values(pathsOf(entry, values)) : [];
    const denial = [effect, ...paths].map((each) => call.peek(each).denial).find(Boolean);
    return denial?.reason.replace(/\.$/, "") ?? lapsed?.();
  }

  /** Resolves once the runs that are no longer allowed have ended. */
  async review(): Promise<void> {
    const ends = [...this.#running].map(([call, { plan, job }]) => {
      const why = this.#stopReason(plan, call);
      return why && job?.stop(why);
    });
    await Promise.all(ends);
  }

  /** Stops the host commands. The sandbox stops the others. */
  async stop(): Promise<void> {
    await Promise.all([...this.#running.values()].map(({ plan, job }) => plan.onHost && job?.stop(SERVICE_STOPPED)));
  }
}
