import {
  type CallToolResult,
  Client,
  isJSONRPCRequest,
  ProtocolError,
  ProtocolErrorCode,
  type RequestOptions,
  StreamableHTTPClientTransport,
} from "@modelcontextprotocol/client";
import { Failure, messageOf } from "../lib/errors.ts";
import { clip } from "../lib/text.ts";
import { MAX_TIMER_MS } from "../lib/timeout.ts";
import { NotConnected } from "../peers/reach.ts";
import type { Remote } from "../peers/remote.ts";
import { scanJson } from "../protocol/json.ts";
import { LIMITS } from "../protocol/limits.ts";
import { VERSION } from "../protocol/version.ts";

/** The device bounds each call, so the SDK's timeout of one minute is lifted. */
export const NO_TIMEOUT = { timeout: MAX_TIMER_MS };

/** Refusals that come before a request is parsed, so nothing has run. */
const REFUSED_UNREAD = [
  "grant_missing",
  "key_unknown",
  "key_changed",
  "body_too_large",
  "too_many_messages",
  "too_many_at_once",
];

export function notSent(error: unknown): never {
  const { code, exit } = error instanceof Failure ? error : ({ code: "peer_unreachable", exit: 3 } as const);
  throw new Failure(code, `${messageOf(error)}\nNothing was run.`, exit);
}

/** The error for a request that got no response. It says whether the call may have run. */
export function unansweredFailure({ name }: Remote, error: unknown): Failure {
  if (error instanceof NotConnected || (error instanceof Failure && REFUSED_UNREAD.includes(error.code)))
    notSent(error);
  return new Failure(
    "outcome_unknown",
    `No answer came from ${name}, so it is not known whether this call ran, in whole or in part. It was not sent ` +
      `again: look at what it would have changed before you repeat it.\nThe cause: ${messageOf(error)}`,
    3,
  );
}

/** The SDK would wait for ever on a request whose stream broke off. With this, sending it fails. */
class Transport extends StreamableHTTPClientTransport {
  override async send(...[message, options]: Parameters<StreamableHTTPClientTransport["send"]>): Promise<void> {
    if (!isJSONRPCRequest(message) || message.params?._meta?.progressToken === undefined)
      return super.send(message, options);
    // The SDK ignores this rejection if the response has already arrived.
    return new Promise((_, reject) => {
      const onRequestStreamEnd = (): void => void setImmediate(reject, new Error("The connection was lost."));
      super.send(message, { ...options, onRequestStreamEnd }).catch(reject);
    });
  }
}

/** The SDK parses JSON without limits, and rounds long numbers. Such a response is replaced by an error. */
async function checked(response: Response, init: RequestInit | undefined): Promise<Response> {
  if (response.status !== 200 || !response.headers.get("content-type")?.startsWith("application/json")) return response;
  let why: string;
  try {
    const { text, inexact } = scanJson(new Uint8Array(await response.arrayBuffer()), LIMITS.answerJson);
    if (!inexact) return new Response(text, response);
    why = `The number ${clip(inexact, 60)} in it would be rounded.`;
  } catch (error) {
    why = messageOf(error);
  }
  const message = `The request was carried out, but its answer cannot be passed on. ${why}`;
  const { id } = JSON.parse(String(init?.body));
  return Response.json({ jsonrpc: "2.0", id, error: { code: ProtocolErrorCode.InternalError, message } });
}

/** The official client, speaking the current protocol to a peer. */
export async function connectMcp(remote: Remote, options?: RequestOptions): Promise<Client> {
  const client = new Client(
    { name: "postern", version: VERSION },
    { versionNegotiation: { mode: { pin: "2026-07-28" } } },
  );
  let refusal: Failure | undefined;
  const fetch: typeof remote.fetch = (input, init) =>
    remote
      .fetch(input, init)
      .then((response) => checked(response, init))
      .catch((error) => {
        if (error instanceof Failure) refusal = error;
        throw error;
      });
  try {
    await client.connect(new Transport(remote.url("/mcp"), { fetch }), options);
  } catch (error) {
    // The SDK reports a failed first request as a failed negotiation, which hides the cause.
    throw refusal ?? error;
  }
  return client;
}

/** One call, on a connection of its own. */
export async function callOnce(remote: Remote, name: string, args: Record<string, unknown>): Promise<CallToolResult> {
  const client = await connectMcp(remote);
  try {
    return await client.request({ method: "tools/call", params: { name, arguments: args } }, NO_TIMEOUT);
  } catch (error) {
    throw error instanceof ProtocolError ? error : unansweredFailure(remote, error);
  } finally {
    await client.close();
  }
}
