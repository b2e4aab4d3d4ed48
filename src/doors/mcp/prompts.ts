// Prompts and their completions. A prompt is an unlisted tool that says so, and the gate judges it as any call.
import {
  type CompleteResult,
  type GetPromptResult,
  ProtocolError,
  ProtocolErrorCode,
  type Server,
  type ServerContext,
} from "@modelcontextprotocol/server";
import type { Gate } from "../../gate/gate.ts";
import { type ToolResult, textOf } from "../../gate/tool.ts";
import { clip } from "../../lib/text.ts";
import type { Caller } from "../../trust/scope.ts";
import { argumentsOf, questionsIn } from "./input-exchange.ts";

/** A call for a request whose result cannot say that it failed. */
export async function callOrThrow(
  gate: Gate,
  caller: Caller,
  context: ServerContext,
  tool: string,
  args: unknown,
  about?: object,
): Promise<ToolResult> {
  const { result } = await gate.call(caller, tool, args, { signal: context.mcpReq.signal });
  if (result.isError && !result.fault)
    throw new ProtocolError(ProtocolErrorCode.InvalidParams, textOf(result), { ...result._meta, ...about });
  return result;
}

export function servePrompts(server: Server, gate: Gate, callerOf: (context: ServerContext) => Caller): void {
  server.setRequestHandler("prompts/list", async (_, context) => ({
    prompts: (await gate.toolsOf(callerOf(context))).flatMap(({ name, description, prompt }) =>
      prompt ? [{ name, description, title: prompt.title, arguments: prompt.arguments }] : [],
    ),
  }));

  server.setRequestHandler("prompts/get", async ({ params }, context) => {
    const caller = callerOf(context);
    // Whatever the caller does not hold is the gate's to deny, so that the answer never tells what exists.
    if ((await gate.toolsOf(caller)).some(({ name, prompt }) => name === params.name && !prompt))
      throw new ProtocolError(ProtocolErrorCode.InvalidParams, `${clip(params.name, 64)} is a tool, not a prompt.`);
    const result = await callOrThrow(gate, caller, context, params.name, argumentsOf(gate, params, context));
    return questionsIn(result) ?? { ...(result.structuredContent as GetPromptResult), _meta: result._meta };
  });

  server.setRequestHandler("completion/complete", async ({ params: { ref, argument, context: given } }, context) => {
    const held = await gate.toolsOf(callerOf(context));
    const about = held.find(({ name, prompt, resources }) =>
      ref.type === "ref/prompt"
        ? prompt && name === ref.name
        : resources?.templates.some(({ uriTemplate }) => uriTemplate === ref.uri),
    );
    const completer = held.find(({ completes, source }) => completes && source === about?.source);
    if (!completer) return { completion: { values: [] } };
    const args = { ref: about?.prompt ? { ...ref, name: about.prompt.original } : ref, argument, context: given };
    const { structuredContent, _meta } = await callOrThrow(gate, callerOf(context), context, completer.name, args);
    return { ...(structuredContent as CompleteResult), _meta };
  });
}
