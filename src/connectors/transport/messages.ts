// Reads one message from a connector, whatever the transport.
import type { JSONRPCMessage, RequestId } from "@modelcontextprotocol/client";
import { failed } from "../../gate/tool.ts";
import { clip } from "../../lib/text.ts";
import { parseScanned, rawDigits, scanJson, stringifyExact } from "../../protocol/json.ts";
import { LIMITS } from "../../protocol/limits.ts";
import { mended } from "./mend.ts";

/** The stdio readers of editors crash at 10 MiB, so nothing near that size is forwarded. */
export const MAX_MESSAGE_BYTES = 8 * 1024 * 1024;

export const TOO_LARGE = `It is over ${MAX_MESSAGE_BYTES / 1024 / 1024} MiB. Ask for less at a time`;

/** Keywords of a schema whose values a model would send back as arguments. */
const SAMPLES = ["const", "default", "enum", "examples"];

/** An error response in place of one that cannot be delivered, so that only its call fails, and at once. */
export const unanswered = (id: RequestId, message: string): JSONRPCMessage => ({
  jsonrpc: "2.0",
  id,
  error: { code: -32603, message },
});

export const undeliverable = (id: RequestId, why: string): JSONRPCMessage =>
  unanswered(id, `it ran the request, but its answer cannot be passed on. ${why}`);

/** Fails as `scanJson` and `parseScanned` do. No number in a caller's result is rounded. */
export const readMessage = (source: string | Uint8Array): JSONRPCMessage =>
  mended(exactMessage(source)) as JSONRPCMessage;

function exactMessage(source: string | Uint8Array): JSONRPCMessage {
  const scanned = scanJson(source, LIMITS.answerJson);
  const message = Object(parseScanned(scanned));
  if (!scanned.inexact) return message;
  const { id, result } = message;
  const why = `The number ${clip(scanned.inexact, 60)} in it would be rounded`;
  if (result?.contents || result?.messages || result?.inputRequests || result?.result) return undeliverable(id, why);
  if (!result?.content && result?.structuredContent === undefined) return approximated(message) as JSONRPCMessage;
  const { resultType, ...rest } = result;
  const text = `The call ran, but its result cannot be passed on as it is. ${why}. Here it is as text:\n${stringifyExact(rest)}`;
  return { ...message, result: { resultType, ...failed(text) } };
}

/** For definitions and progress. A bound such as `"maximum": 9223372036854775807` is rounded, and a sample is left out. */
function approximated(value: unknown): unknown {
  const digits = rawDigits(value);
  if (digits) return Math.max(-Number.MAX_VALUE, Math.min(Number(digits), Number.MAX_VALUE));
  if (Array.isArray(value)) return value.map(approximated);
  if (typeof value !== "object" || value === null) return value;
  return Object.fromEntries(
    Object.entries(value)
      .filter(([key, inner]) => !(SAMPLES.includes(key) && [inner].flat().some(rawDigits)))
      .map(([key, inner]) => [key, approximated(inner)]),
  );
}
