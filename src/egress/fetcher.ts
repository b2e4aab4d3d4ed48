import { Failure } from "../lib/errors.ts";
import type { CallContext } from "../trust/effects.ts";
import { download, type Web } from "./download.ts";
import { type Document, paginate } from "./pages.ts";

/** For one pinned key. Each may hold a whole body and a worker. */
const MAX_AT_ONCE = 4;
const MAX_WAITING = 64;

/** Turns URLs into documents, a few at a time for each pinned key. */
export class Fetcher {
  readonly #web: Web;
  /** For each pinned key, its fetches in their order. The first few are under way. */
  readonly #lines = new Map<string, (() => void)[]>();

  constructor(web: Web) {
    this.#web = web;
  }

  async fetch(call: CallContext, url: URL, raw: boolean, seconds: number): Promise<Document> {
    const { root } = call.caller;
    const line = this.#lines.get(root) ?? [];
    if (line.length >= MAX_AT_ONCE + MAX_WAITING) {
      throw new Failure("too_many_fetches", `You have ${line.length} fetches under way. Wait for some to end.`);
    }
    let start = (): void => {};
    const turn = new Promise<void>((resolve) => {
      start = resolve;
    });
    this.#lines.set(root, line);
    if (line.push(start) > MAX_AT_ONCE) await turn;
    const late = new AbortController();
    const message = `${url.host} did not finish answering in ${seconds} s. Try again, or with a higher timeout_s.`;
    const timer = setTimeout(() => late.abort(new Failure("fetch_timeout", message)), seconds * 1000);
    try {
      const signal = AbortSignal.any([call.signal, late.signal]);
      const got = await download(this.#web, call, url, signal);
      const { readable } = await import("./readable.ts");
      const { text, cut } = await readable(got, raw, this.#web.secrets, signal);
      const shown = this.#web.secrets.redact(got.url.href);
      return { url: shown, status: got.status, hops: got.hops, pages: paginate(text), cut };
    } finally {
      clearTimeout(timer);
      line.splice(line.indexOf(start), 1);
      line[MAX_AT_ONCE - 1]?.();
      if (line.length === 0) this.#lines.delete(root);
    }
  }
}
