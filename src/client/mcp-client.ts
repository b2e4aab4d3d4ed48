// Calls a peer over MCP 2026-07-28, in which a request is one POST with no handshake before it. Both ends are postern,
// so a message is only signed, sent and verified. The SDK's client would cost a round trip and most of a call's time.
import { setTimeout as sleep } from "node:timers/promises";
import type { ToolResult } from "../gate/tool.ts";
import { Failure, messageOf } from "../lib/errors.ts";
import { clip } from "../lib/text.ts";
import { withTimeout } from "../lib/timeout.ts";
import { eventsOf } from "../peers/events.ts";
import { NotConnected } from "../peers/reach.ts";
import type { Remote } from "../peers/remote.ts";
import { parseScanned, scanJson } from "../protocol/json.ts";
import { LIMITS } from "../protocol/limits.ts";
import { MCP_META, MCP_REVISION, RPC_INTERNAL_ERROR, RpcError } from "../protocol/mcp.ts";
import { VERSION } from "../protocol/version.ts";

/** A device that takes a connection and then says nothing for this long counts as offline. */
const FIRST_ANSWER_MS = 20_000;
/** How often a quiet device is asked whether it is still there, and how long it has to answer. */
export const HEARTBEAT_MS = 30_000;

const MAX_ROUNDS = 10;
const ROUND_PAUSE_MS = 250;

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
  "fleet_behind",
  "config_invalid",
  "secrets_locked",
];

const ENVELOPE = {
  [MCP_META.protocolVersion]: MCP_REVISION,
  [MCP_META.clientInfo]: { name: "postern", version: VERSION },
  [MCP_META.clientCapabilities]: {},
};

type Params = Record<string, unknown>;
type Progress = { progress: number; total?: number; message?: string };

export interface RequestOptions {
  /** Aborting drops the connection, which cancels the request. */
  signal?: AbortSignal;
  /** Asking for progress may turn the answer into a stream, whose body is not signed. */
  onprogress?(progress: Progress): void;
  /** The sender can put a connector's questions to its user, so such a result is returned as it is. */
  allowInputRequired?: boolean;
  onNotification?(method: string, params: Params): void;
  /** Called when a copy of the request that the device could accept is about to be sent. */
  onSend?(): void;
}

interface Message {
  method?: string;
  params?: Params;
  result?: Params;
  error?: { code: number; message: string; data?: unknown };
}

/** MCP's encoding of a header's value that is not plain ASCII, or could be taken for that encoding. */
const headerValue = (text: string): string =>
  /^(?!=\?)[!-~]+$/.test(text) ? text : `=?base64?${Buffer.from(text).toString("base64")}?=`;

function parseMessage(source: string | Uint8Array, what: string): Message {
  try {
    const scanned = scanJson(source, LIMITS.answerJson);
    if (scanned.inexact) throw new Error(`The number ${clip(scanned.inexact, 60)} in it would be rounded.`);
    return Object(parseScanned(scanned));
  } catch (error) {
    throw new RpcError(RPC_INTERNAL_ERROR, `${what} cannot be passed on. ${messageOf(error)}`);
  }
}

function resultOf({ result, error }: Message): Params {
  if (error) throw new RpcError(error.code, String(error.message), error.data);
  if (typeof result !== "object" || result === null) throw new Error("Its answer is not MCP.");
  // Only `input_required` is news: the editor's own revision says how a complete result is marked.
  if (result.resultType === "complete") delete result.resultType;
  return result;
}

/** Fails with an `RpcError` if the device answered with one. */
export async function request<Result>(
  remote: Remote,
  method: string,
  params: Params = {},
  options: RequestOptions = {},
): Promise<Result> {
  let result = await post(remote, method, params, options);
  // A connector that has no questions may still ask to be called again, with the state that it gives.
  for (let round = 0; result.resultType === "input_required" && !options.allowInputRequired; round++) {
    if (round === MAX_ROUNDS || Object.keys(result.inputRequests ?? {}).length > 0)
      throw new RpcError(
        RPC_INTERNAL_ERROR,
        "It asks for input, which only a call from an editor to one device can give.",
      );
    await sleep(ROUND_PAUSE_MS, undefined, options);
    result = await post(remote, method, { ...params, requestState: result.requestState }, options);
  }
  return result as Result;
}

async function post(
  remote: Remote,
  method: string,
  params: Params,
  { signal, onprogress, onNotification, onSend }: RequestOptions,
): Promise<Params> {
  const name = params.name ?? params.uri;
  const _meta = { ...ENVELOPE, ...(params._meta as Params), progressToken: onprogress && 1 };
  const answer = await remote.send({
    method: "POST",
    url: remote.url("/mcp"),
    headers: {
      "content-type": "application/json",
      accept: "application/json, text/event-stream",
      "mcp-protocol-version": MCP_REVISION,
      "mcp-method": method,
      ...(typeof name === "string" && { "mcp-name": headerValue(name) }),
    },
    body: Buffer.from(JSON.stringify({ jsonrpc: "2.0", id: 1, method, params: { ...params, _meta } })),
    signal,
    onSend,
  });
  if (answer.body) {
    if (answer.body.length === 0) throw new Error(`It answered with the status ${answer.incoming.statusCode}.`);
    return resultOf(parseMessage(answer.body, "The request was carried out, but its answer"));
  }
  for await (const { data } of eventsOf(remote.responseOf(answer)) ?? []) {
    const message = parseMessage(data, "The request ran, in whole or in part, but a message of its answer");
    if (message.method === undefined) return resultOf(message);
    const { progressToken: _, ...notified } = message.params ?? {};
    if (message.method === "notifications/progress") onprogress?.(notified as Progress);
    else onNotification?.(message.method, notified);
  }
  throw new Error("The connection was lost.");
}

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

export class TimedOut extends Error {}

/** As `request`, for one that the device answers at once. Fails with `TimedOut`. */
export const promptly = <Result>(remote: Remote, method: string, ms = HEARTBEAT_MS): Promise<Result> =>
  withTimeout(ms, undefined, (signal) =>
    request<Result>(remote, method, {}, { signal }).catch((error) => {
      throw signal.aborted ? new TimedOut(`${remote.name} did not answer in time.`) : error;
    }),
  );

/** One call. It may take as long as the device allows, provided that the device stays in reach. */
export async function callOnce(remote: Remote, name: string, args: Params): Promise<ToolResult> {
  const silence = new AbortController();
  const { signal } = silence;
  const giveUp = (): void => silence.abort(new TimedOut(`${remote.name} did not answer in time.`));
  let sent = false;
  const first = setTimeout(() => sent || giveUp(), FIRST_ANSWER_MS);
  const heartbeat = setInterval(
    () => promptly(remote, "server/discover").catch((error) => error instanceof TimedOut && giveUp()),
    HEARTBEAT_MS,
  );
  try {
    return await request(remote, "tools/call", { name, arguments: args }, { signal, onSend: () => (sent = true) });
  } catch (thrown) {
    const error = signal.aborted ? signal.reason : thrown;
    if (error instanceof RpcError) throw error;
    throw sent ? unansweredFailure(remote, error) : notSent(error);
  } finally {
    clearTimeout(first);
    clearInterval(heartbeat);
  }
}
