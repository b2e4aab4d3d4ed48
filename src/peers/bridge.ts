// Speaks MCP to an editor on stdio, in either protocol era, and forwards each request to a peer with a signature.
import type { Client } from "@modelcontextprotocol/client";
import { Server } from "@modelcontextprotocol/server";
import { serveStdio } from "@modelcontextprotocol/server/stdio";
import { messageOf } from "../trust/errors.ts";
import { VERSION } from "../trust/version.ts";
import { connectMcp, PATIENT } from "./mcp-client.ts";
import type { Remote } from "./remote.ts";

export function serveBridge(remote: Remote): void {
  let connecting: Promise<Client> | undefined;
  const upstream = (): Promise<Client> => {
    connecting ??= connectMcp(remote).catch((error) => {
      connecting = undefined;
      throw error;
    });
    return connecting;
  };

  serveStdio(async () => {
    const instructions = await upstream().then((client) => client.getInstructions(), messageOf);
    const server = new Server(
      { name: `postern-${remote.name}`, version: VERSION },
      { capabilities: { tools: {}, resources: {} }, instructions },
    );
    server.setRequestHandler("tools/list", async () => {
      const { tools } = await (await upstream()).request({ method: "tools/list" });
      return { tools };
    });
    server.setRequestHandler("tools/call", async ({ params }, { mcpReq: { signal } }) => {
      try {
        const call = { method: "tools/call", params: { name: params.name, arguments: params.arguments } } as const;
        return await (await upstream()).request(call, { ...PATIENT, signal });
      } catch (error) {
        return { isError: true, content: [{ type: "text", text: messageOf(error) }] };
      }
    });
    server.setRequestHandler("resources/list", async () => {
      const { resources } = await (await upstream()).request({ method: "resources/list" });
      return { resources };
    });
    server.setRequestHandler("resources/templates/list", async () => {
      const { resourceTemplates } = await (await upstream()).request({ method: "resources/templates/list" });
      return { resourceTemplates };
    });
    server.setRequestHandler("resources/read", async ({ params: { uri } }, { mcpReq: { signal } }) => {
      const { contents, _meta } = await (await upstream()).request(
        { method: "resources/read", params: { uri } },
        { signal },
      );
      return { contents, _meta };
    });
    return server;
  });
}
