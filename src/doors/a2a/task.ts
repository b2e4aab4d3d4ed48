// Converts a stored task to A2A's Task.
import { Task } from "@a2a-js/sdk";
import { RequestMalformedError } from "@a2a-js/sdk/errors";
import { type ToolResult, textOf } from "../../gate/tool.ts";
import type { TaskRecord, TaskSummary } from "../../tasks/record.ts";

export const STATES = {
  working: "TASK_STATE_WORKING",
  waiting: "TASK_STATE_AUTH_REQUIRED",
  completed: "TASK_STATE_COMPLETED",
  failed: "TASK_STATE_FAILED",
  rejected: "TASK_STATE_REJECTED",
  cancelled: "TASK_STATE_CANCELED",
} as const;

export const malformed = (message: string): Error => new RequestMalformedError(message);

function partsOf({ content, structuredContent }: ToolResult): object[] {
  const parts = content.map((part) => {
    if (part.type === "text") return { text: part.text };
    return part.type === "image" || part.type === "audio"
      ? { raw: part.data, mediaType: part.mimeType }
      : { data: part };
  });
  const all = [...parts, ...(structuredContent === undefined ? [] : [{ data: structuredContent }])];
  return all.length > 0 ? all : [{ text: "" }];
}

function noteOf({ state, steps, result, approval }: TaskRecord): string | undefined {
  if (state === "working") return steps.at(-1);
  if (state === "completed" || !result) return undefined;
  if (state !== "waiting") return textOf(result);
  return `${textOf(result).split("\n", 1)[0]}\nThis task goes on once that is given: postern approve ${approval}`;
}

/** A task with only its unlabelled fields: its ids and its state. `note` becomes the status message. */
export function taskStatus({ id, contextId, state, updated, verdict }: TaskSummary | TaskRecord, note?: string): Task {
  const message = note && {
    messageId: `${id}-${updated}`,
    taskId: id,
    contextId,
    role: "ROLE_AGENT",
    parts: [{ text: note }],
  };
  return Task.fromJSON({
    id,
    contextId,
    status: { state: STATES[state], timestamp: new Date(updated).toISOString(), message: message || undefined },
    metadata: verdict && { "postern/verdict": verdict },
  });
}

export function fullTask(
  record: TaskRecord,
  { historyLength = 1, artifacts = true }: { historyLength?: number; artifacts?: boolean } = {},
): Task {
  const { id, contextId, messageId, text, tool, verdict, result } = record;
  const parts = [text === undefined ? { data: { tool, arguments: record.arguments } } : { text }];
  const content = Task.fromJSON({
    history: historyLength > 0 ? [{ messageId, taskId: id, contextId, role: "ROLE_USER", parts }] : [],
    artifacts:
      artifacts && result && verdict?.decision === "allow"
        ? [{ artifactId: "result", name: tool, parts: partsOf(result) }]
        : [],
  });
  return { ...taskStatus(record, noteOf(record)), history: content.history, artifacts: content.artifacts };
}
