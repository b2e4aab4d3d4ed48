// MCP over Streamable HTTP, in both protocol eras, with no session needed.
import {
  type AuthInfo,
  classifyInboundRequest,
  createMcpHandler,
  isJSONRPCRequest,
  isJsonContentType,
  type JSONRPCRequest,
  PerRequestHTTPServerTransport,
  type Server,
  SUPPORTED_PROTOCOL_VERSIONS,
} from "@modelcontextprotocol/server";
import { briefing } from "../gate/briefing.ts";
import type { Parts } from "../operator/parts.ts";
import { messageOf } from "../trust/errors.ts";
import { randomToken } from "../trust/keys.ts";
import type { Caller } from "../trust/scope.ts";
import type { Admitted, Door } from "./admit.ts";
import { listening } from "./mcp-listen.ts";
import { type Exchange, mcpServer } from "./mcp-server.ts";

const MOST_IDLE_SERVERS = 32;
const MOST_IN_A_BATCH = 64;

const rpcError = (status: number, code: number, message: string, id: unknown = null): Response =>
  Response.json(
    { jsonrpc: "2.0", id, error: { code, message } },
    { status, headers: status === 405 ? { allow: "POST" } : {} },
  );

const isListen = (body: unknown): body is JSONRPCRequest => Object(body).method === "subscriptions/listen";

type Extra = Exchange & { plainCall: boolean };

function authOf(caller: Caller, message: unknown): AuthInfo {
  const { method, params } = Object(message) as Partial<JSONRPCRequest>;
  const plainCall = method === "tools/call" && params?._meta?.progressToken === undefined;
  return { token: "", clientId: caller.id, scopes: [], extra: { caller, plainCall } satisfies Extra };
}

export function mcpDoor(parts: Parts): Door {
  const { gate } = parts;
  const idle = { modern: [] as Server[], legacy: [] as Server[] };
  /** Old-protocol requests under way, for `notifications/cancelled` to find. */
  const underWay = new Map<string, Server>();

  /**
   * Making a server costs more than a small call, so those that serve calls are used again. One that may send
   * progress is not: a late notification would reach the next caller.
   */
  function serverFor(era: keyof typeof idle, authInfo: AuthInfo | undefined): Server {
    const { caller, plainCall } = (authInfo as AuthInfo).extra as Extra;
    // Only the current protocol can be told of changes without a session.
    const told = era === "modern" || undefined;
    if (!plainCall) return mcpServer(gate, `${briefing(gate, caller).join("\n")}\nCall whoami for more.`, told);
    const pool = idle[era];
    const server = pool.pop() ?? mcpServer(gate);
    server.onclose = () => queueMicrotask(() => void (pool.length < MOST_IDLE_SERVERS && pool.push(server)));
    return server;
  }

  const modern = createMcpHandler(({ authInfo }) => serverFor("modern", authInfo), { legacy: "reject" });
  const listen = listening(parts, () => mcpServer(gate, undefined, true));

  /** The SDK's own fallback always streams, which would leave the body unsigned. */
  async function legacy({ caller, request }: Admitted, message: unknown): Promise<Response> {
    // Two editors with one key both count from 1. A session id, which holds no state, keeps their cancels apart.
    const keyOf = (id: unknown): string => JSON.stringify([caller.id, request.headers.get("mcp-session-id"), id]);
    if (!isJSONRPCRequest(message)) {
      const { method, params } = message as Partial<JSONRPCRequest>;
      if (method === "notifications/cancelled") await underWay.get(keyOf(params?.requestId))?.close();
      return new Response(null, { status: 202 });
    }
    const [authInfo, key] = [authOf(caller, message), keyOf(message.id)];
    const server = serverFor("legacy", authInfo);
    const transport = new PerRequestHTTPServerTransport({ classification: { era: "legacy" } });
    transport.onclose = () => void (underWay.get(key) === server && underWay.delete(key));
    underWay.set(key, server);
    await server.connect(transport);
    // In the old protocol a dropped connection is not a cancel, so the request's signal stays out of it.
    const response = await transport
      .handleMessage(message, { authInfo })
      .catch(() => rpcError(200, -32800, "The request was cancelled.", message.id));
    if (message.method === "initialize") response.headers.set("mcp-session-id", randomToken());
    // Old clients take a 404 for a lost session, so an unknown method is an ordinary answer.
    return response.ok ? response : Response.json(await response.json());
  }

  async function batch(admitted: Admitted, messages: JSONRPCRequest[]): Promise<Response> {
    if (messages.length > MOST_IN_A_BATCH)
      return rpcError(400, -32600, `A batch holds at most ${MOST_IN_A_BATCH} messages.`);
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
    const { request, caller } = admitted;
    const header = (name: string): string | undefined => request.headers.get(name) ?? undefined;
    if (request.method !== "POST")
      return rpcError(405, -32000, "This server keeps no session or stream open. Use POST.");
    if (!isJsonContentType(header("content-type")))
      return rpcError(415, -32000, "Content-Type must be application/json.");
    let body: unknown;
    try {
      body = admitted.json();
    } catch (error) {
      return rpcError(400, -32700, messageOf(error));
    }
    const revision = header("mcp-protocol-version");
    const known = revision === undefined || SUPPORTED_PROTOCOL_VERSIONS.includes(revision);
    if (
      !known ||
      classifyInboundRequest({ httpMethod: "POST", protocolVersionHeader: revision, body }).kind !== "legacy"
    ) {
      if (isListen(body)) {
        const full = (): Response => rpcError(200, -32603, "Too many streams are open. Close one first.", body.id);
        return listen(caller, request, body).then((response) => response ?? full());
      }
      return modern.fetch(request, { parsedBody: body, authInfo: authOf(caller, body) });
    }
    return Array.isArray(body) ? batch(admitted, body) : legacy(admitted, body);
  };
}
