// The SDK's stdio reader, here and in editors, disconnects on a message of 10 MiB. This refuses such messages first.
// It also closes as soon as its input ends. This answers the requests that are under way first.
import { Transform } from "node:stream";
import { isJSONRPCResultResponse, type JSONRPCMessage, ProtocolErrorCode } from "@modelcontextprotocol/server";
import { StdioServerTransport } from "@modelcontextprotocol/server/stdio";
import { messageOf } from "../../lib/errors.ts";
import { END_BYTES, lineSplitter } from "../../lib/lines.ts";
import { scanJson } from "../../protocol/json.ts";
import { LIMITS } from "../../protocol/limits.ts";

const MAX_BYTES = LIMITS.bodyBytes;
const ID = String.raw`"id"\s*:\s*(-?\d+|"[^"\\\p{Cc}]*")`;
/** Clients write the id before the parameters or after them, among members that hold no object. */
const ID_FIRST = new RegExp(String.raw`^\s*\{[^{]*?${ID}`, "u");
const ID_LAST = new RegExp(String.raw`${ID}[^{}]*\}\s*$`, "u");

/** How often a bridge whose input has ended looks whether anybody still reads its output. */
const PROBE_MS = 500;

const OVER = `is over ${MAX_BYTES >> 20} MiB`;

type Refuse = (id: string | number, why: string) => void;

/**
 * Passes on each line of the editor's that is within the limits of a request. A number that the SDK would round goes in
 * the raw form of protocol/json.ts, so that the device refuses the call.
 */
function checkedLines(refuse: Refuse, onEnd: () => void): Transform {
  const reject = (line: Buffer, why: string): void => {
    const [head, tail] = [line.subarray(0, END_BYTES), line.subarray(-END_BYTES)];
    const id = (ID_FIRST.exec(String(head)) ?? ID_LAST.exec(String(tail)))?.[1];
    if (id) refuse(id.startsWith('"') ? id.slice(1, -1) : Number(id), why);
  };
  const split = lineSplitter(MAX_BYTES, (line, whole) => {
    if (!whole) return reject(line, `The request ${OVER}, so it was not sent. Send less at a time.`);
    try {
      lines.push(`${scanJson(line).text}\n`);
    } catch (error) {
      reject(line, `The request was not sent. ${messageOf(error)}`);
    }
  });
  const lines = new Transform({
    transform(chunk: Buffer, _, done) {
      split(chunk);
      done();
    },
    // The stream stays open, so that the SDK can still answer.
    flush() {
      split(Buffer.from("\n"));
      onEnd();
    },
  });
  return lines;
}

const refusal = (id: string | number, message: string): JSONRPCMessage => ({
  jsonrpc: "2.0",
  id,
  error: { code: ProtocolErrorCode.InvalidRequest, message },
});

/** Ends the process once the input has ended and each request is answered, or once nobody reads the answers. */
export function boundedStdio(): StdioServerTransport {
  const unanswered = new Set<unknown>();
  let ended = false;
  const exitIfDone = (): void =>
    void setImmediate(() => {
      if (ended && lines.readableLength === 0 && unanswered.size === 0) process.stdout.write("", () => process.exit());
    });
  const onEnd = (): void => {
    ended = true;
    exitIfDone();
    // Only a write shows that an editor has died, and JSON may start with spaces. Exiting then cancels its calls.
    setInterval(() => unanswered.size > 0 && process.stdout.write(" ", (error) => error && process.exit()), PROBE_MS);
  };
  const refuse: Refuse = (id, why) => void send(refusal(id, why)).catch(() => {});
  const lines = process.stdin.pipe(checkedLines(refuse, onEnd));
  const transport = new StdioServerTransport(lines);
  const [start, send] = [transport.start.bind(transport), transport.send.bind(transport)];
  transport.start = async () => {
    const { onmessage } = transport;
    transport.onmessage = (message) => {
      const { id, method, params } = message as { id?: unknown; method?: string; params?: { requestId?: unknown } };
      // A subscription is answered only when it ends, and a cancelled request never is.
      if (method && id !== undefined && method !== "subscriptions/listen") unanswered.add(id);
      if (method === "notifications/cancelled") unanswered.delete(params?.requestId);
      onmessage?.(message);
    };
    await start();
    lines.on("data", () => ended && exitIfDone());
  };
  transport.send = async (message) => {
    const sent = send(
      Buffer.byteLength(JSON.stringify(message)) > MAX_BYTES && isJSONRPCResultResponse(message)
        ? refusal(message.id, `The request was carried out, but its answer ${OVER}. Ask for less at a time.`)
        : message,
    );
    if (!("method" in message)) unanswered.delete(message.id);
    if (ended) exitIfDone();
    await sent;
  };
  return transport;
}
