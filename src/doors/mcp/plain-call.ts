// Answers the usual `tools/call` without the SDK, whose server for each request costs as much as the gate and the tool.
import { SUPPORTED_PROTOCOL_VERSIONS } from "@modelcontextprotocol/server";
import type { Gate } from "../../gate/gate.ts";
import type { ToolResult } from "../../gate/tool.ts";
import { messageOf } from "../../lib/errors.ts";
import { forLegacyClient, MCP_META, MCP_REVISION, type PlainCall, RPC_INTERNAL_ERROR } from "../../protocol/mcp.ts";
import { VERSION } from "../../protocol/version.ts";
import type { Caller } from "../../trust/scope.ts";
import type { Fields } from "../../trust/signature.ts";
import type { Reply } from "../admit/admit.ts";
import { type EventStream, eventStream } from "../http/event-stream.ts";
import { progressTo } from "./call.ts";

export const CANCELLED = { code: -32800, message: "The request was cancelled." };

const SERVER_INFO = { [MCP_META.serverInfo]: { name: "postern", version: VERSION } };

/** Its headers agree with it, and its tool asks the client no questions. The SDK serves or refuses any other. */
export function servesPlainly(gate: Gate, { name, capabilities }: PlainCall, headers: Fields): boolean {
  const revision = headers["mcp-protocol-version"];
  const agrees = capabilities
    ? revision === MCP_REVISION && headers["mcp-method"] === "tools/call" && headers["mcp-name"] === name
    : revision === undefined || SUPPORTED_PROTOCOL_VERSIONS.includes(revision);
  return agrees && !gate.registry.get(name)?.asks;
}

function resultOf({ content, structuredContent, isError, _meta }: ToolResult, isModern: boolean): object {
  return isModern
    ? { content, structuredContent, isError, resultType: "complete", _meta: { ...SERVER_INFO, ..._meta } }
    : forLegacyClient({ content, structuredContent, isError, _meta });
}

/** The answer comes whole, so that its body is signed, unless the tool reports progress that the client asked for. */
export const answerPlainCall = (
  gate: Gate,
  caller: Caller,
  { id, name, arguments: args, progressToken, capabilities }: PlainCall,
  signal: AbortSignal,
  onEnd: () => void,
): Promise<Reply> =>
  new Promise((reply) => {
    let stream: EventStream | undefined;
    let ended = false;
    const emit = progressTo(progressToken, async (notification) => {
      if (ended) return;
      stream ??= eventStream();
      reply(stream.response);
      await stream.send({ jsonrpc: "2.0", ...notification }, "message");
    });
    async function end(outcome: object): Promise<void> {
      ended = true;
      onEnd();
      const text = JSON.stringify({ jsonrpc: "2.0", id, ...(signal.aborted ? { error: CANCELLED } : outcome) });
      if (!stream) return reply({ headers: { "content-type": "application/json" }, body: Buffer.from(text) });
      await stream.send(text, "message");
      stream.end();
    }
    gate
      .call(caller, name, args, { signal, emit })
      .then(({ result }) => end({ result: resultOf(result, capabilities !== undefined) }))
      .catch((error) => end({ error: { code: RPC_INTERNAL_ERROR, message: messageOf(error) } }));
  });
