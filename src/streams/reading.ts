// One reader's pass over a stream's buffer: from its cursor, through its pattern, into a page or a summary.
import { setTimeout as sleep } from "node:timers/promises";
import { Failure } from "../lib/errors.ts";
import { paced } from "../lib/pacing.ts";
import { clip, oneLine } from "../lib/text.ts";
import { withTimeLimit } from "../lib/time-limit.ts";
import { withTimeout } from "../lib/timeout.ts";
import type { Message } from "./ring.ts";
import type { Stream } from "./stream.ts";
import { numbersOf, Summary } from "./summary.ts";

/** Codex cuts a result at about 12 KB. */
const MAX_PAGE_BYTES = 10_000;
const MAX_LINE_CHARACTERS = 9000;
const MAX_SUMMARY_NOTES = 10;
/** What is read in one turn of the event loop, and how long a pattern may take over that. */
const BATCH = { messages: 1000, characters: 64 * 1024 };
const MATCH_MS = 100;
/** A waiting reader lets a burst arrive before it looks. */
const GATHER_MS = 50;

/** `0` stands for the start of the buffer. */
export const CURSOR = /^(?:([0-9a-f]{6})-(\d{1,15})|0)$/;

export const cursorOf = ({ epoch, ring }: Stream, next = ring.end): string => `${epoch}-${next}`;

export interface Query {
  /** Without a cursor, a page has the newest messages. */
  after?: string;
  pattern?: RegExp;
  summary?: boolean;
  /** Whose turn it is. One key's reads leave time for other callers. */
  key: string;
  /** Applied before the pattern, which could otherwise spell out a secret. */
  redact(text: string): string;
}

function lineOf({ time, topic, text, isNote }: Message): string {
  const line = `${new Date(time).toISOString()} ${clip(oneLine(topic ? `${topic} ${text}` : text), MAX_LINE_CHARACTERS)}`;
  return isNote ? `[${line}]` : line;
}

export class Reading {
  /** The number of the next message to look at. */
  #next: number;
  #missed = 0;
  #matched = 0;
  #isFull = false;
  #bytes = 0;
  #page: Message[] = [];
  readonly #isStale: boolean;
  readonly #summary = new Summary();
  #span: [first: number, last: number] | undefined;

  constructor(
    private readonly stream: Stream,
    private readonly query: Query,
  ) {
    const [, epoch, number] = CURSOR.exec(query.after ?? "") ?? [];
    this.#isStale = epoch !== undefined && (epoch !== stream.epoch || Number(number) > stream.ring.end);
    this.#next = this.#isStale ? 0 : epoch ? Number(number) : stream.ring.first;
    if (query.after !== undefined || query.pattern || query.summary) return;
    // Only the newest can be shown, so the rest are counted without being read.
    this.#matched = Math.max(0, stream.ring.end - BATCH.messages - this.#next);
    this.#next += this.#matched;
  }

  /** Reads what is there. While that has nothing to show, it waits up to `waitMs` for more. */
  async read(waitMs: number, signal: AbortSignal): Promise<void> {
    await withTimeout(waitMs, signal, async (waiting) => {
      await this.#scan(signal);
      while (waitMs > 0 && !waiting.aborted && !this.stream.isStopped && this.#matched === 0 && !this.#isFull) {
        if (this.#next === this.stream.ring.end) await this.stream.changed(waiting);
        await sleep(GATHER_MS);
        await this.#scan(signal);
      }
    });
  }

  async #scan(signal: AbortSignal): Promise<void> {
    const { ring } = this.stream;
    const { pattern, redact, key } = this.query;
    for (const { end } = ring; this.#next < end && !this.#isFull; ) {
      const batch: Message[] = [];
      this.#missed += Math.max(0, ring.first - this.#next);
      this.#next = Math.max(this.#next, ring.first);
      for (let size = 0; size < BATCH.characters && batch.length < BATCH.messages; ) {
        if (this.#next + batch.length >= end) break;
        const message = ring.at(this.#next + batch.length);
        size += message.topic.length + message.text.length;
        batch.push(message);
      }
      await paced(key);
      signal.throwIfAborted();
      for (const message of batch) [message.topic, message.text] = [redact(message.topic), redact(message.text)];
      const matches = pattern && matchAll(pattern, batch);
      for (const [index, message] of batch.entries()) {
        const match = matches?.[index];
        if (match !== null || message.isNote) this.#take(message, match ?? undefined);
        if (this.#isFull) return;
        this.#next++;
      }
      // A page of the newest messages has no room for more than a batch of them.
      this.#page = this.#page.slice(-BATCH.messages);
    }
  }

  #take(message: Message, match: RegExpExecArray | undefined): void {
    const { summary, after } = this.query;
    if (summary && !message.isNote) {
      this.#summary.add(message.topic, numbersOf(message.text, match));
      this.#span = [this.#span?.[0] ?? message.time, message.time];
    } else {
      if (!summary && after !== undefined) this.#bytes += Buffer.byteLength(lineOf(message)) + 1;
      this.#isFull = this.#bytes > MAX_PAGE_BYTES && this.#page.length > 0;
      if (this.#isFull) return;
      this.#page.push(message);
    }
    if (!message.isNote) this.#matched++;
  }

  /** The newest lines that fit, and how many messages those hold. */
  #newest(): { lines: string[]; shown: number } {
    const lines: string[] = [];
    let [bytes, shown] = [0, 0];
    for (const message of this.#page.toReversed()) {
      const line = lineOf(message);
      bytes += Buffer.byteLength(line) + 1;
      if (bytes > MAX_PAGE_BYTES && lines.length > 0) break;
      lines.unshift(line);
      if (!message.isNote) shown++;
    }
    return { lines, shown };
  }

  /** Whether it found any message. */
  get hasMessages(): boolean {
    return this.#matched > 0;
  }

  text(): string {
    const { name, ring, fault } = this.stream;
    const { summary, pattern, after } = this.query;
    const { lines, shown } = this.#newest();
    const [from, to] = (this.#span ?? []).map((time) => new Date(time).toISOString());
    const older = summary ? 0 : this.#matched - shown;
    const dropped = after === undefined || after === "0" ? ring.first : 0;
    return [
      this.#isStale && "[The stream has restarted since that cursor, so messages from before may be missing.]",
      dropped > 0
        ? `[${dropped} earlier messages are no longer kept.]`
        : this.#missed > 0 && `[You fell behind, and missed ${this.#missed} messages.]`,
      older > 0 && `[${older} older messages are not shown. Read them with after: "0", or use summary.]`,
      ...(summary ? lines.slice(-MAX_SUMMARY_NOTES) : lines),
      ...(from ? [`${this.#matched} messages, from ${from} to ${to}`, ...this.#summary.lines()] : []),
      this.#matched === 0 && !this.#isFull && `No ${after ? "new " : ""}message${pattern ? " matches" : ""}.`,
      fault && `[${name} is not connected: ${oneLine(fault)}. postern keeps trying.]`,
      `[${this.#isFull ? `${ring.end - this.#next} more follow. ` : ""}Continue with after: "${cursorOf(this.stream, this.#next)}"]`,
    ]
      .filter(Boolean)
      .join("\n");
  }
}

/** A pattern is tried on a message's text, and then on its topic and text together. */
function matchAll(pattern: RegExp, batch: Message[]): (RegExpExecArray | null)[] {
  const matches = withTimeLimit(MATCH_MS, () =>
    batch.map(({ topic, text }) => pattern.exec(text) ?? (topic ? pattern.exec(`${topic} ${text}`) : null)),
  );
  if (matches) return matches;
  throw new Failure(
    "pattern_too_slow",
    "The pattern takes too long. Avoid a leading .* and nested repeats, as in (a+)+.",
  );
}
