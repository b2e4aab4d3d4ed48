// The bridge's stdio. The SDK's reader, here and in editors, disconnects on a message of 10 MiB, so this refuses such
// messages first. The SDK's also closes as soon as its input ends. This answers the requests that are under way first.
import {
  type JSONRPCMessage,
  ProtocolErrorCode,
  parseJSONRPCMessage,
  type Transport,
} from "@modelcontextprotocol/server";
import { attempt, messageOf } from "../../lib/errors.ts";
import { END_BYTES, lineSplitter } from "../../lib/lines.ts";
import { parseScanned, scanJson } from "../../protocol/json.ts";
import { LIMITS } from "../../protocol/limits.ts";

const MAX_BYTES = LIMITS.bodyBytes;
const ID = String.raw`"id"\s*:\s*(-?\d+|"[^"\\\p{Cc}]*")`;
/** Clients write the id before the parameters or after them, among members that hold no object. */
const ID_FIRST = new RegExp(String.raw`^\s*\{[^{]*?${ID}`, "u");
const ID_LAST = new RegExp(String.raw`${ID}[^{}]*\}\s*$`, "u");

/** How often a bridge whose input has ended looks whether anybody still reads its output. */
const PROBE_MS = 500;

const OVER = `is over ${MAX_BYTES >> 20} MiB`;

const refusal = (id: string | number, message: string): JSONRPCMessage => ({
  jsonrpc: "2.0",
  id,
  error: { code: ProtocolErrorCode.InvalidRequest, message },
});

/** Ends the process once the input has ended and each request is answered, or once nobody reads the answers. */
export class EditorStdio implements Transport {
  onmessage: Transport["onmessage"];
  onclose: Transport["onclose"];
  /** Sees each message first, and returns whether it has taken it from the SDK. */
  intercept: (message: unknown) => boolean = () => false;
  readonly #unanswered = new Set<unknown>();
  #ended = false;

  async start(): Promise<void> {
    const split = lineSplitter(MAX_BYTES, (line, whole) => this.#receive(line, whole));
    process.stdin.on("data", split).on("end", () => {
      split(Buffer.from("\n"));
      this.#ended = true;
      this.#exitIfDone();
      // Only a write shows that an editor has died, and JSON may start with spaces. Exiting then cancels its calls.
      setInterval(() => process.stdout.write(" ", (error) => error && process.exit()), PROBE_MS);
    });
  }

  async close(): Promise<void> {
    this.onclose?.();
  }

  async send(message: JSONRPCMessage): Promise<void> {
    const line = Buffer.from(`${JSON.stringify(message)}\n`);
    if (line.length > MAX_BYTES && "result" in message)
      return this.send(
        refusal(message.id, `The request was carried out, but its answer ${OVER}. Ask for less at a time.`),
      );
    const written = new Promise((resolve) => process.stdout.write(line, resolve));
    if (!("method" in message)) this.#unanswered.delete(message.id);
    this.#exitIfDone();
    await written;
  }

  /** Gives a message to the SDK. */
  deliver(message: unknown): void {
    const valid = attempt(() => parseJSONRPCMessage(message));
    const { id, method } = Object(message);
    if (valid) this.onmessage?.(valid);
    else if (method && id !== undefined) void this.send(refusal(id, "The request is not valid JSON-RPC."));
  }

  /** A number that would be rounded goes on in the raw form of protocol/json.ts, so that the device refuses the call. */
  #receive(line: Buffer, whole: boolean): void {
    if (!whole) return void this.#reject(line, `The request ${OVER}, so it was not sent. Send less at a time.`);
    let message: unknown;
    try {
      message = parseScanned(scanJson(line));
    } catch (error) {
      return void this.#reject(line, `The request was not sent. ${messageOf(error)}`);
    }
    const { id, method, params } = Object(message);
    // A subscription is answered only when it ends, and a cancelled request never is.
    if (method && id !== undefined && method !== "subscriptions/listen") this.#unanswered.add(id);
    if (method === "notifications/cancelled") this.#unanswered.delete(params?.requestId);
    if (!this.intercept(message)) this.deliver(message);
  }

  #reject(line: Buffer, why: string): void {
    const [head, tail] = [line.subarray(0, END_BYTES), line.subarray(-END_BYTES)];
    const id = (ID_FIRST.exec(String(head)) ?? ID_LAST.exec(String(tail)))?.[1];
    if (id) void this.send(refusal(id.startsWith('"') ? id.slice(1, -1) : Number(id), why));
  }

  #exitIfDone(): void {
    if (this.#ended && this.#unanswered.size === 0) process.stdout.write("", () => process.exit());
  }
}
