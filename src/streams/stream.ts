// One live source: a single connection for all its readers, which is made again whenever it ends, and its buffer.
import { randomBytes } from "node:crypto";
import { EventEmitter, once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { Failure, messageOf } from "../lib/errors.ts";
import { log } from "../lib/log.ts";
import { Mutex } from "../lib/mutex.ts";
import { clip } from "../lib/text.ts";
import { withTimeout } from "../lib/timeout.ts";
import { Ring } from "./ring.ts";
import type { Send, Sink, Source } from "./source.ts";

const MAX_MESSAGE_CHARACTERS = 8000;
const MAX_TOPIC_CHARACTERS = 500;
const RETRY_MS = { min: 250, max: 5000 };
/** How long a call waits for the first attempt to connect. */
const FIRST_ATTEMPT_MS = 3000;
const SEND_TIMEOUT_MS = 20_000;

interface StreamDeps {
  now(): number;
  /** Replaces the stored secrets in a text. */
  redact(text: string): string;
}

export class Stream {
  readonly ring = new Ring();
  /** Part of each cursor, since a message's number means nothing in another buffer. */
  readonly epoch = randomBytes(3).toString("hex");
  /** Why it is not connected. Undefined while it is. */
  fault: string | undefined = "it is still connecting";
  readonly #events = new EventEmitter().setMaxListeners(0);
  readonly #stopped = new AbortController();
  readonly #sending = new Mutex();
  #connection = new AbortController();
  #send: Send | undefined;
  #hasTried = false;

  constructor(
    readonly name: string,
    source: Source,
    private readonly deps: StreamDeps,
  ) {
    void this.#follow(source);
  }

  get isStopped(): boolean {
    return this.#stopped.signal.aborted;
  }

  stop(): void {
    this.#stopped.abort();
    this.#connection.abort();
    this.#events.emit("change");
  }

  /** Resolves at the next message or change of state, or when the signal aborts. */
  async changed(signal: AbortSignal): Promise<void> {
    await once(this.#events, "change", { signal }).catch(() => {});
  }

  /** Gives a stream that has only just started a moment to connect. */
  async settled(signal: AbortSignal): Promise<void> {
    await withTimeout(FIRST_ATTEMPT_MS, signal, async (waiting) => {
      while (!this.#hasTried && !waiting.aborted) await this.changed(waiting);
    });
  }

  /** Sends once, and never queues for a later connection. `begin` runs just before, and may throw to prevent it. */
  send(data: string, topic: string, begin: () => void): Promise<void> {
    return this.#sending.run(async () => {
      const [send, connection] = [this.#send, this.#connection];
      if (!send) throw new Failure("stream_down", `Nothing was sent: ${this.name} is not connected (${this.fault}).`);
      begin();
      const timer = setTimeout(() => connection.abort(new Error("it did not take the data in time")), SEND_TIMEOUT_MS);
      try {
        await send(data, topic);
        connection.signal.throwIfAborted();
      } catch (error) {
        const why = messageOf(connection.signal.reason ?? error);
        throw new Failure("stream_failed", `${this.name} did not confirm it: ${why}. Check before you send it again.`);
      } finally {
        clearTimeout(timer);
      }
    });
  }

  async #follow(source: Source): Promise<void> {
    const { now, redact } = this.deps;
    const push = (text: string, topic = "", isNote = false): void => {
      // Redacted before the cut, which could split a secret.
      const kept = text.length > MAX_MESSAGE_CHARACTERS ? clip(redact(text), MAX_MESSAGE_CHARACTERS) : text;
      this.ring.push({ time: now(), topic: clip(topic, MAX_TOPIC_CHARACTERS), text: kept, isNote });
      this.#events.emit("change");
    };
    let lostAt: string | undefined;
    const sink: Sink = {
      message: push,
      note: (text) => push(text, "", true),
      opened: (send) => {
        if (this.#hasTried) log("info", `The stream ${this.name} is connected.`);
        [this.fault, this.#send, this.#hasTried] = [undefined, send, true];
        if (lostAt) sink.note(`Connected again. What was sent since ${lostAt} may be missing.`);
        lostAt = undefined;
        this.#events.emit("change");
      },
    };
    for (let pause = RETRY_MS.min; !this.isStopped; pause = Math.min(2 * pause, RETRY_MS.max)) {
      this.#connection = new AbortController();
      const [{ signal }, started] = [this.#connection, performance.now()];
      const error = await source(sink, signal).catch((error) => signal.reason ?? error);
      // Node reports the addresses of one name together, with no message.
      const cause = messageOf(error instanceof AggregateError ? error.errors[0] : error);
      // A path is opened through a descriptor, whose number says nothing and changes with each attempt.
      const fault = redact(cause.replace(/, open '\/proc\/self\/fd\/\d+'$/, ""));
      if (fault !== this.fault && !this.isStopped) log("warn", `The stream ${this.name} is not connected: ${fault}`);
      if (this.fault === undefined) lostAt = new Date(now()).toISOString();
      if (this.fault === undefined && performance.now() - started > RETRY_MS.max) pause = RETRY_MS.min;
      [this.fault, this.#send, this.#hasTried] = [fault, undefined, true];
      this.#events.emit("change");
      await sleep(pause, undefined, { signal: this.#stopped.signal }).catch(() => {});
    }
  }
}
