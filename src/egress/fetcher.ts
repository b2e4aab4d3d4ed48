import { Failure } from "../lib/errors.ts";
import type { CallContext } from "../trust/effects.ts";
import { download, type Web } from "./download.ts";
import { type Document, paginate } from "./pages.ts";

/** For one pinned key. Each may hold a whole body and a worker. */
const MAX_AT_ONCE = 4;
const MAX_WAITING = 64;

/** Turns URLs into documents, a few at a time for each pinned key. */
export class Fetcher {
  /** For each pinned key, a function that starts each of its fetches. The first MAX_AT_ONCE are running. */
  readonly #queues = new Map<string, (() => void)[]>();

  constructor(private readonly web: Web) {}

  async fetch(call: CallContext, url: URL, raw: boolean, seconds: number): Promise<Document> {
    const { root } = call.caller;
    const queue = this.#queues.get(root) ?? [];
    if (queue.length >= MAX_AT_ONCE + MAX_WAITING) {
      throw new Failure("too_many_fetches", `You have ${queue.length} fetches under way. Wait for some to end.`);
    }
    this.#queues.set(root, queue);
    await new Promise<void>((start) => {
      if (queue.push(start) <= MAX_AT_ONCE) start();
    });
    const timeout = new AbortController();
    const message = `${url.host} did not finish answering in ${seconds} s. Try again, or with a higher timeout_s.`;
    const timer = setTimeout(() => timeout.abort(new Failure("fetch_timeout", message)), seconds * 1000);
    try {
      const signal = AbortSignal.any([call.signal, timeout.signal]);
      const response = await download(this.web, call, url, signal);
      const { readable } = await import("./readable.ts");
      const { text, cut } = await readable(response, raw, this.web.secrets, signal);
      const shown = this.web.secrets.redact(response.url.href);
      return { url: shown, status: response.status, hops: response.hops, pages: paginate(text), cut };
    } finally {
      clearTimeout(timer);
      // The running fetches only hold places, so it does not matter whose is given up.
      queue.shift();
      queue[MAX_AT_ONCE - 1]?.();
      if (queue.length === 0) this.#queues.delete(root);
    }
  }
}
