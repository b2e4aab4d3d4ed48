// Pagination of long documents, and a cache from which their later pages are read.
import { LIMITS } from "../protocol/limits.ts";
import type { CallerState } from "../trust/effects.ts";
import { reach } from "../trust/hosts.ts";
import type { Hop } from "./download.ts";

/** Leaves room for the lines around a page. */
const PAGE_BYTES = LIMITS.replyBytes - 1000;
const MAX_PER_CALLER = 8;
const MAX_BYTES = 32 * 1024 * 1024;
const TTL_MS = 30 * 60_000;

export interface Document {
  /** After redirects. */
  url: string;
  status: number;
  hops: Hop[];
  /** In UTF-8. */
  pages: Buffer[];
  cut: boolean;
}

/** Ends a page after a line if one ends in its second half, else after a word, else between two characters. */
export function paginate(text: string): Buffer[] {
  const pages: Buffer[] = [];
  let rest = Buffer.from(text);
  while (rest.length > PAGE_BYTES) {
    const breaks = ["\n", " "].map((mark) => rest.lastIndexOf(mark, PAGE_BYTES - 1) + 1);
    let end = breaks.find((at) => at > PAGE_BYTES / 2) ?? PAGE_BYTES;
    while ((rest.readUInt8(end) & 0xc0) === 0x80) end--;
    pages.push(rest.subarray(0, end));
    rest = rest.subarray(end);
  }
  return [...pages, rest];
}

interface Entry {
  caller: string;
  key: string;
  document: Document;
  bytes: number;
  timer: NodeJS.Timeout;
}

export class Documents {
  /** Oldest first. */
  readonly #entries = new Set<Entry>();

  /** A document stays readable only while the grant still reaches every host that it came through. */
  get(caller: string, key: string, { scope }: CallerState): Document | undefined {
    const document = this.#of(caller).find((entry) => entry.key === key)?.document;
    const ways = document?.hops.flatMap(({ effect }) => scope.hosts.map((list) => reach(list, effect)));
    return ways?.every((way) => way === "name" || way === "*") ? document : undefined;
  }

  keep(caller: string, key: string, document: Document): void {
    for (const entry of this.#of(caller)) if (entry.key === key) this.#drop(entry);
    if (document.pages.length === 1) return;
    const bytes = document.pages.reduce((sum, page) => sum + page.length, 0);
    const added: Entry = { caller, key, document, bytes, timer: setTimeout(() => this.#drop(added), TTL_MS).unref() };
    this.#entries.add(added);
    for (const entry of this.#of(caller).slice(0, -MAX_PER_CALLER)) this.#drop(entry);
    // A caller's own documents go first, so that it does not push out another's.
    for (const entry of [...this.#of(caller), ...this.#entries]) {
      if ([...this.#entries].reduce((sum, other) => sum + other.bytes, 0) <= MAX_BYTES) break;
      if (entry !== added) this.#drop(entry);
    }
  }

  #of(caller: string): Entry[] {
    return [...this.#entries].filter((entry) => entry.caller === caller);
  }

  #drop(entry: Entry): void {
    clearTimeout(entry.timer);
    this.#entries.delete(entry);
  }
}
