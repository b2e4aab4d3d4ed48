// Speaks MCP to an editor on stdio, in either protocol era, and forwards each request to one peer or several, signed.
import { type CallToolResult, Server, type ServerContext } from "@modelcontextprotocol/server";
import { serveStdio } from "@modelcontextprotocol/server/stdio";
import type { Devices } from "../../peers/targets.ts";
import { forLegacyClient, MCP_META } from "../../protocol/mcp.ts";
import { VERSION } from "../../protocol/version.ts";
import type { RequestOptions } from "../mcp-client.ts";
import { DeviceTools, type Reach, type Tools } from "./device-tools.ts";
import { ManyDevices } from "./many.ts";
import { callTool, exchangeOf, PlainCalls, progressTo } from "./plain-calls.ts";
import { EditorStdio } from "./stdio.ts";
import type { Upstream } from "./upstream.ts";

const optionsOf = ({ mcpReq: { signal, notify, _meta } }: ServerContext): RequestOptions => ({
  signal,
  onprogress: progressTo(_meta?.progressToken, notify),
});

/** The SDK puts a connector's questions to an older editor, and calls the handler again with its replies. */
function serveTools(server: Server, tools: Tools, plain: PlainCalls): void {
  server.setRequestHandler("tools/list", async () => {
    await tools.refresh();
    return { tools: tools.list() };
  });
  server.setRequestHandler("tools/call", async ({ params }, context): Promise<CallToolResult> => {
    const { id, envelope, inputResponses, requestState } = context.mcpReq;
    const capabilities = Object(envelope)[MCP_META.clientCapabilities] ?? server.getClientCapabilities();
    const exchange = { inputResponses, requestState: requestState(), ...exchangeOf(capabilities) };
    const call = { name: params.name, arguments: params.arguments, options: optionsOf(context), exchange };
    const result = plain.takeResult(id) ?? (await callTool(tools, call));
    return plain.editor?.era === "legacy" ? forLegacyClient(result) : result;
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
      return upstream.send<never>(method, params, optionsOf(context));
    });
  }
  server.setRequestHandler("resources/subscribe", ({ params }) => upstream.follow([params.uri]).then(() => ({})));
  server.setRequestHandler("resources/unsubscribe", ({ params }) => upstream.follow([], [params.uri]).then(() => ({})));
  upstream.onUpdate = (uri) =>
    void server.notification({ method: "notifications/resources/updated", params: { uri } }).catch(() => {});
}

export const serveOne = (reach: Reach): void => serve(new DeviceTools(reach, true));

export const serveMany = (resolve: () => Devices, reach: (name: string) => Reach): void =>
  serve(new ManyDevices(resolve, reach));

function serve(tools: Tools): void {
  const { upstream } = tools;
  const changing = { listChanged: true };
  const transport = new EditorStdio();
  const plain = new PlainCalls(tools, transport);
  serveStdio(
    async ({ era }) => {
      await tools.refresh();
      const server = new Server(
        { name: `postern-${tools.name}`, version: VERSION },
        {
          capabilities: {
            tools: changing,
            ...(upstream && { resources: { ...changing, subscribe: true }, prompts: changing }),
          },
          instructions: tools.instructions,
        },
      );
      serveTools(server, tools, plain);
      plain.editor = { era, capabilities: () => server.getClientCapabilities() };
      if (upstream) serveResourcesAndPrompts(server, upstream);
      tools.onChange = (what) =>
        void server.notification({ method: `notifications/${what}/list_changed` }).catch(() => {});
      return server;
    },
    { transport },
  );
  transport.intercept = (message) => {
    // The SDK answers `subscriptions/listen` itself, and does not say which resources were asked for.
    const { method, params } = Object(message);
    const uris = method === "subscriptions/listen" && params?.notifications?.resourceSubscriptions;
    if (Array.isArray(uris)) void upstream?.follow(uris.map(String));
    return plain.take(message);
  };
}
