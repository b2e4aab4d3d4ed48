// MCP over a sandboxed program's pipes. The SDK's transport would spawn the program itself, and dies on a long line.
import type { Readable, Writable } from "node:stream";
import type { JSONRPCMessage, Transport } from "@modelcontextprotocol/client";
import { messageOf } from "../../lib/errors.ts";
import { END_BYTES, lineSplitter } from "../../lib/lines.ts";
import { MAX_MESSAGE_BYTES, readMessage, TOO_LARGE, undeliverable } from "./messages.ts";

// A message that cannot be parsed is answered by its id, which comes first or last.
const VERSION = String.raw`\s*"jsonrpc"\s*:\s*"2\.0"\s*`;
const ID_FIRST = new RegExp(String.raw`^\s*\{(?:${VERSION},)?\s*"id"\s*:\s*(\d+)`);
const ID_LAST = new RegExp(String.raw`[,{]\s*"id"\s*:\s*(\d+)\s*(?:,${VERSION})?\}\s*$`);

export class PipeTransport implements Transport {
  onmessage: Transport["onmessage"];
  onclose: Transport["onclose"];
  onerror: Transport["onerror"];
  /** The SDK detects stdio by these two fields, and there takes no answer to its probe to mean the old protocol. */
  readonly stderr = null;
  readonly pid = null;
  #unsent = "";
  #closed = false;

  constructor(
    private readonly output: Readable,
    private readonly input: Writable,
    /** Gets each line that is not a message. */
    private readonly skipped: (line: string) => void,
  ) {}

  async start(): Promise<void> {
    this.output.on("data", lineSplitter(MAX_MESSAGE_BYTES, this.#receive));
  }

  async send(message: JSONRPCMessage): Promise<void> {
    if (this.input.writableLength + this.#unsent.length > MAX_MESSAGE_BYTES)
      throw new Error("it has stopped reading its input");
    // Calls that one sync of the journal releases together share one write, which wakes the program only once.
    if (!this.#unsent) process.nextTick(this.#flush);
    this.#unsent += `${JSON.stringify(message)}\n`;
  }

  async close(): Promise<void> {
    if (this.#closed) return;
    this.#closed = true;
    this.#flush();
    this.input.end();
    this.onclose?.();
  }

  readonly #flush = (): void => {
    if (this.#unsent && this.input.writable) this.input.write(this.#unsent);
    this.#unsent = "";
  };

  readonly #receive = (bytes: Buffer, whole: boolean): void => {
    if (this.#closed) return;
    const message = whole ? messageIn(bytes) : TOO_LARGE;
    if (typeof message !== "string") return void this.onmessage?.(message);
    const line = bytes.toString().trim();
    const id = line.startsWith("{") && (ID_FIRST.exec(line) ?? ID_LAST.exec(line.slice(-END_BYTES)))?.[1];
    if (id && (!whole || line.includes('"jsonrpc"'))) this.onmessage?.(undeliverable(Number(id), message));
    else if (line) this.skipped(whole ? line : "(a line that is too long)");
  };
}

/** The message, or why the line is none. */
function messageIn(line: Buffer): JSONRPCMessage | string {
  try {
    const message = readMessage(line);
    return message.jsonrpc === "2.0" ? message : "It is not JSON-RPC.";
  } catch (error) {
    return messageOf(error);
  }
}
