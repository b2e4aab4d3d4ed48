// One request to one OpenAI-compatible server.
import { createParser } from "eventsource-parser";
import type { Secrets } from "../home/secrets.ts";
import { codeOf, Failure, messageOf } from "../lib/errors.ts";
import { parseScanned, scanJson } from "../protocol/json.ts";
import { LIMITS } from "../protocol/limits.ts";
import { type Chunk, ChunkRedactor, type Json } from "./chunks.ts";
import { faultOf, UpstreamFault } from "./fault.ts";

const MAX_ANSWER_CHARACTERS = 2 * LIMITS.bodyBytes;
/** How long the end of a stream may trail its [DONE]. Leaving before it would cost the next query a new connection. */
const LAST_BYTE_MS = 100;

export interface Upstream {
  name: string;
  viaPeer: boolean;
  /** The idle timeout. */
  timeoutMs: number;
  post(body: string, signal: AbortSignal): Promise<Response>;
}

export type OnChunk = (chunk: Chunk) => unknown;

/** A number that JavaScript would round, such as a 64-bit seed, stays in its raw form for the relay to write back. */
const chunkIn = (text: string): Chunk => Object(parseScanned(scanJson(text, LIMITS.answerJson)));

const tooLong = (): Failure =>
  new Failure("json_too_large", `It is over ${MAX_ANSWER_CHARACTERS} characters. Ask for less at a time.`);

export class Query {
  /** As the server reported it. */
  usage: unknown;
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
    private readonly secrets: Secrets,
    private readonly cancel: AbortSignal,
  ) {}

  /** Returns the completion, or hands a stream to `onChunk` and returns nothing. Fails with an UpstreamFault. */
  async send(body: string, onChunk: OnChunk | undefined): Promise<Json> {
    const { name, viaPeer, timeoutMs } = this.upstream;
    const stop = (): void => this.#abort.abort();
    this.cancel.throwIfAborted();
    this.cancel.addEventListener("abort", stop);
    this.#timer = setTimeout(stop, timeoutMs);
    let answered = false;
    try {
      const response = await this.upstream.post(body, this.#abort.signal);
      answered = true;
      if (!response.ok) throw faultOf(name, viaPeer, response, this.secrets.redact(await this.#readAll(response)));
      this.mayHaveCost = true;
      const answer = await (onChunk ? this.#stream(response, onChunk) : this.#completion(response));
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
      const advice = { again: !(error instanceof Failure) };
      throw new UpstreamFault(502, "upstream_down", `The model ${name} cannot be reached: ${why}`, advice);
    } finally {
      clearTimeout(this.#timer);
      this.cancel.removeEventListener("abort", stop);
    }
  }

  #incomplete(error?: unknown): UpstreamFault {
    const code = codeOf(error);
    let what = "stopped before its answer was complete.";
    if (error instanceof SyntaxError || code === "json_invalid") what = "sent something that is not an OpenAI answer.";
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

  async #completion(response: Response): Promise<Json> {
    const completion = chunkIn(await this.#readAll(response));
    this.#inspect(completion);
    if (!Array.isArray(completion.choices)) throw new SyntaxError();
    this.received = JSON.stringify(completion.choices).length;
    return this.secrets.redactJson(completion);
  }

  async #stream(response: Response, onChunk: OnChunk): Promise<Json> {
    const redactor = new ChunkRedactor(this.secrets);
    const events: string[] = [];
    const parser = createParser({ onEvent: ({ data }) => events.push(data) });
    /** Whether each choice has ended. */
    const ended = new Map<number, boolean>();
    let [last, finished, unparsed] = [{} as Chunk, false, 0];
    const pieces = this.#pieces(response);
    reading: for await (const piece of pieces) {
      parser.feed(piece);
      unparsed = events.length > 0 ? 0 : unparsed + piece.length;
      if (unparsed > MAX_ANSWER_CHARACTERS) throw tooLong();
      for (const data of events.splice(0)) {
        if (data === "[DONE]") {
          finished = true;
          clearTimeout(this.#timer);
          this.#timer = setTimeout(() => this.#abort.abort(), LAST_BYTE_MS);
          await pieces.next().catch(() => {});
          break reading;
        }
        last = chunkIn(data);
        this.#inspect(last);
        this.received ||= 1;
        for (const { index = 0, delta, finish_reason } of last.choices ?? []) {
          this.received += JSON.stringify(delta ?? "").length;
          ended.set(index, ended.get(index) || Boolean(finish_reason));
        }
        await onChunk(redactor.next(last));
      }
    }
    // Some servers end a stream after the last choice, with no [DONE].
    if (ended.size === 0 || !(finished || [...ended.values()].every(Boolean))) throw this.#incomplete();
    const choices = redactor.rest();
    if (choices.length > 0) await onChunk({ ...this.secrets.redactJson(last), usage: undefined, choices });
    return {};
  }

  #inspect(chunk: Chunk): void {
    this.usage = chunk.usage ?? this.usage;
    const { name, viaPeer } = this.upstream;
    const head = { status: viaPeer ? 502 : 500, headers: new Headers() };
    if (chunk.error) throw faultOf(name, viaPeer, head, this.secrets.redact(JSON.stringify(chunk)));
  }
}
