import {
  type CallToolResult,
  Client,
  isJSONRPCRequest,
  ProtocolError,
  ProtocolErrorCode,
  type RequestOptions,
  StreamableHTTPClientTransport,
} from "@modelcontextprotocol/client";
import { codeOf, Failure, messageOf } from "../lib/errors.ts";
import { clip } from "../lib/text.ts";
import { MAX_TIMER_MS } from "../lib/timeout.ts";
import { eventsOf } from "../peers/events.ts";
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
  "peer_older",
  "peer_newer",
];

export function notSent(error: unknown): never {
  const { code, exit } = error instanceof Failure ? error : ({ code: "peer_unreachable", exit: 3 } as const);
  throw new Failure(code, `${messageOf(error)}\nNothing was run.`, exit);
}

/** The error for a request that got no response. It says whether the call may have run. */
export function unansweredFailure({ name }: Remote, error: unknown): Failure {
  if (error instanceof NotConnected || (error instanceof Failure && REFUSED_UNREAD.includes(error.code)))
    notSent(error);
  if (error instanceof Failure && error.code === "posture_failed") return error;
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

/** The SDK parses JSON without limits, and rounds long numbers. Returns a message's text, or why it is refused. */
function checkedText(message: string | Uint8Array): { text: string } | { why: string } {
  try {
    const { text, inexact } = scanJson(message, LIMITS.answerJson);
    return inexact ? { why: `The number ${clip(inexact, 60)} in it would be rounded.` } : { text };
  } catch (error) {
    return { why: messageOf(error) };
  }
}

function errorFor(init: RequestInit | undefined, what: string, why: string): string {
  const { id } = JSON.parse(String(init?.body));
  const error = { code: ProtocolErrorCode.InternalError, message: `${what} cannot be passed on. ${why}` };
  return JSON.stringify({ jsonrpc: "2.0", id, error });
}

/** A message that is refused may be the answer, so it ends the stream, and with that the request. */
const checkedEvents = (init: RequestInit | undefined): TransformStream<{ data: string }, Uint8Array> =>
  new TransformStream({
    transform({ data }, controller) {
      const message = checkedText(data);
      const what = "The request ran, in whole or in part, but a message of its answer";
      const text = "text" in message ? message.text : errorFor(init, what, message.why);
      controller.enqueue(Buffer.from(`data: ${text.replaceAll("\n", "\ndata: ")}\n\n`));
      if ("why" in message) controller.terminate();
    },
  });

/** Replaces an answer that the SDK must not parse by an error, whether it comes whole or as a stream. */
async function checked(response: Response, init: RequestInit | undefined): Promise<Response> {
  const events = eventsOf(response);
  if (events) return new Response(events.pipeThrough(checkedEvents(init)), response);
  const body = new Uint8Array(await response.arrayBuffer());
  if (body.length === 0) return new Response(null, response);
  const message = checkedText(body);
  if ("text" in message) return new Response(message.text, response);
  if (!response.ok) throw new Failure("answer_invalid", `The answer has the status ${response.status}. ${message.why}`);
  const headers = { "content-type": "application/json" };
  return new Response(errorFor(init, "The request was carried out, but its answer", message.why), { headers });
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

/** A device that takes a connection and then says nothing for this long counts as offline. */
const CONNECT_TIMEOUT_MS = 20_000;

/** One call, on a connection of its own. */
export async function callOnce(remote: Remote, name: string, args: Record<string, unknown>): Promise<CallToolResult> {
  const client = await connectMcp(remote, { timeout: CONNECT_TIMEOUT_MS }).catch((error) => {
    if (codeOf(error) !== "REQUEST_TIMEOUT") throw error;
    return notSent(new Error(`${remote.name} did not answer in time.`));
  });
  try {
    return await client.request({ method: "tools/call", params: { name, arguments: args } }, NO_TIMEOUT);
  } catch (error) {
    throw error instanceof ProtocolError ? error : unansweredFailure(remote, error);
  } finally {
    await client.close();
  }
}
