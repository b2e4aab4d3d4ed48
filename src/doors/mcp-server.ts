// What an MCP server of this device answers. It only translates: the gate judges each call.
import { type Tool as McpTool, Server, type ServerContext } from "@modelcontextprotocol/server";
import { advertised, inputSchemaOf } from "../gate/catalog.ts";
import type { Gate } from "../gate/gate.ts";
import type { CallOptions, Tool } from "../gate/tool.ts";
import type { Caller } from "../trust/scope.ts";
import { VERSION } from "../trust/version.ts";
import { servePrompts } from "./mcp-prompts.ts";
import { serveResources } from "./mcp-resources.ts";
import { argumentsOf, questionsIn } from "./mcp-rounds.ts";

/** One request's caller. The SDK carries it from the door to the handler as `authInfo.extra`. */
export type Exchange = { caller: Caller };

const exchangeOf = (context: ServerContext): Exchange => context.http?.authInfo?.extra as Exchange;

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
export function mcpServer(gate: Gate, instructions?: string, listChanged?: true): Server {
  const server = new Server(
    { name: "postern", version: VERSION },
    {
      capabilities: { tools: { listChanged }, resources: { listChanged }, prompts: { listChanged }, completions: {} },
      instructions,
    },
  );
  server.setRequestHandler("tools/list", async (_, context) => {
    const held = await gate.held(exchangeOf(context).caller);
    return { tools: advertised(held).map(definitionOf) };
  });
  server.setRequestHandler("tools/call", async ({ params }, context) => {
    const { result } = await gate.call(
      exchangeOf(context).caller,
      params.name,
      argumentsOf(gate, params, context),
      optionsOf(context),
    );
    return questionsIn(result) ?? result;
  });
  serveResources(server, gate, (context) => exchangeOf(context).caller);
  servePrompts(server, gate, (context) => exchangeOf(context).caller);
  return server;
}
