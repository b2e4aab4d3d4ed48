// The calls of one copy, with retries and pipelined chunks for a poor link.
import { setTimeout as sleep } from "node:timers/promises";
import * as z from "zod";
import { codeOf, Failure } from "../../lib/errors.ts";
import { withTimeout } from "../../lib/timeout.ts";
import { fieldsOf } from "../../peers/http.ts";
import type { Remote } from "../../peers/remote.ts";
import { BYTES_ROUTE, bare, frame, unframe } from "../../protocol/copy.ts";

/** Longer than a call waits for its approval, or a chunk for the one before it. */
const TIMEOUT_MS = 90_000;
const RETRY_MS = { min: 200, max: 3000 };
/** Calls in flight, so that both ends and the link work at the same time. */
export const CALLS_AT_ONCE = 3;
/** After a folder's call that took longer than this, the next go one at a time, or all might time out. */
export const SLOW_MS = 10_000;
/** Chunks grow while they are quick, so that a slow link still shows progress and loses little when it drops. */
const CHUNK = { minBytes: 64 * 1024, maxBytes: 2 * 1024 * 1024, quickMs: 1000, slowMs: 5000 };

/** Worth a retry: the link dropped, the request outlasted its signature, or the key has too many calls running. */
export const isLost = (error: unknown): boolean =>
  ["peer_unreachable", "epoch_stale", "too_many_at_once"].includes(codeOf(error) ?? "");

const resultSchema = z.object({
  /** The device accepts chunks without a digest of their own. */
  bare: z.boolean().optional(),
  isError: z.boolean().optional(),
  content: z.array(z.object({ text: z.string().optional() })),
  structuredContent: z.unknown().optional(),
  _meta: z.object({ "postern/verdict": z.object({ decision: z.string(), code: z.string().optional() }) }),
});

/** Receives a copy's progress and warnings. */
export interface Watcher {
  progress(name: string, done: number, size: number, stage: "hashing" | "copying"): void;
  note(message: string): void;
}

export interface SessionOptions extends Watcher {
  signal: AbortSignal;
  /** How long to keep trying after the connection is lost. */
  waitMs: number;
}

export type CallOptions = { bytes?: Uint8Array; signal?: AbortSignal; noTimeout?: true };

export class CopySession {
  /** A peer that has never answered is not retried. */
  reached = false;
  /** While a folder is copied, progress is that of the whole. `done` counts the files that are finished. */
  whole: { name: string; done: number; size: number } | undefined;
  #lostAt: number | undefined;
  #takesBare = false;

  constructor(
    readonly remote: Remote,
    readonly options: SessionOptions,
  ) {}

  readonly progress: Watcher["progress"] = (name, done, size, stage) => {
    const { whole } = this;
    if (whole && stage === "copying")
      this.options.progress(whole.name, Math.min(whole.done + done, whole.size), whole.size, stage);
    else this.options.progress(name, done, size, stage);
  };

  /** Fails with the verdict's code if the call was denied, and with `held` if it waits for approval. */
  async call<T>(
    tool: string,
    args: object,
    schema: z.ZodType<T>,
    { bytes, signal = this.options.signal, noTimeout }: CallOptions = {},
  ): Promise<T & { bytes: Uint8Array }> {
    const { remote } = this;
    signal.throwIfAborted();
    const url = remote.url(BYTES_ROUTE);
    const goesBare = this.#takesBare && url.protocol === "https:" && /^file_(get|put)_part$/.test(tool);
    const message = (goesBare ? bare : frame)({ tool, arguments: args }, bytes);
    const send = (signal: AbortSignal) => remote.send({ ...message, method: "POST", url, bare: goesBare, signal });
    const sending = noTimeout ? send(signal) : withTimeout(TIMEOUT_MS, signal, send);
    const { incoming, body = new Uint8Array() } = await sending.catch((error) => {
      if (signal.aborted || error instanceof Failure) throw error;
      throw new Failure("peer_unreachable", `${remote.name} did not answer in time.`, 3);
    });
    this.reached = true;
    const answer = unframe(fieldsOf(incoming), body);
    const { isError, content, structuredContent, _meta, ...device } = resultSchema.parse(answer.head);
    this.#takesBare ||= device.bare === true;
    if (isError) {
      const { decision, code = "call_failed" } = _meta["postern/verdict"];
      throw new Failure(decision === "ask" ? "held" : code, content.map(({ text }) => text).join("\n"));
    }
    return { ...schema.parse(structuredContent), bytes: answer.bytes };
  }

  /** Retries `work` while the connection is lost, for up to `waitMs`. */
  async retry<T>(work: (again: boolean) => Promise<T>): Promise<T> {
    const { signal, waitMs, note } = this.options;
    for (let tries = 0; ; tries++) {
      try {
        const result = await work(tries > 0);
        this.#lostAt = undefined;
        return result;
      } catch (error) {
        if (!isLost(error) || !this.reached) throw error;
        if (this.#lostAt === undefined) note(`The connection to ${this.remote.name} is lost. Trying again.`);
        this.#lostAt ??= performance.now();
        const lostMs = performance.now() - this.#lostAt;
        if (lostMs >= waitMs) throw error;
        await sleep(Math.min(RETRY_MS.min + lostMs / 2, RETRY_MS.max), undefined, { signal });
      }
    }
  }

  /** Transfers the bytes from `from` to `size` in one or more chunks, a few at once. Yields each answer in order. */
  async *chunks<T>(
    from: number,
    size: number,
    move: (offset: number, length: number, signal: AbortSignal) => Promise<T>,
  ): AsyncGenerator<{ answer: T; end: number }> {
    const inFlight: { answer: Promise<T>; end: number; started: number }[] = [];
    const done = new AbortController();
    const signal = AbortSignal.any([done.signal, this.options.signal]);
    let [next, length] = [from, CHUNK.minBytes];
    const launch = (): void => {
      const end = Math.min(next + length, size);
      const answer = move(next, end - next, signal);
      answer.catch(() => {});
      inFlight.push({ answer, end, started: performance.now() });
      next = end;
    };
    try {
      launch();
      for (let oldest = inFlight[0]; oldest; oldest = inFlight[0]) {
        while (next < size && inFlight.length < CALLS_AT_ONCE) launch();
        const answer = await oldest.answer;
        inFlight.shift();
        this.#lostAt = undefined;
        const ms = performance.now() - oldest.started;
        if (ms < CHUNK.quickMs) length = Math.min(2 * length, CHUNK.maxBytes);
        else if (ms > CHUNK.slowMs) length = Math.max(length / 2, CHUNK.minBytes);
        yield { answer, end: oldest.end };
        if (inFlight.length === 0 && next < size) launch();
      }
    } finally {
      done.abort();
      await Promise.allSettled(inFlight.map(({ answer }) => answer));
    }
  }
}

export const sourceChanged = (source: string, target: string): Failure =>
  new Failure(
    "source_changed",
    `${source} changed during the copy, so ${target} was not changed. Copy it again when it is at rest.`,
  );
