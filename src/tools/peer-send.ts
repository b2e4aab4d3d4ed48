import * as z from "zod";
import { defineTool, type Tool, type ToolResult } from "../gate/tool.ts";
import { withPatience } from "../home/patience.ts";
import { isUnderWay, type Part, partsOf, TaskClient } from "../peers/a2a-client.ts";
import type { Remote } from "../peers/remote.ts";
import { allowed } from "../trust/effects.ts";
import { Failure } from "../trust/errors.ts";
import { INTERNAL } from "../trust/labels.ts";
import { nextHop, traceField } from "../trust/travel.ts";

const WAIT_S = 25;

const input = z
  .strictObject({
    peer: z.string(),
    text: z.string().optional().describe("A goal for a coding run there."),
    tool: z.string().optional().describe("Or a tool to call there. whoami lists them."),
    arguments: z.record(z.string(), z.unknown()).optional(),
    task: z.string().optional().describe("Or the id of an earlier task, to wait for it again."),
    wait_s: z.number().min(1).max(WAIT_S).default(WAIT_S),
  })
  .refine(
    ({ text, tool, task }) => [text, tool, task].filter((one) => one !== undefined).length === 1,
    "give one of text, tool and task",
  );

function contentOf({ text, data, raw, mediaType = "" }: Part): ToolResult["content"][number] {
  if (raw !== undefined && mediaType.startsWith("image/")) return { type: "image", data: raw, mimeType: mediaType };
  return { type: "text", text: text ?? JSON.stringify(data) ?? `[${mediaType}]` };
}

/** The work is done at the peer under this device's own key and grant. */
export const peerSend = (remoteNamed: (name: string) => Remote): Tool =>
  defineTool({
    name: "peer_send",
    description: `Hand work to one of your peers, and wait up to ${WAIT_S} s for it. What the peer marks confidential counts as read here.`,
    input,
    // Waiting for work that was already sent does nothing new.
    effects: ({ peer, task }) => [{ kind: "peer", name: peer, ...(task !== undefined && { risk: "R0" as const }) }],
    async run({ peer, text, tool, task: earlier, wait_s, ...rest }, call) {
      const trace = nextHop(call);
      call.notes.trace = trace.id;
      const work = earlier ?? (tool === undefined ? { text } : { data: { tool, arguments: rest.arguments ?? {} } });
      const client = new TaskClient(remoteNamed(peer), work, traceField(trace));
      // The peer's own words carry a label that is not known yet, so only the fact of progress is passed on.
      await withPatience(wait_s * 1000, call.signal, (patience) =>
        client.follow(({ state }) => {
          void call.emit?.({ message: `${peer} is working.` });
          return state.endsWith("_AUTH_REQUIRED") && earlier === undefined;
        }, patience),
      );
      if (call.signal.aborted) await client.cancel();
      call.signal.throwIfAborted();
      if (!client.id)
        throw new Failure(
          "peer_unreachable",
          `${peer} did not answer in ${wait_s} s. It may or may not have the task.`,
        );

      const { task, marking = { label: INTERNAL } } = await client.get();
      const source = { what: `an answer from ${peer}`, ...marking };
      allowed(await call.judge({ kind: "see", what: source.what, label: source.label }));
      await call.saw(source);
      const state = task.status.state.replace("TASK_STATE_", "").toLowerCase();
      const again = `peer_send ${JSON.stringify({ peer, task: task.id })} waits for it again.`;
      const head =
        state === "completed"
          ? []
          : [{ text: `The task at ${peer}: ${state}. ${isUnderWay(task.status) ? again : ""}`.trim() }];
      return {
        content: [...head, ...partsOf(task)].map(contentOf),
        isError: state !== "completed" && state !== "working",
      };
    },
  });
