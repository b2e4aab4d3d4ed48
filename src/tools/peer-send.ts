import * as z from "zod";
import { Withheld } from "../gate/outcome.ts";
import { defineTool, failed, type Tool, type ToolResult } from "../gate/tool.ts";
import { leavePending, WAIT_S, waitMs } from "../gate/waiting.ts";
import { Failure } from "../lib/errors.ts";
import { withTimeout } from "../lib/timeout.ts";
import { isActive, type Part, partsOf, succeeded, TaskClient } from "../peers/a2a-client.ts";
import type { Remote } from "../peers/remote.ts";
import { stringifyExact } from "../protocol/json.ts";
import { nextHop, traceField } from "../protocol/propagation.ts";
import type { Objection } from "../trust/effects.ts";
import { INTERNAL } from "../trust/labels/labels.ts";

const input = z
  .strictObject({
    peer: z.string(),
    text: z.string().optional().describe("A goal for a coding run there."),
    tool: z.string().optional().describe("Or a tool to call there. whoami lists them."),
    arguments: z.record(z.string(), z.unknown()).optional(),
    task: z.string().optional().describe("Or the id of an earlier task, to wait for it again."),
    cancel: z.boolean().optional().describe("With task: end it."),
    wait_s: z.number().min(1).max(WAIT_S).optional(),
  })
  .refine(
    ({ text, tool, task }) => [text, tool, task].filter((one) => one !== undefined).length === 1,
    "give one of text, tool and task",
  )
  .refine(({ cancel, task }) => !cancel || task !== undefined, "cancel needs the id of a task");

function contentOf({ text, data, raw, mediaType = "" }: Part): ToolResult["content"][number] {
  if (raw !== undefined && mediaType.startsWith("image/")) return { type: "image", data: raw, mimeType: mediaType };
  return { type: "text", text: text ?? (data === undefined ? `[${mediaType}]` : stringifyExact(data)) };
}

/** Success or failure could reveal something about the withheld data, so all final states are reported alike. */
const STATE_TEXTS: Record<string, string> = {
  TASK_STATE_WORKING: "It is running",
  TASK_STATE_AUTH_REQUIRED: "It waits for approval",
  TASK_STATE_REJECTED: "It was rejected",
};

function withheld(denial: Objection, again: { peer: string; task: string }, state: string): Withheld {
  const { peer, task } = again;
  const lines = [
    `${STATE_TEXTS[state] ?? "It ran"}, and the answer is withheld: ${denial.reason} It is task ${task} at ${peer}.`,
    `The operator of ${peer} can read the answer there with: postern work show ${task}`,
    `With that clearance, peer_send ${JSON.stringify(again)} gives it without running it again. ${denial.next}`,
    `${peer} labels each answer with all that this device has read there. If the label comes from earlier work, its ` +
      "operator clears it for later tasks with: postern posture reset NAME, where NAME is this device's name there.",
  ];
  return new Withheld(denial, lines.join("\n"));
}

/** The work is done at the peer under this device's own key and grant. */
export const peerSend = (remoteNamed: (name: string) => Remote): Tool =>
  defineTool({
    name: "peer_send",
    description: `Hand work to one of your peers, and wait up to ${WAIT_S} s for it. What the peer marks confidential counts as read here.`,
    input,
    worksUnder: ({ peers }) => peers.length > 0,
    // Waiting for work that was already sent, or cancelling it, does nothing new.
    effects: ({ peer, task }) => [{ kind: "peer", name: peer, ...(task !== undefined && { risk: "R0" as const }) }],
    async run({ peer, text, tool, task: earlier, cancel, wait_s, ...rest }, call) {
      const trace = nextHop(call);
      call.notes.trace = trace.id;
      const work = earlier ?? (tool === undefined ? { text } : { data: { tool, arguments: rest.arguments ?? {} } });
      const client = new TaskClient(remoteNamed(peer), work, traceField(trace));
      const waitsOutApproval = earlier !== undefined || call.untilDone;
      let lastMessage: string | undefined;
      call.began();
      if (cancel) await client.cancel();
      // The label of the peer's messages is not known yet, so only the fact of progress is passed on.
      await withTimeout(waitMs(call, wait_s), call.signal, (signal) =>
        client.follow(({ state }) => {
          const waits = state.endsWith("_AUTH_REQUIRED");
          const message = waits ? `The task waits for approval at ${peer}.` : `${peer} is working.`;
          // An editor needs repeated progress as a keepalive. A task stores each message, so it gets only changes.
          if (message !== lastMessage || !call.untilDone) void call.emit?.({ message });
          lastMessage = message;
          return waits && !waitsOutApproval;
        }, signal),
      );
      if (call.signal.aborted) {
        // A cancel may be only a dropped connection, which must not end work that this call merely waited for.
        const cancelled = earlier === undefined && (await client.cancel().catch(() => false));
        return failed(`The call was cancelled. The task at ${peer} ${cancelled ? "has ended" : "may go on"}.`);
      }
      if (!client.id) {
        throw new Failure("peer_unreachable", `${peer} did not answer in time. It may or may not have the task.`);
      }

      const { task, marking = { label: INTERNAL } } = await client.get();
      const source = { what: `an answer from ${peer}`, ...marking };
      const again = { peer, task: task.id };
      const { denial } = await call.judge({ kind: "see", what: source.what, label: source.label });
      if (denial) throw withheld(denial, again, task.status.state);
      await call.saw(source);
      const state = task.status.state.replace("TASK_STATE_", "").toLowerCase();
      if (cancel && state === "canceled") return { content: [contentOf({ text: `The task at ${peer}: ${state}.` })] };
      if (isActive(task.status)) {
        const cancelCall =
          earlier === undefined ? { tool: "peer_send", arguments: { ...again, cancel: true } } : undefined;
        leavePending(call, wait_s, { tool: "peer_send", arguments: again, cancel: cancelCall });
      }
      const more = isActive(task.status) ? ` peer_send ${JSON.stringify(again)} waits for it again.` : "";
      const head = succeeded(task) ? [] : [{ text: `The task at ${peer}: ${state}.${more}` }];
      return { content: [...head, ...partsOf(task)].map(contentOf), isError: !succeeded(task) && state !== "working" };
    },
  });
