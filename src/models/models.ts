import { setTimeout as sleep } from "node:timers/promises";
import type { ConfigFile } from "../home/config/config.ts";
import type { ModelConfig } from "../home/config/schema.ts";
import type { Secrets } from "../home/secrets.ts";
import { milliseconds } from "../lib/duration.ts";
import type { Redactor } from "../lib/redactor.ts";
import { stringifyExact } from "../protocol/json.ts";
import { labelField, markingOf, nextHop, traceField } from "../protocol/propagation.ts";
import { VERSION } from "../protocol/version.ts";
import { allowed, type CallContext } from "../trust/effects.ts";
import { covers, type Label } from "../trust/labels/labels.ts";
import { type ApiRequest, addressOf, CHAT, serverHeaders } from "./apis.ts";
import type { Budget } from "./budget.ts";
import type { Json } from "./chunks.ts";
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
  /** The models whose servers have refused `stream_options`. A reloaded config has new entries, which are asked anew. */
  readonly #refusesStreamOptions = new WeakSet<object>();

  constructor(
    private readonly config: ConfigFile,
    private readonly secrets: Secrets,
    readonly budget: Budget,
    private readonly transports: Transports,
    /** For the credentials in the secret files of a pinned key. */
    private readonly redactorOf: (root: string) => Redactor | undefined,
  ) {}

  /**
   * Sends a request whose content has this label. Returns the answer, or hands a stream to `onChunk` and
   * returns nothing. Until the first byte of the answer it may try again, and then a fallback that is cleared too.
   */
  async send(call: Call, name: string, label: Label, request: ApiRequest, onChunk?: OnChunk): Promise<Json> {
    const tried = [name];
    for (let retries = 0; ; ) {
      const model = tried.at(-1) as string;
      allowed(await call.judge({ kind: "model", name: model, label }));
      const entry = this.config.current.models[model] as ModelConfig;
      const body = this.#body(model, entry, request, onChunk !== undefined);
      const secrets = this.secrets.with(this.redactorOf(call.caller.root));
      const text = stringifyExact(secrets.redactJson(body));
      const query = new Query(this.#upstream(call, model, entry, label, request), secrets, call.signal);
      try {
        return await query.send(text, onChunk && withUsageIfAsked(request.body, onChunk));
      } catch (error) {
        if (!(error instanceof UpstreamFault) || query.received > 0) throw error;
        const refused = error.status === 400 && /stream_options|include_usage/.test(error.message);
        if (refused && request.api === CHAT && onChunk && body.stream_options) {
          this.#refusesStreamOptions.add(entry);
          continue;
        }
        const { again, retried, retryAfter = 0 } = error.advice;
        const pause = RETRY_MS[retries++];
        const { fallback } = entry;
        if (again && !retried && pause && retryAfter <= MAX_RETRY_AFTER_S) {
          await sleep(Math.max(pause, retryAfter * 1000), undefined, { signal: call.signal });
        } else if (error.isOutage && fallback && !tried.includes(fallback)) {
          const { denial } = await call.judge({ kind: "model", name: fallback, label });
          if (denial)
            throw Object.assign(error, { message: `${error.message} Its fallback was not used: ${denial.reason}` });
          [retries] = [0, tried.push(fallback)];
        } else throw error;
      } finally {
        if (request.api.free) call.notes.model = model;
        else if (query.mayHaveCost) this.#account(call, model, query, text);
      }
    }
  }

  /** Only a chat stream has to be asked for its usage. */
  #body(name: string, entry: ModelConfig, { api, body }: ApiRequest, stream: boolean): Json {
    const named = { ...body, model: entry.model ?? name, ...(stream && { stream }) };
    if (!stream || api !== CHAT) return named;
    const options = { ...(body.stream_options as Json), include_usage: true };
    return { ...named, stream_options: this.#refusesStreamOptions.has(entry) ? undefined : options };
  }

  #upstream(call: Call, name: string, entry: ModelConfig, label: Label, { api, headers: own }: ApiRequest): Upstream {
    const { url = "", peer, secret, timeout } = entry;
    const passed = api.dialect === "anthropic" && this.secrets.redactJson(own);
    const headers = { "content-type": "application/json", "user-agent": `postern/${VERSION}`, ...passed };
    const timeoutMs = milliseconds(timeout);
    if (!peer) {
      const withKey = { ...serverHeaders(url, api.dialect, secret && this.secrets.get(secret)), ...headers };
      const address = addressOf(url, api.route);
      const post: Upstream["post"] = (body, signal) =>
        this.transports.fetch(address, { method: "POST", headers: withKey, body, signal });
      return { name, api, viaPeer: false, timeoutMs, post };
    }
    const trace = nextHop(call);
    const remote = this.transports.peer(peer);
    const request = { method: "POST", headers: { ...headers, ...labelField({ label }), ...traceField(trace) } };
    call.notes.trace = trace.id;
    const post: Upstream["post"] = async (body, signal) => {
      const response = await remote.fetch(remote.url(`/v1${api.route}`), { ...request, body, signal });
      const answer = markingOf(response.headers.get("postern-label"));
      if (answer && !covers(label, answer.label)) {
        await call.saw(allowed(await call.judge({ kind: "see", what: `the answer of ${name}`, label: answer.label })));
      }
      return response;
    };
    return { name, api, viaPeer: true, timeoutMs, post };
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
  return (chunk) => (chunk.usage && Object(chunk.choices).length === 0 ? undefined : onChunk(chunk));
}
