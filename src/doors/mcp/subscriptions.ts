// The open `subscriptions/listen` streams. Each has its own SDK handler, so no caller hears of another's changes.
import { setTimeout as sleep } from "node:timers/promises";
import type { McpHttpHandler } from "@modelcontextprotocol/server";
import { usable } from "../../gate/catalog.ts";
import type { Gate } from "../../gate/gate.ts";
import { Quota } from "../../lib/quota.ts";
import type { Caller } from "../../trust/scope.ts";
import { resourceChanges, UPDATE_INTERVAL_MS } from "./updates.ts";

const MAX_STREAMS = 256;
const MAX_STREAMS_PER_KEY = 16;

interface Stream {
  caller: Caller;
  handler: McpHttpHandler;
  /** The caller's tools and folders when it was last notified. */
  held: unknown[];
  /** A resource update has been sent, and the client has not yet read on. */
  isBacklogged?: boolean;
  release(): void;
}

export class Subscriptions {
  readonly #streams = new Set<Stream>();
  readonly #quota = new Quota(MAX_STREAMS_PER_KEY, MAX_STREAMS);

  constructor(
    private readonly gate: Gate,
    private readonly stopping?: AbortSignal,
  ) {
    // Not awaited: a call that raises a posture waits for the gate's review, and need not wait for notifications.
    gate.onReview(() => {
      for (const stream of this.#streams) this.#review(stream).catch(() => this.#end(stream));
    });
    // An open stream would delay the shutdown.
    stopping?.addEventListener("abort", () => {
      for (const stream of this.#streams) this.#end(stream);
    });
  }

  /** Calls `answer`, and notifies through `handler` while the response streams. Undefined if there is no room. */
  async open(
    caller: Caller,
    handler: McpHttpHandler,
    uris: string[],
    answer: () => Promise<Response>,
  ): Promise<Response | undefined> {
    const held = await this.#heldBy(caller);
    const release = !this.stopping?.aborted && this.#quota.acquire(caller.root);
    if (!release) return undefined;
    const stream: Stream = { caller, handler, held, release };
    const changes = resourceChanges(this.gate, caller, uris);
    const end = (): void => this.#end(stream);
    this.#streams.add(stream);
    const response = await answer();
    if (!response.body || !response.headers.get("content-type")?.startsWith("text/event-stream")) {
      end();
      return response;
    }
    const { readable, writable } = new TransformStream({
      transform(chunk, controller) {
        stream.isBacklogged = false;
        controller.enqueue(chunk);
      },
    });
    if (uris.length > 0) this.#sendUpdates(stream, changes).catch(end);
    response.body.pipeTo(writable).then(end, end);
    return new Response(readable, response);
  }

  async #sendUpdates(stream: Stream, changes: () => Promise<string[]>): Promise<void> {
    for (; this.#streams.has(stream); await sleep(UPDATE_INTERVAL_MS)) {
      for (const uri of stream.isBacklogged ? [] : await changes()) {
        stream.isBacklogged = true;
        stream.handler.notify.resourceUpdated(uri);
      }
    }
  }

  async #heldBy(caller: Caller): Promise<unknown[]> {
    const [held, scope] = [await this.gate.toolsOf(caller), this.gate.scopeOf(caller)];
    return [
      ...held,
      ...usable(held, scope),
      ...(scope?.read ?? []),
      ...(scope?.write ?? []),
      ...(scope?.streams ?? []),
    ];
  }

  async #review(stream: Stream): Promise<void> {
    const held = await this.#heldBy(stream.caller);
    if (held.length !== stream.held.length || held.some((item, index) => item !== stream.held[index])) {
      stream.held = held;
      const { notify } = stream.handler;
      for (const send of [notify.toolsChanged, notify.resourcesChanged, notify.promptsChanged]) send();
    }
    if (!this.gate.scopeOf(stream.caller)) this.#end(stream);
  }

  #end(stream: Stream): void {
    this.#streams.delete(stream);
    stream.release();
    void stream.handler.close();
  }
}
