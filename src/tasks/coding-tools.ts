// A coding run is a task. These tools start, follow and cancel one over MCP.
import * as z from "zod";
import { type Call, canWrite, defineTool, failed, type Tool, type ToolResult, text, textOf } from "../gate/tool.ts";
import { leavePending, WAIT_S, waitMs } from "../gate/waiting.ts";
import { Failure } from "../lib/errors.ts";
import { withTimeout } from "../lib/timeout.ts";
import { allowed } from "../trust/effects.ts";
import { runOptionsSchema } from "./agent.ts";
import { type CodingDeps, runEffects } from "./coding-run.ts";
import { isOpen } from "./record.ts";
import { sourceOf, type Tasks } from "./tasks.ts";

const STEPS_SHOWN = 20;

const canRun: Tool["worksUnder"] = (scope) => canWrite(scope) && scope.models.length > 0;

export function codingTools(coding: CodingDeps, tasks: Tasks): Tool[] {
  function own(call: Call, id: string): string {
    if (tasks.summary(id, call.caller)?.tool === "coding_run") return id;
    throw new Failure("run_unknown", "You have no coding run with that id.");
  }

  async function report(call: Call, id: string, wait_s: number | undefined): Promise<ToolResult> {
    const record = tasks.get(id);
    allowed(await call.judge({ kind: "see", ...sourceOf(record) }));
    await call.saw(sourceOf(record));
    const { state, steps, result } = record;
    if (isOpen(record)) leavePending(call, wait_s, { tool: "coding_status", arguments: { id } });
    const more = `coding_status {"id":"${id}"} waits for more, and coding_cancel ends it.`;
    if (state === "working") return text([`Run ${id} is working. ${more}`, ...steps.slice(-STEPS_SHOWN)].join("\n"));
    if (state === "waiting")
      return text(`Run ${id} starts once the operator runs: postern approve ${record.approval}\n${more}`);
    return (state === "completed" ? text : failed)(`Run ${id}: ${state}.\n\n${result ? textOf(result) : ""}`);
  }

  const id = z.string().describe("From coding_submit.");
  return [
    defineTool({
      name: "coding_submit",
      description:
        "Start a coding agent on the device, with one of your models and your own tools. In a git repository it " +
        "works on a new branch from HEAD. Returns an id for coding_status.",
      input: runOptionsSchema,
      // The run is the call that may have to wait, and it then goes on by itself.
      neverAsks: true,
      worksUnder: canRun,
      effects: ({ model }, context) => runEffects(coding, model, context),
      async run(options, call) {
        const { id } = tasks.submit(call.caller, {
          messageId: call.id,
          tool: "coding_run",
          arguments: options,
          text: options.goal,
        });
        call.began();
        await withTimeout(100, call.signal, (signal) => tasks.settled(id, signal));
        return report(call, id, 0);
      },
    }),
    defineTool({
      name: "coding_status",
      description: `Wait up to ${WAIT_S} s for a coding run. Gives its steps so far, or its summary, diff and refusals.`,
      input: z.strictObject({ id, wait_s: z.number().min(0).max(WAIT_S).optional() }),
      readOnly: true,
      worksUnder: canRun,
      effects: () => [],
      async run({ id, wait_s }, call) {
        await withTimeout(waitMs(call, wait_s), call.signal, async (signal) => {
          for await (const _ of tasks.follow(own(call, id), signal))
            await call.emit?.({ message: `Run ${id} goes on.` });
        });
        return report(call, id, wait_s);
      },
    }),
    defineTool({
      name: "coding_cancel",
      description: "End a coding run. What it has changed so far is kept.",
      input: z.strictObject({ id }),
      neverAsks: true,
      worksUnder: canRun,
      effects: () => [],
      stopsWork({ id }, caller) {
        const task = tasks.summary(id, caller);
        return task?.tool === "coding_run" && isOpen(task);
      },
      async run({ id }, call) {
        await tasks.cancel(own(call, id));
        call.began();
        return { ...(await report(call, id, 0)), isError: false };
      },
    }),
  ];
}
