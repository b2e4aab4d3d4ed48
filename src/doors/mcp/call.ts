// What the MCP methods share: a request's arguments for the gate, and its result as MCP's errors or `input_required`.
import {
  CLIENT_CAPABILITIES_META_KEY,
  type InputRequiredResult,
  ProtocolError,
  ProtocolErrorCode,
  type ServerContext,
} from "@modelcontextprotocol/server";
import type { Gate } from "../../gate/gate.ts";
import { type CallOptions, type ToolResult, textOf } from "../../gate/tool.ts";
import { INPUT_EXCHANGE } from "../../protocol/input-exchange.ts";
import type { Caller } from "../../trust/scope.ts";

/**
 * A request's arguments. A tool that may ask questions also gets the client's capabilities and its answers so far.
 * Only revision 2026-07-28 sends those with each request.
 */
export function argumentsOf(
  gate: Gate,
  { name, arguments: args }: { name: string; arguments?: object },
  { mcpReq }: ServerContext,
): unknown {
  const capabilities = gate.registry.get(name)?.asks && Object(mcpReq.envelope)[CLIENT_CAPABILITIES_META_KEY];
  if (!capabilities) return args;
  return {
    ...args,
    [INPUT_EXCHANGE]: { capabilities, inputResponses: mcpReq.inputResponses, requestState: mcpReq.requestState() },
  };
}

/** Turns what a tool emits into progress notifications, if the client has asked for them with a token. */
export function progressTo(
  progressToken: string | number | undefined,
  notify: (notification: { method: string; params: Record<string, unknown> }) => Promise<void>,
): CallOptions["emit"] {
  if (progressToken === undefined) return undefined;
  let count = 0;
  return async (event) => {
    if ("chunk" in event) return;
    const params = { progressToken, ...event, progress: event.progress ?? ++count };
    await notify({ method: "notifications/progress", params });
  };
}

/** The questions in a result, if it has any. Throws the protocol error that a proxied MCP server answered with. */
export function questionsIn(result: ToolResult): InputRequiredResult | undefined {
  const { questions, fault, _meta } = result;
  if (fault) throw new ProtocolError(fault.code, textOf(result), { ...Object(fault.data), ..._meta });
  return questions && { resultType: "input_required", ...questions, _meta };
}

export const invalidParams = (message: string, data?: object): ProtocolError =>
  new ProtocolError(ProtocolErrorCode.InvalidParams, message, data);

/** For methods whose result has no `isError`: a denial or a failure becomes a JSON-RPC error. */
export async function callOrThrow(
  gate: Gate,
  caller: Caller,
  context: ServerContext,
  tool: string,
  args: unknown,
  about?: object,
): Promise<ToolResult> {
  const { result } = await gate.call(caller, tool, args, { signal: context.mcpReq.signal });
  if (result.isError && !result.fault) throw invalidParams(textOf(result), { ...result._meta, ...about });
  return result;
}
