// One request to one OpenAI-compatible server.
import { createParser } from "eventsource-parser";
import type { Secrets } from "../home/secrets.ts";
import { Failure, messageOf } from "../trust/errors.ts";
import { LIMITS } from "../trust/limits.ts";
import { type Chunk, ChunkRedactor, type Json } from "./chunks.ts";
import { faultOf, UpstreamFault } from "./fault.ts";

const MOST_ANSWER_CHARACTERS = 2 * LIMITS.bodyBytes;
/** How long the end of a stream may trail its [DONE]. Leaving before it would cost the next query a new connection. */
const LAST_BYTE_MS = 100;

export interface Upstream {
  name: string;
  viaPeer: boolean;
  /** The longest that it may stay silent. */
  timeoutMs: number;
  post(body: string, signal: AbortSignal): Promise<Response>;
}

export type OnChunk = (chunk: Chunk) => unknown;

export class Query {
  /** As the server reported it. */
  usage: unknown;
  /** The characters of answer so far. Once there are any, the query is never sent again. */
  received = 0;
  readonly #silence = new AbortController();
  #timer: NodeJS.Timeout | undefined;

  constructor(
    private readonly upstream: Upstream,
    private readonly secrets: Secrets,
    private readonly cancel: AbortSignal,
  ) {}

  /** Returns the completion, or hands a stream to `onChunk` and returns nothing. Fails with an UpstreamFault. */
  async send(body: string, onChunk: OnChunk | undefined): Promise<Json> {
    const { name, viaPeer, timeoutMs } = this.upstream;
    const stop = (): void => this.#silence.abort();
    this.cancel.throwIfAborted();
    this.cancel.addEventListener("abort", stop);
    this.#timer = setTimeout(stop, timeoutMs);
    let answered = false;
    try {
      const response = await this.upstream.post(body, this.#silence.signal);
      answered = true;
      if (!response.ok) throw faultOf(name, viaPeer, response, this.secrets.redact(await this.#whole(response)));
      return await (onChunk ? this.#stream(response, onChunk) : this.#completion(response));
    } catch (error) {
      if (error instanceof UpstreamFault || this.cancel.aborted) throw error;
      if (this.#silence.signal.aborted) {
        const next = 'The operator can raise its "timeout" in the config.';
        throw new UpstreamFault(
          504,
          "upstream_slow",
          `The model ${name} was silent for ${timeoutMs / 1000} s. ${next}`,
        );
      }
      if (answered) throw this.#cut(error);
      const why = this.secrets.redact(messageOf(error));
      const advice = { again: !(error instanceof Failure) };
      throw new UpstreamFault(502, "upstream_down", `The model ${name} cannot be reached: ${why}`, advice);
    } finally {
      clearTimeout(this.#timer);
      this.cancel.removeEventListener("abort", stop);
    }
  }

  #cut(error?: unknown): UpstreamFault {
    const what =
      error instanceof SyntaxError
        ? "sent something that is not an OpenAI answer"
        : "stopped before its answer was complete";
    return new UpstreamFault(502, "upstream_cut", `The model ${this.upstream.name} ${what}.`);
  }

  async *#pieces({ body }: Response): AsyncGenerator<string> {
    const decoder = new TextDecoder();
    for await (const bytes of body ?? []) {
      this.#timer?.refresh();
      yield decoder.decode(bytes, { stream: true });
    }
  }

  async #whole(response: Response): Promise<string> {
    let text = "";
    for await (const piece of this.#pieces(response)) {
      text += piece;
      if (text.length > MOST_ANSWER_CHARACTERS) throw this.#cut();
    }
    return text;
  }

  async #completion(response: Response): Promise<Json> {
    const completion: Chunk = JSON.parse(await this.#whole(response));
    this.#take(completion);
    if (!Array.isArray(completion.choices)) throw new SyntaxError();
    this.received = JSON.stringify(completion.choices).length;
    return this.secrets.redactJson(completion);
  }

  async #stream(response: Response, onChunk: OnChunk): Promise<Json> {
    const redactor = new ChunkRedactor(this.secrets);
    const events: string[] = [];
    const parser = createParser({ onEvent: ({ data }) => events.push(data) });
    let [last, finished, unparsed] = [{} as Chunk, false, 0];
    const pieces = this.#pieces(response);
    reading: for await (const piece of pieces) {
      parser.feed(piece);
      unparsed = events.length > 0 ? 0 : unparsed + piece.length;
      if (unparsed > MOST_ANSWER_CHARACTERS) throw this.#cut();
      for (const data of events.splice(0)) {
        if (data === "[DONE]") {
          finished = true;
          clearTimeout(this.#timer);
          this.#timer = setTimeout(() => this.#silence.abort(), LAST_BYTE_MS);
          await pieces.next().catch(() => {});
          break reading;
        }
        last = JSON.parse(data);
        this.#take(last);
        this.received += JSON.stringify(last.choices?.[0]?.delta ?? "").length;
        // Some servers end a stream after the last choice, with no [DONE].
        finished ||= last.choices?.some(({ finish_reason }) => finish_reason) === true;
        await onChunk(redactor.next(last));
      }
    }
    if (!finished) throw this.#cut();
    const choices = redactor.rest();
    if (choices.length > 0) await onChunk({ ...this.secrets.redactJson(last), usage: undefined, choices });
    return {};
  }

  #take(chunk: Chunk): void {
    this.usage = chunk.usage ?? this.usage;
    const { name, viaPeer } = this.upstream;
    const head = { status: viaPeer ? 502 : 500, headers: new Headers() };
    if (chunk.error) throw faultOf(name, viaPeer, head, this.secrets.redact(JSON.stringify(chunk)));
  }
}
