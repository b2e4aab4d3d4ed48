// Granted files as MCP resources. Each request is a call of an unlisted tool, so the gate judges and journals it.
import { fileURLToPath } from "node:url";
import { ProtocolError, ProtocolErrorCode, type Server, type ServerContext } from "@modelcontextprotocol/server";
import type { Gate } from "../gate/gate.ts";
import { type ToolResult, textOf } from "../gate/tool.ts";
import type { Caller } from "../trust/scope.ts";

const TEMPLATE = { name: "file", uriTemplate: "file://{+path}", description: "A file in one of your folders" };

function pathOf(uri: string): string {
  try {
    return fileURLToPath(uri);
  } catch {
    throw new ProtocolError(ProtocolErrorCode.InvalidParams, "A resource's URI is file:// and then an absolute path.");
  }
}

export function serveResources(server: Server, gate: Gate, callerOf: (context: ServerContext) => Caller): void {
  async function call(context: ServerContext, tool: string, args: object): Promise<ToolResult> {
    const { result } = await gate.call(callerOf(context), tool, args, { signal: context.mcpReq.signal });
    if (result.isError) throw new ProtocolError(ProtocolErrorCode.InvalidParams, textOf(result), result._meta);
    return result;
  }
  // Editors ask for the lists unprompted, so a caller without the tool gets an empty one and no denial.
  const holds = async (context: ServerContext, tool: string): Promise<boolean> =>
    (await gate.held(callerOf(context))).some(({ name }) => name === tool);

  server.setRequestHandler("resources/list", async (_, context) => {
    if (!(await holds(context, "file_resources"))) return { resources: [] };
    const { content, _meta } = await call(context, "file_resources", {});
    const links = content.filter((part) => part.type === "resource_link");
    return { resources: links.map(({ type: _, ...resource }) => resource), _meta };
  });
  server.setRequestHandler("resources/templates/list", async (_, context) => ({
    resourceTemplates: (await holds(context, "file_resource")) ? [TEMPLATE] : [],
  }));
  server.setRequestHandler("resources/read", async ({ params: { uri } }, context) => {
    const { content, _meta } = await call(context, "file_resource", { path: pathOf(uri) });
    return {
      contents: content.flatMap((part) => (part.type === "resource" ? [{ ...part.resource, uri }] : [])),
      _meta,
    };
  });
}
