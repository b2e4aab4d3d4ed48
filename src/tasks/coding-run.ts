import fs from "node:fs";
import { advertised } from "../gate/catalog.ts";
import type { Gate } from "../gate/gate.ts";
import {
  type Call,
  defineTool,
  type EffectsContext,
  failed,
  type Tool,
  type ToolResult,
  text,
  textOf,
} from "../gate/tool.ts";
import { milliseconds } from "../lib/duration.ts";
import { messageOf } from "../lib/errors.ts";
import { clip } from "../lib/text.ts";
import { MAX_TIMER_MS, withTimeout } from "../lib/timeout.ts";
import type { Jobs } from "../sandbox/jobs/jobs.ts";
import type { Effect } from "../trust/effects.ts";
import { listed } from "../trust/grant.ts";
import { Agent, runOptionsSchema } from "./agent.ts";
import { Checkout } from "./checkout.ts";

/** A run cannot start another run, ask for a wider grant, or answer approvals. */
const NOT_FOR_A_RUN = ["coding_*", "grant_request", "approval_*"];

export interface CodingDeps {
  gate: Gate;
  jobs: Jobs;
  /** What a query to this model, or to the default one, would do. */
  queryEffects(model: string | undefined, context: EffectsContext): Effect[];
}

export function runEffects({ queryEffects }: CodingDeps, model: string | undefined, context: EffectsContext): Effect[] {
  const [folder] = context.scope.write;
  if (!folder) throw new Error("a coding run needs a writable folder, and you hold none");
  if (!listed(context.scope.tools, "model_query")) throw new Error("a coding run needs the tool model_query");
  return [{ kind: "act", what: `a coding run in ${folder}` }, ...queryEffects(model, context)];
}

/** The push is a command of the caller's own, and R2 like any other. Nobody could repeat it, so the run waits. */
async function push({ gate }: CodingDeps, call: Call, branch: string): Promise<ToolResult> {
  const attempt = () => call.dispatch("shell_exec", { command: `git push origin ${branch}` }, { untilDone: true });
  let { approval, result } = await attempt();
  if (approval !== undefined) {
    const id = approval;
    await call.emit?.({ message: `The push waits for: postern approve ${id}` });
    const ms = Math.min(MAX_TIMER_MS, milliseconds(gate.deps.config.current.policy.approvalsExpire));
    if (await withTimeout(ms, call.signal, (signal) => gate.approvals.answered(id, signal)))
      ({ result } = await attempt());
  }
  return result.isError
    ? failed(`The branch was not pushed. ${textOf(result)}`)
    : text("The branch is pushed to origin.");
}

/** The long call behind `coding_submit` and a plain-text task. The gate can end it like any other. */
export const codingRun = (coding: CodingDeps): Tool =>
  defineTool({
    name: "coding_run",
    description: "Run a coding agent to its end.",
    input: runOptionsSchema,
    unlisted: true,
    comesWith: "coding_submit",
    effects: ({ model }, context) => runEffects(coding, model, context),
    preview: async ({ goal }) => ({ text: goal }),
    async run(options, call) {
      const { scope, seen, tainted } = call.callerState();
      const root = scope.write[0] as string;
      const mayRun = async () => (await coding.gate.toolsOf(call.caller)).some(({ name }) => name === "shell_exec");
      const checkout = fs.existsSync(`${root}/.git`) ? new Checkout(coding.jobs, call, root, mayRun) : undefined;
      if (checkout && tainted) return failed("You are tainted, so commands cannot write and no checkout can be made.");
      if (options.push && !checkout)
        return failed(`${root} is not a git repository, so there would be no branch to push.`);
      await call.saw({ what: "a coding run's goal", label: seen });
      call.began();
      await checkout?.create();

      const tools = (await coding.gate.toolsOf(call.caller)).filter(
        ({ name, comesWith }) => !listed(NOT_FOR_A_RUN, comesWith ?? name),
      );
      const read = [...scope.read.filter((folder) => folder !== root), ...(checkout?.dependencies ?? [])];
      const narrowed = call.narrow({ write: [checkout?.folder ?? root], read, tools: tools.map(({ name }) => name) });
      const notes = [checkout?.unseen, read.length > 0 && `You may also read, and not change: ${read.join(", ")}.`];
      const agent = new Agent(
        narrowed,
        advertised(tools, scope),
        options,
        notes.filter((note) => typeof note === "string"),
      );
      // Nobody else can see or cancel the run's jobs, or use its approvals.
      const release = () =>
        coding.jobs.sandbox
          .release(narrowed.caller)
          .finally(() => coding.gate.approvals.withdrawAll(narrowed.caller.id));
      await agent.work().finally(release);

      const subject = clip(options.goal.split("\n", 1)[0] ?? "", 72);
      const message = `${subject}\n\n${clip(agent.summary, 2000)}`.replaceAll("\0", "");
      let where = `It worked in place in ${root}, which is not a git repository. For all that it changed: file_changes {"id":"${call.id}"}`;
      let diff = checkout ? "" : clip(agent.edits.join("\n"), 8000);
      let unpublished = false;
      let isBranch: boolean | undefined;
      if (checkout) {
        try {
          ({ where, diff, isBranch } = await checkout.publish(narrowed, message));
        } catch (error) {
          // After a cancel, for one, no git command can start.
          where = `No branch was made, and the changes stay in ${checkout.folder}. ${messageOf(error)}`;
          unpublished = true;
        }
        await release();
      }
      const failedCheck = agent.lastCheck?.failed && `Its last check failed: ${agent.lastCheck.line}`;
      const isSound = !agent.stopped && !unpublished && !failedCheck;
      const pushed =
        options.push && checkout && isBranch && isSound ? await push(coding, call, checkout.branch) : undefined;
      const lines = [
        agent.stopped && `The run was stopped: ${agent.stopped}`,
        failedCheck,
        clip(agent.summary, 3000),
        where,
        options.push && (pushed ? textOf(pushed) : "Nothing was pushed."),
        checkout?.unseen,
        agent.refused.size > 0
          ? `Refused:\n${clip([...agent.refused].map((one) => `- ${one}`).join("\n"), 3000)}`
          : "Nothing was refused.",
        diff,
      ];
      return (isSound && !pushed?.isError ? text : failed)(lines.filter(Boolean).join("\n\n"));
    },
  });
