// MCP over Streamable HTTP, in both protocol eras, with no session needed.
import {
  classifyInboundRequest,
  createMcpHandler,
  isJSONRPCRequest,
  isJsonContentType,
  type JSONRPCRequest,
  PerRequestHTTPServerTransport,
  PROTOCOL_VERSION_META_KEY,
  ProtocolErrorCode,
  type Server,
  SUPPORTED_PROTOCOL_VERSIONS,
} from "@modelcontextprotocol/server";
import { briefing } from "../../gate/briefing.ts";
import { messageOf } from "../../lib/errors.ts";
import { randomToken } from "../../trust/keys.ts";
import type { Caller } from "../../trust/scope.ts";
import type { Admitted, Door, Reply } from "../admit/admit.ts";
import { authOf, callerIn, MODERN, ModernServer, mcpServer } from "./server.ts";
import { CANCELLED, type Placed, SharedTransport } from "./shared-transport.ts";
import { listening, type McpDeps } from "./subscriptions.ts";

const MAX_IN_A_BATCH = 64;

const rpcError = (status: number, code: number, message: string, id: unknown = null): Response =>
  Response.json(
    { jsonrpc: "2.0", id, error: { code, message } },
    { status, headers: status === 405 ? { allow: "POST" } : {} },
  );

const isListen = (body: unknown): body is JSONRPCRequest => Object(body).method === "subscriptions/listen";

/** Most calls are over sooner, and watching a connection is not free. */
const WATCH_AFTER_MS = 20;

/** The era of a tool call that asks for no progress, if its headers agree with its body. */
function plainEra(body: unknown, { headers }: Admitted): "legacy" | "modern" | undefined {
  const { method, id, params } = Object(body) as Partial<JSONRPCRequest>;
  if (method !== "tools/call" || !(typeof id === "string" || Number.isInteger(id))) return undefined;
  if (params?._meta?.progressToken !== undefined) return undefined;
  const [claimed, revision] = [params?._meta?.[PROTOCOL_VERSION_META_KEY], headers["mcp-protocol-version"]];
  if (claimed === undefined) return isLegacy(revision) ? "legacy" : undefined;
  const agrees = revision === claimed && headers["mcp-method"] === method && headers["mcp-name"] === params?.name;
  return agrees && claimed === MODERN ? "modern" : undefined;
}

const isLegacy = (revision: string | undefined): boolean =>
  revision === undefined || SUPPORTED_PROTOCOL_VERSIONS.includes(revision);

/** Two editors with one key both count from 1. A session id, which holds no state, keeps their cancels apart. */
const keyOf = ({ caller, headers }: Admitted, id: unknown): string =>
  JSON.stringify([caller.id, headers["mcp-session-id"], id]);

export async function mcpDoor(deps: McpDeps): Promise<Door> {
  const { gate } = deps;
  const lines = {
    legacy: await SharedTransport.to(mcpServer(gate)),
    modern: await SharedTransport.to(mcpServer(gate, undefined, undefined, ModernServer)),
  };
  /** How to cancel each old-protocol request under way. There a dropped connection is not a cancel. */
  const underWay = new Map<string, () => unknown>();

  function cancellable(key: string, cancel: () => unknown): () => void {
    underWay.set(key, cancel);
    return () => void (underWay.get(key) === cancel && underWay.delete(key));
  }

  async function plain(
    admitted: Admitted,
    era: keyof typeof lines,
    id: unknown,
    { answer, cancel }: Placed,
  ): Promise<Reply> {
    const watch = (): void => {
      const { signal } = admitted.request;
      if (signal.aborted) cancel();
      else signal.addEventListener("abort", cancel);
    };
    const timer = era === "modern" ? setTimeout(watch, WATCH_AFTER_MS) : undefined;
    const forget = era === "legacy" ? cancellable(keyOf(admitted, id), cancel) : undefined;
    const message = await answer;
    clearTimeout(timer);
    forget?.();
    // The one error of a call that has a status of its own.
    if ("error" in message && message.error.code === ProtocolErrorCode.MissingRequiredClientCapability) {
      return Response.json(message, { status: 400 });
    }
    const body = Buffer.from(JSON.stringify(message));
    return { type: "application/json", body };
  }

  /** Only the current protocol can be told of changes without a session. */
  const serverFor = (caller: Caller, told?: true): Server =>
    mcpServer(gate, `${briefing(gate, caller).join("\n")}\nCall whoami for more.`, told);

  const modern = createMcpHandler(({ authInfo }) => serverFor(callerIn(authInfo), true), { legacy: "reject" });
  const listen = listening(deps, () => mcpServer(gate, undefined, true));

  /** The SDK's own fallback always streams, which would leave the body unsigned. */
  async function legacy(admitted: Admitted, message: unknown): Promise<Response> {
    if (!isJSONRPCRequest(message)) {
      const { method, params } = message as Partial<JSONRPCRequest>;
      if (method === "notifications/cancelled") await underWay.get(keyOf(admitted, params?.requestId))?.();
      return new Response(null, { status: 202 });
    }
    const server = serverFor(admitted.caller);
    const transport = new PerRequestHTTPServerTransport({ classification: { era: "legacy" } });
    transport.onclose = cancellable(keyOf(admitted, message.id), () => server.close());
    await server.connect(transport);
    const response = await transport
      .handleMessage(message, { authInfo: authOf(admitted.caller) })
      .catch(() => rpcError(200, CANCELLED.code, CANCELLED.message, message.id));
    if (message.method === "initialize") response.headers.set("mcp-session-id", randomToken());
    // Old clients take a 404 for a lost session, so an unknown method is an ordinary answer.
    return response.ok ? response : Response.json(await response.json());
  }

  async function batch(admitted: Admitted, messages: JSONRPCRequest[]): Promise<Response> {
    // Progress would turn one answer into a stream.
    for (const { params } of messages) delete params?._meta?.progressToken;
    // In turn, so that one request is one call under way and a key's share bounds its calls too.
    const responses: Response[] = [];
    for (const message of messages) responses.push(await legacy(admitted, message));
    const answers = await Promise.all(
      responses.filter(({ status }) => status !== 202).map((response) => response.json()),
    );
    return answers.length > 0 ? Response.json(answers) : new Response(null, { status: 202 });
  }

  return (admitted) => {
    const { request, caller, headers } = admitted;
    if (request.method !== "POST")
      return rpcError(405, -32000, "This server keeps no session or stream open. Use POST.");
    if (!isJsonContentType(headers["content-type"]))
      return rpcError(415, -32000, "Content-Type must be application/json.");
    let body: unknown;
    try {
      body = admitted.json();
    } catch (error) {
      return rpcError(400, -32700, messageOf(error));
    }
    if (Array.isArray(body) && body.length > MAX_IN_A_BATCH)
      return rpcError(400, -32600, `A batch holds at most ${MAX_IN_A_BATCH} messages.`);
    const era = plainEra(body, admitted);
    const placed = era && lines[era].place(caller, body as JSONRPCRequest);
    if (placed) return plain(admitted, era, (body as JSONRPCRequest).id, placed);
    const revision = headers["mcp-protocol-version"];
    if (
      !isLegacy(revision) ||
      classifyInboundRequest({ httpMethod: "POST", protocolVersionHeader: revision, body }).kind !== "legacy"
    ) {
      if (isListen(body)) {
        const full = (): Response => rpcError(200, -32603, "Too many streams are open. Close one first.", body.id);
        return listen(caller, request, body).then((response) => response ?? full());
      }
      return modern.fetch(request, { parsedBody: body, authInfo: authOf(caller) });
    }
    return Array.isArray(body) ? batch(admitted, body) : legacy(admitted, body);
  };
}
