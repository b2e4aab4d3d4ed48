// The unlisted tools through which tasks themselves pass the gate.
import * as z from "zod";
import { fullBriefing } from "../gate/briefing.ts";
import type { Gate } from "../gate/gate.ts";
import { defineTool, failed, type Tool, text } from "../gate/tool.ts";
import { allowed } from "../trust/effects.ts";
import { sourceOf, type Tasks } from "./tasks.ts";

/**
 * Reading a stored task counts as reading the data in it. With `list`, tasks that would raise the posture are skipped.
 * The result is the ids of the tasks that may be shown.
 */
export const taskRead = (tasks: Tasks): Tool =>
  defineTool({
    name: "task_read",
    description: "Count stored tasks as read.",
    input: z.strictObject({ ids: z.array(z.string()).max(100), list: z.boolean().optional() }),
    unlisted: true,
    comesWith: "*",
    neverAsks: true,
    effects: () => [],
    async run({ ids, list }, call) {
      const shown: string[] = [];
      for (const { id } of ids.flatMap((id) => tasks.summary(id, call.caller) ?? [])) {
        const source = sourceOf(list ? (tasks.summary(id) ?? tasks.get(id)) : tasks.get(id));
        const verdict = call.peek({ kind: "see", ...source });
        if (list && (verdict.denial || verdict.taints || (source.untrusted && !call.callerState().untrusted))) continue;
        allowed(verdict);
        await call.saw(source);
        shown.push(id);
      }
      return text(shown.join(" "));
    },
  });

/** The answer to plain text where no coding run can start. The task fails, since what was asked is not done. */
export const taskHelp = (gate: Gate): Tool =>
  defineTool({
    name: "task_help",
    description: "Say what this device can do, and how to ask for it.",
    input: z.strictObject({}),
    unlisted: true,
    comesWith: "*",
    neverAsks: true,
    effects: () => [],
    async run(_, { caller }) {
      const why =
        Object.keys(gate.deps.config.current.models).length === 0
          ? "This device has no model"
          : "Your grant lacks coding_submit, model_query or a model";
      const lines = [
        `${why}, so it cannot act on plain text. It can run a tool for you.`,
        'Send a data part {"tool": NAME, "arguments": {…}}, or use: postern send PEER --tool NAME JSON',
        "The extended agent card gives each tool's arguments.",
      ];
      return failed([...lines, "", ...(await fullBriefing(gate, caller))].join("\n"));
    },
  });
