// Translates between MCP's `input_required` and a tool that asks questions.
import {
  CLIENT_CAPABILITIES_META_KEY,
  type InputRequiredResult,
  ProtocolError,
  type ServerContext,
} from "@modelcontextprotocol/server";
import type { Gate } from "../../gate/gate.ts";
import { type ToolResult, textOf } from "../../gate/tool.ts";
import { INPUT_EXCHANGE } from "../../protocol/input-exchange.ts";

/** A request's arguments, with its round if the tool may ask. Only the current protocol has rounds without a session. */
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

/** The questions in a result, if it has any. */
export function questionsIn(result: ToolResult): InputRequiredResult | undefined {
  const { questions, fault, _meta } = result;
  if (fault) throw new ProtocolError(fault.code, textOf(result), { ...Object(fault.data), ..._meta });
  return questions && { resultType: "input_required", ...questions, _meta };
}
