// One request to one model's server.
import { createParser } from "eventsource-parser";
import { codeOf, Failure, messageOf } from "../lib/errors.ts";
import type { Redactor } from "../lib/redactor.ts";
import { parseScanned, scanJson } from "../protocol/json.ts";
import { LIMITS } from "../protocol/limits.ts";
import { CHAT } from "./apis.ts";
import type { Json, StreamFilter } from "./chunks.ts";
import { type Asked, faultOf, faultWithin, routeMissing, UpstreamFault } from "./fault.ts";

const MAX_ANSWER_CHARACTERS = 2 * LIMITS.bodyBytes;
/** How long the end of a stream may trail its last event. Leaving before it would cost the next query a new connection. */
const LAST_BYTE_MS = 100;

export interface Upstream extends Asked {
  /** The idle timeout. */
  timeoutMs: number;
  post(body: string, signal: AbortSignal): Promise<Response>;
}

export type OnChunk = (chunk: Json) => unknown;

/** A number that JavaScript would round, such as a 64-bit seed, stays in its raw form for the relay to write back. */
const chunkIn = (text: string): Json => Object(parseScanned(scanJson(text, LIMITS.answerJson)));

const tooLong = (): Failure =>
  new Failure("json_too_large", `It is over ${MAX_ANSWER_CHARACTERS} characters. Ask for less at a time.`);

export class Query {
  /** As the server reported it. */
  readonly usage: Json = {};
  /** The characters of answer so far. Once there are any, the query is never sent again. */
  received = 0;
  /** The whole answer came, so `usage` is final. */
  complete = false;
  /** The server accepted the query, or was still working on it at the timeout or cancel. */
  mayHaveCost = false;
  readonly #abort = new AbortController();
  #timer: NodeJS.Timeout | undefined;

  constructor(
    private readonly upstream: Upstream,
    private readonly secrets: Redactor,
    private readonly cancel: AbortSignal,
  ) {}

  /** Returns the answer, or hands a stream to `onChunk` and returns nothing. Fails with an UpstreamFault. */
  async send(body: string, onChunk: OnChunk | undefined): Promise<Json> {
    const { name, viaPeer, timeoutMs, api } = this.upstream;
    const stop = (): void => this.#abort.abort();
    this.cancel.throwIfAborted();
    this.cancel.addEventListener("abort", stop);
    this.#timer = setTimeout(stop, timeoutMs);
    let answered = false;
    try {
      const response = await this.upstream.post(body, this.#abort.signal);
      answered = true;
      if (!response.ok) throw faultOf(this.upstream, response, this.secrets.redact(await this.#readAll(response)));
      this.mayHaveCost = true;
      const filter = onChunk && api.stream?.(this.secrets);
      const answer = await (filter ? this.#stream(response, filter, onChunk) : this.#whole(response));
      this.complete = true;
      return answer;
    } catch (error) {
      this.mayHaveCost ||= this.#abort.signal.aborted;
      if (error instanceof UpstreamFault || this.cancel.aborted) throw error;
      if (this.#abort.signal.aborted) {
        const next = 'The operator can raise its "timeout" in the config.';
        throw new UpstreamFault(
          504,
          "upstream_slow",
          `The model ${name} was silent for ${timeoutMs / 1000} s. ${next}`,
        );
      }
      if (answered) throw this.#incomplete(error);
      const why = this.secrets.redact(messageOf(error));
      if (viaPeer && codeOf(error) === "not_found") throw routeMissing(this.upstream, "Its peer's postern is too old.");
      const advice = error instanceof Failure ? {} : { again: true };
      throw new UpstreamFault(502, "upstream_down", `The model ${name} cannot be reached: ${why}`, advice);
    } finally {
      clearTimeout(this.#timer);
      this.cancel.removeEventListener("abort", stop);
    }
  }

  #incomplete(error?: unknown): UpstreamFault {
    const code = codeOf(error);
    let what = "stopped before its answer was complete.";
    if (error instanceof SyntaxError || code === "json_invalid")
      what = `sent something that is not an ${this.upstream.api.dialect === "openai" ? "OpenAI" : "Anthropic"} answer.`;
    else if (code === "ERR_ENCODING_INVALID_ENCODED_DATA") what = "sent an answer that is not UTF-8.";
    else if (code === "json_too_large" || code === "json_too_deep")
      what = `answered, but its answer cannot be passed on. ${messageOf(error)}`;
    return new UpstreamFault(502, "upstream_cut", `The model ${this.upstream.name} ${what}`);
  }

  async *#pieces({ body, ok }: Response): AsyncGenerator<string> {
    const decoder = new TextDecoder("utf-8", { fatal: ok });
    for await (const bytes of body ?? []) {
      this.#timer?.refresh();
      yield decoder.decode(bytes, { stream: true });
    }
  }

  async #readAll(response: Response): Promise<string> {
    let text = "";
    for await (const piece of this.#pieces(response)) {
      text += piece;
      if (text.length > MAX_ANSWER_CHARACTERS) throw tooLong();
    }
    return text;
  }

  async #whole(response: Response): Promise<Json> {
    const { api } = this.upstream;
    const answer = chunkIn(await this.#readAll(response));
    this.#inspect(answer, response);
    const content = answer[api.answer];
    if (!(api.free ? typeof content === "number" : Array.isArray(content))) throw new SyntaxError();
    // An embedding is not generated text.
    this.received = api.conversation ? JSON.stringify(content).length : 0;
    return this.secrets.redactJson(answer);
  }

  async #stream(response: Response, filter: StreamFilter, onChunk: OnChunk): Promise<Json> {
    const pass = async (events: Json[]): Promise<Json> => {
      for (const event of events) await onChunk(this.secrets.redactJson(event));
      return {};
    };
    // An error can come as JSON with a 200, and some servers ignore `stream`.
    if (response.headers.get("content-type")?.startsWith("application/json"))
      return pass([this.#asChunk(await this.#whole(response))]);
    const events: string[] = [];
    const parser = createParser({ onEvent: ({ data }) => events.push(data) });
    let [sawDone, unparsed] = [false, 0];
    const pieces = this.#pieces(response);
    const lastByte = async (): Promise<void> => {
      clearTimeout(this.#timer);
      this.#timer = setTimeout(() => this.#abort.abort(), LAST_BYTE_MS);
      await pieces.next().catch(() => {});
    };
    reading: for await (const piece of pieces) {
      parser.feed(piece);
      unparsed = events.length > 0 ? 0 : unparsed + piece.length;
      if (unparsed > MAX_ANSWER_CHARACTERS) throw tooLong();
      for (const data of events.splice(0).filter(Boolean)) {
        sawDone = data === "[DONE]";
        if (sawDone) {
          await lastByte();
          break reading;
        }
        const event = chunkIn(data);
        this.#inspect(event, response);
        const shown = filter.next(event);
        this.received = Math.max(1, filter.characters, JSON.stringify(Object(event.response).output ?? 0).length);
        // A client may hang up at the last event, so nothing is waited for after it.
        if (filter.isLast(event)) return await lastByte().then(() => pass(shown));
        await pass(shown);
      }
    }
    const rest = filter.end(sawDone);
    if (!rest) throw this.#incomplete();
    return pass(rest);
  }

  #asChunk(completion: Json): Json {
    if (this.upstream.api !== CHAT) throw new SyntaxError();
    const choices = (completion.choices as { message?: { tool_calls?: Json[] } }[]).map(({ message, ...choice }) => ({
      ...choice,
      delta: { ...message, tool_calls: message?.tool_calls?.map((call, index) => ({ index, ...call })) },
    }));
    return { ...completion, object: "chat.completion.chunk", choices };
  }

  /** A stream may report its usage in parts, at its start and at its end. */
  #inspect(event: Json, { headers }: Response): void {
    const usage = event.usage ?? Object(event.response ?? event.message).usage;
    for (const [name, count] of Object.entries(Object(usage))) this.usage[name] = count ?? this.usage[name];
    const fault = faultWithin(this.upstream, event, headers, this.secrets);
    if (!fault) return;
    // A query that is refused for its own fault, or for a rate limit, was not worked on.
    if (fault.status < 500 && this.received === 0 && !usage) this.mayHaveCost = false;
    throw fault;
  }
}
