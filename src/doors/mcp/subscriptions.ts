// `subscriptions/listen`. Each stream has a handler of its own, so that no caller hears of another's changes.
import { createMcpHandler, type McpHttpHandler, type Server } from "@modelcontextprotocol/server";
import type { Gate } from "../../gate/gate.ts";
import type { Caller } from "../../trust/scope.ts";

const MAX_STREAMS = 256;
const MAX_STREAMS_PER_KEY = 16;

export interface McpDeps {
  gate: Gate;
  /** Aborted when the service begins to stop. */
  stopping?: AbortSignal;
}

interface Stream {
  caller: Caller;
  handler: McpHttpHandler;
  /** What the caller held when it was last told. */
  held: unknown[];
}

/** Opens a stream for a request. Undefined if there is no room for another. */
export type Listen = (caller: Caller, request: Request, body: unknown) => Promise<Response | undefined>;

export function listening({ gate, stopping }: McpDeps, newServer: () => Server): Listen {
  const streams = new Set<Stream>();

  async function heldBy(caller: Caller): Promise<unknown[]> {
    const { read = [], write = [] } = gate.scopeOf(caller) ?? {};
    return [...(await gate.toolsOf(caller)), ...read, ...write];
  }

  function end(stream: Stream): void {
    streams.delete(stream);
    void stream.handler.close();
  }

  async function review(stream: Stream): Promise<void> {
    const held = await heldBy(stream.caller);
    if (held.length !== stream.held.length || held.some((item, index) => item !== stream.held[index])) {
      stream.held = held;
      const { notify } = stream.handler;
      for (const tell of [notify.toolsChanged, notify.resourcesChanged, notify.promptsChanged]) tell();
    }
    if (!gate.scopeOf(stream.caller)) end(stream);
  }

  // Not awaited: a call that raises a posture waits for the review, and has no reason to wait for this.
  gate.onReview(() => {
    for (const stream of streams) review(stream).catch(() => end(stream));
  });
  // An open stream would hold up the service's drain.
  stopping?.addEventListener("abort", () => streams.forEach(end));

  return async (caller, request, parsedBody) => {
    const held = await heldBy(caller);
    const theirs = [...streams].filter((stream) => stream.caller.root === caller.root);
    if (stopping?.aborted || streams.size >= MAX_STREAMS || theirs.length >= MAX_STREAMS_PER_KEY) return undefined;
    const stream = { caller, held, handler: createMcpHandler(newServer, { legacy: "reject" }) };
    streams.add(stream);
    const response = await stream.handler.fetch(request, { parsedBody });
    if (!response.body || !response.headers.get("content-type")?.startsWith("text/event-stream")) {
      end(stream);
      return response;
    }
    const { readable, writable } = new TransformStream();
    const forget = (): void => end(stream);
    response.body.pipeTo(writable).then(forget, forget);
    return new Response(readable, response);
  };
}
