// Speaks MCP to an editor on stdio, in either protocol era, and forwards each request to one peer or several, signed.
import { CLIENT_CAPABILITIES_META_KEY, Server, type ServerContext } from "@modelcontextprotocol/server";
import { serveStdio } from "@modelcontextprotocol/server/stdio";
import { messageOf } from "../../lib/errors.ts";
import type { Devices } from "../../peers/targets.ts";
import { VERSION } from "../../protocol/version.ts";
import type { RequestOptions } from "../mcp-client.ts";
import { DeviceTools, type Reach, type Tools } from "./device-tools.ts";
import { ManyDevices } from "./many.ts";
import { boundedStdio } from "./stdio.ts";
import type { Upstream } from "./upstream.ts";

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

function serveTools(server: Server, tools: Tools): void {
  server.setRequestHandler("tools/list", async () => {
    await tools.refresh();
    return { tools: tools.list() };
  });
  server.setRequestHandler("tools/call", async ({ params }, context) => {
    const [options, exchange] = [optionsOf(context), inputExchangeOf(server, context)];
    try {
      return await tools.call({ name: params.name, arguments: params.arguments, options, exchange });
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
  const transport = boundedStdio();
  serveStdio(
    async () => {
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
      serveTools(server, tools);
      if (upstream) serveResourcesAndPrompts(server, upstream);
      tools.onChange = (what) =>
        void server.notification({ method: `notifications/${what}/list_changed` }).catch(() => {});
      return server;
    },
    { transport },
  );
  // The SDK answers `subscriptions/listen` itself, and does not say which resources were asked for.
  const receive = transport.onmessage;
  transport.onmessage = (message) => {
    const { method, params } = Object(message);
    const uris = method === "subscriptions/listen" && params?.notifications?.resourceSubscriptions;
    if (Array.isArray(uris)) void upstream?.follow(uris.map(String));
    receive?.(message);
  };
}
