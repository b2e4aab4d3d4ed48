// Long documents, cut into pages and kept for a while.

import { LIMITS } from "../protocol/limits.ts";
import type { CallerState } from "../trust/effects.ts";
import { reach } from "../trust/hosts.ts";
import type { Hop } from "./download.ts";

/** Leaves room for the lines around a page. */
const PAGE_BYTES = LIMITS.replyBytes - 1000;
const MAX_FOR_CALLER = 8;
const MAX_BYTES = 32 * 1024 * 1024;
const KEPT_MS = 30 * 60_000;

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

interface Kept {
  caller: string;
  key: string;
  document: Document;
  bytes: number;
  timer: NodeJS.Timeout;
}

export class Documents {
  /** Oldest first. */
  readonly #kept = new Set<Kept>();

  /** A document stays readable only while the grant still reaches every host that it came through. */
  get(caller: string, key: string, { scope }: CallerState): Document | undefined {
    const document = this.#of(caller).find((kept) => kept.key === key)?.document;
    const ways = document?.hops.flatMap(({ effect }) => scope.hosts.map((list) => reach(list, effect)));
    return ways?.every((way) => way === "name" || way === "*") ? document : undefined;
  }

  keep(caller: string, key: string, document: Document): void {
    for (const kept of this.#of(caller)) if (kept.key === key) this.#drop(kept);
    if (document.pages.length === 1) return;
    const bytes = document.pages.reduce((sum, page) => sum + page.length, 0);
    const added: Kept = { caller, key, document, bytes, timer: setTimeout(() => this.#drop(added), KEPT_MS).unref() };
    this.#kept.add(added);
    for (const kept of this.#of(caller).slice(0, -MAX_FOR_CALLER)) this.#drop(kept);
    // A caller's own documents go first, so that it does not push out another's.
    for (const kept of [...this.#of(caller), ...this.#kept]) {
      if ([...this.#kept].reduce((sum, other) => sum + other.bytes, 0) <= MAX_BYTES) break;
      if (kept !== added) this.#drop(kept);
    }
  }

  #of(caller: string): Kept[] {
    return [...this.#kept].filter((kept) => kept.caller === caller);
  }

  #drop(kept: Kept): void {
    clearTimeout(kept.timer);
    this.#kept.delete(kept);
  }
}
