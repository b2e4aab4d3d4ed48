// The MCP methods. They only translate: the gate judges each call.
import { type Tool as McpTool, Server, type ServerContext } from "@modelcontextprotocol/server";
import { briefing } from "../../gate/briefing.ts";
import { advertised, advertisedSchemaOf } from "../../gate/catalog.ts";
import type { Gate } from "../../gate/gate.ts";
import type { CallOptions, Tool } from "../../gate/tool.ts";
import { forLegacyClient } from "../../protocol/mcp.ts";
import { VERSION } from "../../protocol/version.ts";
import type { Caller } from "../../trust/scope.ts";
import { argumentsOf, progressTo, questionsIn } from "./call.ts";
import { servePrompts } from "./prompts.ts";
import { serveResources } from "./resources.ts";

const definitionOf = (tool: Tool): McpTool => ({
  ...tool.pinned,
  name: tool.name,
  description: tool.description,
  inputSchema: advertisedSchemaOf(tool) as McpTool["inputSchema"],
  annotations: { readOnlyHint: tool.readOnly ?? false },
});

function optionsOf({ mcpReq: { signal, notify, _meta } }: ServerContext): CallOptions {
  const progressToken = _meta?.progressToken;
  return { signal, emit: progressTo(progressToken, (notification) => notify(notification).catch(() => {})) };
}

/**
 * A server for one message, whose method is `method`. It is the SDK's low-level Server, because McpServer would refuse
 * unknown tools and bad arguments before the gate could judge and journal them.
 */
export function mcpServer(gate: Gate, caller: Caller, method: unknown, era: "legacy" | "modern"): Server {
  // A legacy client would need a session to be notified of changes.
  const listChanged = era === "modern" || undefined;
  const isHandshake = method === "initialize" || method === "server/discover";
  const server = new Server(
    { name: "postern", version: VERSION },
    {
      capabilities: {
        tools: { listChanged },
        resources: { listChanged, subscribe: listChanged },
        prompts: { listChanged },
        completions: {},
      },
      instructions: isHandshake ? `${briefing(gate, caller).join("\n")}\nCall whoami for more.` : undefined,
    },
  );
  server.setRequestHandler("tools/list", async () => ({
    tools: advertised(await gate.toolsOf(caller), gate.scopeOf(caller)).map(definitionOf),
  }));
  server.setRequestHandler("tools/call", async ({ params }, context) => {
    const { result } = await gate.call(caller, params.name, argumentsOf(gate, params, context), optionsOf(context));
    return questionsIn(result) ?? (era === "legacy" ? forLegacyClient(result) : result);
  });
  serveResources(server, gate, caller);
  servePrompts(server, gate, caller);
  return server;
}
