import { EventSourceParserStream } from "eventsource-parser/stream";
import type { ConfigFile } from "../home/config.ts";
import type { Secrets } from "../home/secrets.ts";
import { type Acting, allowed } from "../trust/effects.ts";
import { Failure, messageOf } from "../trust/errors.ts";
import { clip } from "../trust/text.ts";

export type Json = Record<string, unknown>;

/** A fault upstream, with the status that the relay answers with. */
export class UpstreamFault extends Failure {
  readonly status: number;

  constructor(status: number, code: string, message: string) {
    super(code, message);
    this.status = status;
  }
}

/** The configured OpenAI-compatible servers. The provider's key is added here, and goes nowhere else. */
export class Models {
  constructor(
    private readonly config: ConfigFile,
    private readonly secrets: Secrets,
    private readonly fetch: (url: string, init: RequestInit) => Promise<Response>,
  ) {}

  /** Sends a chat request. Returns the completion, or hands a stream to `onChunk` and returns nothing. */
  async chat(call: Acting, name: string, request: Json, onChunk?: (chunk: Json) => unknown): Promise<Json> {
    const response = await this.#post(call, name, { ...request, stream: onChunk ? true : undefined });
    if (!onChunk) return this.secrets.redactJson((await response.json()) as Json);
    const events = response.body?.pipeThrough(new TextDecoderStream()).pipeThrough(new EventSourceParserStream());
    for await (const { data } of events ?? []) {
      if (data === "[DONE]") return {};
      await onChunk(this.secrets.redactJson(JSON.parse(data)));
    }
    throw new UpstreamFault(502, "upstream_cut", `The model ${name} stopped before its answer was complete.`);
  }

  async #post(call: Acting, name: string, request: Json): Promise<Response> {
    allowed(await call.judge({ kind: "model", name }));
    const { url = "", model = name, secret } = this.config.current.models[name] ?? {};
    const response = await this.fetch(`${url.replace(/\/+$/, "")}/chat/completions`, {
      method: "POST",
      headers: {
        "content-type": "application/json",
        ...(secret && { authorization: `Bearer ${this.secrets.get(secret)}` }),
      },
      body: JSON.stringify(this.secrets.redactJson({ ...request, model })),
      signal: call.signal,
    }).catch((error) => {
      throw new UpstreamFault(502, "upstream_down", `The model ${name} cannot be reached (${messageOf(error)}).`);
    });
    if (response.ok) return response;
    const said = clip(this.secrets.redact(await response.text()), 500);
    throw new UpstreamFault(502, "upstream_error", `The model ${name} answered ${response.status}: ${said}`);
  }
}
