import { setTimeout as sleep } from "node:timers/promises";
import type { ConfigFile } from "../home/config/config.ts";
import type { Secrets } from "../home/secrets.ts";
import { milliseconds } from "../lib/duration.ts";
import { stringifyExact } from "../protocol/json.ts";
import { labelField, markingOf, nextHop, traceField } from "../protocol/propagation.ts";
import { allowed, type CallContext } from "../trust/effects.ts";
import { covers, type Label } from "../trust/labels/labels.ts";
import type { Budget } from "./budget.ts";
import type { Chunk, Json } from "./chunks.ts";
import { UpstreamFault } from "./fault.ts";
import { type OnChunk, Query, type Upstream } from "./query.ts";
import { chargedTokens } from "./usage.ts";

/** The pauses before a second and a third try. */
const RETRY_MS = [250, 1000];
/** A longer Retry-After is passed on to the caller instead of waited out. */
const MAX_RETRY_AFTER_S = 5;

/** How a model is reached: directly, or through another postern. */
interface Transports {
  fetch: typeof fetch;
  peer(name: string): { url(route: string): URL; fetch: typeof fetch };
}

type Call = CallContext & { notes: Record<string, number | string> };

/** The configured models. The provider's key is added here, and goes nowhere else. */
export class Models {
  constructor(
    private readonly config: ConfigFile,
    private readonly secrets: Secrets,
    readonly budget: Budget,
    private readonly transports: Transports,
  ) {}

  /**
   * Sends a chat request whose content has this label. Returns the completion, or hands a stream to `onChunk` and
   * returns nothing. Until the first byte of the answer it may try again, and then a fallback that is cleared too.
   */
  async chat(call: Call, name: string, label: Label, request: Json, onChunk?: OnChunk): Promise<Json> {
    const tried = [name];
    for (let retries = 0; ; ) {
      const model = tried.at(-1) as string;
      allowed(await call.judge({ kind: "model", name: model, label }));
      const body = this.#body(model, request, onChunk !== undefined);
      const query = new Query(this.#upstream(call, model, label), this.secrets, call.signal);
      try {
        return await query.send(body, onChunk && withUsageIfAsked(request, onChunk));
      } catch (error) {
        if (!(error instanceof UpstreamFault) || query.received > 0) throw error;
        const { again, retryAfter = 0 } = error.advice;
        const pause = RETRY_MS[retries++];
        const fallback = this.config.current.models[model]?.fallback;
        if (again && pause && retryAfter <= MAX_RETRY_AFTER_S) {
          await sleep(Math.max(pause, retryAfter * 1000), undefined, { signal: call.signal });
        } else if (error.isOutage && fallback && !tried.includes(fallback)) {
          const { denial } = await call.judge({ kind: "model", name: fallback, label });
          if (denial)
            throw Object.assign(error, { message: `${error.message} Its fallback was not used: ${denial.reason}` });
          [retries] = [0, tried.push(fallback)];
        } else throw error;
      } finally {
        if (query.mayHaveCost) this.#account(call, model, query, body);
      }
    }
  }

  #body(name: string, request: Json, stream: boolean): string {
    const model = this.config.current.models[name]?.model ?? name;
    const streaming = stream && {
      stream,
      stream_options: { ...(request.stream_options as Json), include_usage: true },
    };
    return stringifyExact(this.secrets.redactJson({ ...request, model, ...streaming }));
  }

  #upstream(call: Call, name: string, label: Label): Upstream {
    const { url = "", peer, secret, timeout = "" } = this.config.current.models[name] ?? {};
    const [headers, timeoutMs] = [{ "content-type": "application/json" }, milliseconds(timeout)];
    if (!peer) {
      const withKey = { ...headers, ...(secret && { authorization: `Bearer ${this.secrets.get(secret)}` }) };
      const address = new URL(url);
      address.pathname = address.pathname.replace(/\/*(\/chat\/completions)?$/, "/chat/completions");
      const post: Upstream["post"] = (body, signal) =>
        this.transports.fetch(address, { method: "POST", headers: withKey, body, signal });
      return { name, viaPeer: false, timeoutMs, post };
    }
    const trace = nextHop(call);
    const remote = this.transports.peer(peer);
    const request = { method: "POST", headers: { ...headers, ...labelField({ label }), ...traceField(trace) } };
    call.notes.trace = trace.id;
    const post: Upstream["post"] = async (body, signal) => {
      const response = await remote.fetch(remote.url("/v1/chat/completions"), { ...request, body, signal });
      const answer = markingOf(response.headers.get("postern-label"));
      if (answer && !covers(label, answer.label)) {
        await call.saw(allowed(await call.judge({ kind: "see", what: `the answer of ${name}`, label: answer.label })));
      }
      return response;
    };
    return { name, viaPeer: true, timeoutMs, post };
  }

  #account(call: Call, model: string, query: Query, body: string): void {
    const tokens = chargedTokens(query, body.length);
    Object.assign(call.notes, { model }, tokens);
    const cap = call.callerState().scope.limits.tokens_per_day;
    this.budget.spend(call.caller.root, tokens.prompt_tokens + tokens.completion_tokens, cap);
  }
}

/** Usage is always asked for, to be journaled. A client that did not ask may not expect a chunk with no choices. */
function withUsageIfAsked(request: Json, onChunk: OnChunk): OnChunk {
  if ((request.stream_options as Json | undefined)?.include_usage) return onChunk;
  return (chunk: Chunk) => (chunk.usage && chunk.choices?.length === 0 ? undefined : onChunk(chunk));
}
