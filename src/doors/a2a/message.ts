// The call that an A2A message asks for.
import type { Message } from "@a2a-js/sdk";
import * as errors from "@a2a-js/sdk/errors";
import * as z from "zod";
import type { Gate } from "../../gate/gate.ts";
import type { ConfigFile } from "../../home/config/config.ts";
import type { TaskRequest } from "../../tasks/tasks.ts";
import { listed } from "../../trust/grant.ts";
import type { Caller } from "../../trust/scope.ts";
import { malformed } from "./task.ts";

const toolCall = z.strictObject({ tool: z.string(), arguments: z.unknown().optional() });

/** A data part calls a tool. Plain text starts a coding run, where the caller can have one. */
export async function callIn(
  { gate, config }: { gate: Gate; config: ConfigFile },
  caller: Caller,
  { parts }: Message,
): Promise<Omit<TaskRequest, "messageId">> {
  const contents = parts.map(({ content }) => content);
  if (contents.some((content) => content?.$case !== "text" && content?.$case !== "data")) {
    throw new errors.ContentTypeNotSupportedError("This device takes text and data parts. Copy files with postern cp.");
  }
  const data = contents.flatMap((content) =>
    content?.$case === "data" ? [toolCall.safeParse(content.value).data] : [],
  );
  if (data.length === 1 && data[0]) return data[0];
  if (data.length > 0) throw malformed('Send one data part, of the form {"tool": NAME, "arguments": {…}}.');
  const text = contents.map((content) => content?.value).join("\n");
  const held = (await gate.toolsOf(caller)).map(({ name }) => name);
  const hasModel = Object.keys(config.current.models).some((name) => listed(gate.scopeOf(caller)?.models ?? [], name));
  const canRun = hasModel && held.includes("coding_run") && held.includes("model_chat");
  return canRun ? { tool: "coding_run", arguments: { goal: text }, text } : { tool: "task_help", text };
}
