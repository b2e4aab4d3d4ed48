// Plain tool calls are nearly all of the traffic. They share one long-lived SDK server for each protocol era, because
// a server and a transport for each request would cost more than a small call does.
import {
  isJSONRPCRequest,
  type JSONRPCMessage,
  type JSONRPCRequest,
  type Server,
  type Transport,
} from "@modelcontextprotocol/server";
import type { Caller } from "../../trust/scope.ts";
import { authOf } from "./server.ts";

export const CANCELLED = { code: -32800, message: "The request was cancelled." };

export interface Placed {
  answer: Promise<JSONRPCMessage>;
  cancel(): void;
}

/** Where the SDK's `onmessage` sends a request, after two failed parses as a response that leave lasting garbage. */
type Dispatching = { _onrequest: NonNullable<Transport["onmessage"]> };

/** A transport on which every caller's requests get ids of their own, so that no answer can reach another. */
export class SharedTransport implements Transport {
  onmessage: Transport["onmessage"];
  readonly #waiting = new Map<string | number, (answer: JSONRPCMessage) => void>();
  #lastId = 0;

  private constructor(private readonly server: Dispatching) {}

  static async to(server: Server): Promise<SharedTransport> {
    const line = new SharedTransport(server as unknown as Dispatching);
    await server.connect(line);
    return line;
  }

  async start(): Promise<void> {}

  async close(): Promise<void> {}

  async send(message: JSONRPCMessage): Promise<void> {
    if ("method" in message) return;
    this.#waiting.get(message.id ?? "")?.(message);
    this.#waiting.delete(message.id ?? "");
  }

  /** Undefined if the SDK refuses the request at once. Nothing has run then, and its HTTP handler can word the refusal. */
  place(caller: Caller, request: JSONRPCRequest): Placed | undefined {
    if (!isJSONRPCRequest(request)) return undefined;
    const id = ++this.#lastId;
    const answer = new Promise<JSONRPCMessage>((resolve) => {
      this.#waiting.set(id, (message) => resolve({ ...message, id: request.id } as JSONRPCMessage));
    });
    this.server._onrequest({ ...request, id }, { authInfo: authOf(caller) });
    const cancel = (): void => {
      this.onmessage?.({ jsonrpc: "2.0", method: "notifications/cancelled", params: { requestId: id } });
      void this.send({ jsonrpc: "2.0", id, error: CANCELLED });
    };
    return this.#waiting.get(id) && { answer, cancel };
  }
}
