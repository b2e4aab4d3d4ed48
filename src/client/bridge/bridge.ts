// Speaks MCP to an editor on stdio, in either protocol era, and forwards each request to a peer with a signature.
import type { RequestOptions } from "@modelcontextprotocol/client";
import {
  type CallToolResult,
  CLIENT_CAPABILITIES_META_KEY,
  Server,
  type ServerContext,
  type Tool,
} from "@modelcontextprotocol/server";
import { serveStdio } from "@modelcontextprotocol/server/stdio";
import { messageOf } from "../../lib/errors.ts";
import type { Remote } from "../../peers/remote.ts";
import { VERSION } from "../../protocol/version.ts";
import { boundedStdio } from "./stdio.ts";
import { Upstream } from "./upstream.ts";

/** A tool that the bridge serves itself. */
export interface OwnTool {
  definition: Tool;
  run(args: unknown, options: RequestOptions): Promise<CallToolResult>;
}

/** Replaces the tools of a device that cannot be used, so that the model can find out why. */
const placeholderTool = ({ name }: Remote): Tool => ({
  name: "whoami",
  description: `The device ${name} cannot be used now, so its tools are missing. Call this to try again and learn why.`,
  inputSchema: { type: "object", properties: {} },
  annotations: { readOnlyHint: true },
});

/** Progress is asked for only if the editor asked: it turns the answer into a stream, whose body is not signed. */
function optionsOf({ mcpReq: { signal, notify, _meta } }: ServerContext): RequestOptions {
  const progressToken = _meta?.progressToken;
  if (progressToken === undefined) return { signal };
  return {
    signal,
    onprogress: (progress) =>
      void notify({ method: "notifications/progress", params: { ...progress, progressToken } }).catch(() => {}),
  };
}

/** The editor's capabilities and replies, for a connector that asks for input. The SDK adapts an older editor. */
function inputExchangeOf(server: Server, { mcpReq }: ServerContext): object {
  const key = CLIENT_CAPABILITIES_META_KEY;
  const { elicitation, sampling, roots } = Object(mcpReq.envelope)[key] ?? server.getClientCapabilities() ?? {};
  const { inputResponses, requestState } = mcpReq;
  return { inputResponses, requestState: requestState(), _meta: { [key]: { elicitation, sampling, roots } } };
}

function serveTools(server: Server, upstream: Upstream, own: OwnTool[]): void {
  server.setRequestHandler("tools/list", async () => {
    await upstream.refresh();
    if (!upstream.tools) return { tools: [placeholderTool(upstream.remote)] };
    return { tools: [...upstream.tools, ...own.map(({ definition }) => definition)] };
  });
  server.setRequestHandler("tools/call", async ({ params }, context) => {
    const options = optionsOf(context);
    const tool = own.find(({ definition }) => definition.name === params.name);
    try {
      if (tool) return await tool.run(params.arguments, options);
      const call = { name: params.name, arguments: params.arguments, ...inputExchangeOf(server, context) };
      return await upstream.send((client, how) => client.request({ method: "tools/call", params: call }, how), {
        ...options,
        allowInputRequired: true,
      });
    } catch (error) {
      return { isError: true, content: [{ type: "text", text: messageOf(error) }] };
    }
  });
}

/** An editor asks for these lists as it starts, and may drop a server that fails one. */
const LISTS = {
  "resources/list": ["resources", { resources: [] }],
  "resources/templates/list": ["resources", { resourceTemplates: [] }],
  "prompts/list": ["prompts", { prompts: [] }],
} as const;

function serveResourcesAndPrompts(server: Server, upstream: Upstream): void {
  for (const method of [...(Object.keys(LISTS) as (keyof typeof LISTS)[]), "resources/read", "prompts/get"] as const) {
    server.setRequestHandler(method, async (request, context) => {
      const [what, empty] = LISTS[method as keyof typeof LISTS] ?? [];
      if (what && !upstream.offers(what)) return empty as never;
      const { _meta, ...params } = request.params ?? {};
      return upstream.send((client, how) => client.request({ method, params }, how), optionsOf(context)) as never;
    });
  }
}

export function serveBridge(remote: Remote, own: OwnTool[] = []): void {
  const upstream = new Upstream(remote);
  const changing = { listChanged: true };
  const transport = boundedStdio();
  serveStdio(
    async () => {
      await upstream.refresh();
      const server = new Server(
        { name: `postern-${remote.name}`, version: VERSION },
        {
          capabilities: { tools: changing, resources: changing, prompts: changing },
          instructions: upstream.instructions,
        },
      );
      serveTools(server, upstream, own);
      serveResourcesAndPrompts(server, upstream);
      upstream.onChange = (what) =>
        void server.notification({ method: `notifications/${what}/list_changed` }).catch(() => {});
      return server;
    },
    { transport },
  );
  // The editor has gone. Dropping the connections cancels whatever still runs.
  process.stdin.once("end", () => setImmediate(() => process.stdout.write("", () => process.exit())));
}
