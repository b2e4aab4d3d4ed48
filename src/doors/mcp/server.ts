// What an MCP server of this device answers. It only translates: the gate judges each call.
import { type AuthInfo, type Tool as McpTool, Server, type ServerContext } from "@modelcontextprotocol/server";
import { advertised, inputSchemaOf } from "../../gate/catalog.ts";
import type { Gate } from "../../gate/gate.ts";
import type { CallOptions, Tool } from "../../gate/tool.ts";
import { VERSION } from "../../protocol/version.ts";
import type { Caller } from "../../trust/scope.ts";
import { argumentsOf, questionsIn } from "./input-exchange.ts";
import { servePrompts } from "./prompts.ts";
import { serveResources } from "./resources.ts";

/** The SDK carries a request's caller from the door to the handler as `authInfo`. */
export const authOf = (caller: Caller): AuthInfo => ({ token: "", clientId: caller.id, scopes: [], extra: { caller } });

export const callerIn = (authInfo: AuthInfo | undefined): Caller => authInfo?.extra?.caller as Caller;

const callerOf = (context: ServerContext): Caller => callerIn(context.http?.authInfo);

export const MODERN = "2026-07-28";

/** The current protocol has no handshake from which a server could learn that it speaks it. */
export class ModernServer extends Server {
  protected override _negotiatedProtocolVersion = MODERN;
}

const definitionOf = (tool: Tool): McpTool => ({
  ...tool.pinned,
  name: tool.name,
  description: tool.description,
  inputSchema: inputSchemaOf(tool) as McpTool["inputSchema"],
  annotations: { readOnlyHint: tool.readOnly ?? false },
});

function optionsOf({ mcpReq: { signal, notify, _meta } }: ServerContext): CallOptions {
  const progressToken = _meta?.progressToken;
  if (progressToken === undefined) return { signal };
  let count = 0;
  return {
    signal,
    async emit(event) {
      if ("chunk" in event) return;
      const params = { progressToken, ...event, progress: event.progress ?? ++count };
      await notify({ method: "notifications/progress", params }).catch(() => {});
    },
  };
}

/** The low-level Server, because McpServer would answer unknown tools and bad arguments before the gate saw them. */
export function mcpServer(gate: Gate, instructions?: string, listChanged?: true, Kind = Server): Server {
  const server = new Kind(
    { name: "postern", version: VERSION },
    {
      capabilities: { tools: { listChanged }, resources: { listChanged }, prompts: { listChanged }, completions: {} },
      instructions,
    },
  );
  server.setRequestHandler("tools/list", async (_, context) => {
    const held = await gate.toolsOf(callerOf(context));
    return { tools: advertised(held).map(definitionOf) };
  });
  server.setRequestHandler("tools/call", async ({ params }, context) => {
    const { result } = await gate.call(
      callerOf(context),
      params.name,
      argumentsOf(gate, params, context),
      optionsOf(context),
    );
    return questionsIn(result) ?? result;
  });
  serveResources(server, gate, callerOf);
  servePrompts(server, gate, callerOf);
  return server;
}
