// MCP over Streamable HTTP, with no session. A plain call of a tool goes straight to the gate. Any other message is
// answered by a new SDK server that knows only its caller.
// As in the SDK, "modern" is revision 2026-07-28, and "legacy" is every earlier one.
import {
  classifyInboundRequest,
  createMcpHandler,
  isJSONRPCRequest,
  isJsonContentType,
  type JSONRPCRequest,
  PerRequestHTTPServerTransport,
  SUPPORTED_PROTOCOL_VERSIONS,
} from "@modelcontextprotocol/server";
import type { Gate } from "../../gate/gate.ts";
import { messageOf } from "../../lib/errors.ts";
import { type PlainCall, plainCallOf } from "../../protocol/mcp.ts";
import { randomToken } from "../../trust/keys.ts";
import type { Admitted, Door, Reply } from "../admit/admit.ts";
import { answerPlainCall, CANCELLED, servesPlainly } from "./plain-call.ts";
import { mcpServer } from "./server.ts";
import { Subscriptions } from "./subscriptions.ts";
import { MAX_SUBSCRIBED_URIS } from "./updates.ts";

const MAX_BATCH_MESSAGES = 64;

export interface McpDeps {
  gate: Gate;
  /** Aborted when the service begins to stop. */
  stopping?: AbortSignal;
}

const rpcError = (status: number, code: number, message: string, id: unknown = null): Response =>
  Response.json(
    { jsonrpc: "2.0", id, error: { code, message } },
    { status, headers: status === 405 ? { allow: "POST" } : {} },
  );

/** Anything malformed counts as modern, because the SDK's handler for that era words the refusal. */
function isLegacy(revision: string | undefined, body: unknown): boolean {
  if (revision !== undefined && !SUPPORTED_PROTOCOL_VERSIONS.includes(revision)) return false;
  return classifyInboundRequest({ httpMethod: "POST", protocolVersionHeader: revision, body }).kind === "legacy";
}

/** Two editors with one key use the same request ids. The session id, which holds no state, tells them apart. */
const requestKey = ({ caller, headers }: Admitted, id: unknown): string =>
  JSON.stringify([caller.id, headers["mcp-session-id"], id]);

export function mcpDoor({ gate, stopping }: McpDeps): Door {
  const subscriptions = new Subscriptions(gate, stopping);
  /** What ends each running legacy request. A dropped connection cancels one only once its answer is a stream. */
  const running = new Map<string, { close(): unknown }>();

  async function answerPlain(admitted: Admitted, call: PlainCall): Promise<Reply> {
    const cancel = new AbortController();
    const handle = { close: (): void => cancel.abort() };
    const { socket, caller } = admitted;
    const endWithSocket = (): unknown => (socket.destroyed ? handle.close() : socket.once("close", handle.close));
    if (call.capabilities) {
      endWithSocket();
      return answerPlainCall(gate, caller, call, cancel.signal, () => socket.off("close", handle.close));
    }
    const key = requestKey(admitted, call.id);
    let hasEnded = false;
    running.set(key, handle);
    const reply = await answerPlainCall(gate, caller, call, cancel.signal, () => {
      hasEnded = true;
      socket.off("close", handle.close);
      if (running.get(key) === handle) running.delete(key);
    });
    // The reply is a stream. From now on only that counts against the key's quota, so the call must not outlive it.
    if (!hasEnded) endWithSocket();
    return reply;
  }

  async function answerModern({ caller, request }: Admitted, body: unknown): Promise<Response> {
    const { method, id, params } = Object(body);
    const handler = createMcpHandler(() => mcpServer(gate, caller, method, "modern"), { legacy: "reject" });
    const answer = (): Promise<Response> => handler.fetch(request, { parsedBody: body });
    if (method !== "subscriptions/listen") return answer();
    // The SDK refuses a filter of any other shape.
    const uris = [params?.notifications?.resourceSubscriptions].flat().filter((uri) => typeof uri === "string");
    if (uris.length > MAX_SUBSCRIBED_URIS)
      return rpcError(200, -32602, `One stream follows at most ${MAX_SUBSCRIBED_URIS} resources.`, id);
    const stream = await subscriptions.open(caller, handler, uris, answer);
    return stream ?? rpcError(200, -32603, "Too many streams are open. Close one first.", id);
  }

  /** The SDK's handler is not used here: it streams every legacy answer, and a stream's body is not signed. */
  async function answerLegacy(admitted: Admitted, message: unknown): Promise<Response> {
    if (!isJSONRPCRequest(message)) {
      const { method, params } = message as Partial<JSONRPCRequest>;
      if (method === "notifications/cancelled") await running.get(requestKey(admitted, params?.requestId))?.close();
      return new Response(null, { status: 202 });
    }
    const server = mcpServer(gate, admitted.caller, message.method, "legacy");
    const key = requestKey(admitted, message.id);
    running.set(key, server);
    server.onclose = () => running.get(key) === server && running.delete(key);
    const transport = new PerRequestHTTPServerTransport({ classification: { era: "legacy" } });
    await server.connect(transport);
    const response = await transport
      .handleMessage(message)
      .catch(() => rpcError(200, CANCELLED.code, CANCELLED.message, message.id));
    if (message.method === "initialize") response.headers.set("mcp-session-id", randomToken());
    // Legacy clients take a 404 for a lost session, so an unknown method gets a 200.
    return response.ok ? response : Response.json(await response.json());
  }

  /** The messages run one after another, so that a key's quota of requests also bounds its running calls. */
  async function answerBatch(admitted: Admitted, messages: JSONRPCRequest[]): Promise<Response> {
    const answers: unknown[] = [];
    for (const message of messages) {
      // Progress would turn one answer into a stream.
      delete message.params?._meta?.progressToken;
      const response = await answerLegacy(admitted, message);
      if (response.status !== 202) answers.push(await response.json());
    }
    return answers.length > 0 ? Response.json(answers) : new Response(null, { status: 202 });
  }

  return (admitted) => {
    const { request, headers } = admitted;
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
    const call = plainCallOf(body);
    if (call && servesPlainly(gate, call, headers)) return answerPlain(admitted, call);
    if (Array.isArray(body) && body.length > MAX_BATCH_MESSAGES)
      return rpcError(400, -32600, `A batch holds at most ${MAX_BATCH_MESSAGES} messages.`);
    if (!isLegacy(headers["mcp-protocol-version"], body)) return answerModern(admitted, body);
    return Array.isArray(body) ? answerBatch(admitted, body) : answerLegacy(admitted, body);
  };
}
