// Plain tool calls are nearly all of the traffic. They share one long-lived SDK server for each protocol era, because
// a server and a transport for each request would cost more than a small call does.
import type { JSONRPCMessage, JSONRPCRequest, Server, Transport } from "@modelcontextprotocol/server";
import type { Caller } from "../trust/scope.ts";
import { authOf } from "./mcp-server.ts";

export const CANCELLED = { code: -32800, message: "The request was cancelled." };

export interface Placed {
  answer: Promise<JSONRPCMessage>;
  cancel(): void;
}

/** A transport on which every caller's requests get ids of their own, so that no answer can reach another. */
export class Line implements Transport {
  onmessage: Transport["onmessage"];
  onerror: Transport["onerror"];
  readonly #waiting = new Map<unknown, (answer: JSONRPCMessage) => void>();
  #lastId = 0;
  #placing = false;

  static async to(server: Server): Promise<Line> {
    const line = new Line();
    await server.connect(line);
    // A message that the SDK cannot read gets no answer from it.
    server.onerror = () => line.#placing && line.#waiting.delete(line.#lastId);
    return line;
  }

  async start(): Promise<void> {}

  async close(): Promise<void> {}

  async send(message: JSONRPCMessage): Promise<void> {
    if ("method" in message) return;
    this.#waiting.get(message.id)?.(message);
    this.#waiting.delete(message.id);
  }

  /** Undefined if the SDK refuses the request at once. Nothing has run then, and its HTTP handler can word the refusal. */
  place(caller: Caller, request: JSONRPCRequest): Placed | undefined {
    const id = ++this.#lastId;
    const answer = new Promise<JSONRPCMessage>((resolve) => {
      this.#waiting.set(id, (message) => resolve({ ...message, id: request.id } as JSONRPCMessage));
    });
    this.#placing = true;
    try {
      this.onmessage?.({ ...request, id }, { authInfo: authOf(caller) });
    } finally {
      this.#placing = false;
    }
    const cancel = (): void => {
      this.onmessage?.({ jsonrpc: "2.0", method: "notifications/cancelled", params: { requestId: id } });
      void this.send({ jsonrpc: "2.0", id, error: CANCELLED });
    };
    return this.#waiting.has(id) ? { answer, cancel } : undefined;
  }
}
