import * as z from "zod";
import { messageOf } from "../lib/errors.ts";
import { log } from "../lib/log.ts";
import { readStored, writeStored } from "./stored.ts";

/** A stored map of counters that change with every call. Saves are delayed, so a crash may lose the last changes. */
export class Ledger<T> {
  readonly #file: string;
  readonly #schema: z.ZodType<{ entries: Record<string, T> }>;
  readonly #delayMs: number;
  #entries: Map<string, T> | undefined;
  #timer: NodeJS.Timeout | undefined;

  constructor(file: string, entry: z.ZodType<T>, delayMs: number) {
    this.#file = file;
    this.#schema = z.object({ entries: z.record(z.string(), entry) });
    this.#delayMs = delayMs;
  }

  get entries(): Map<string, T> {
    try {
      this.#entries ??= new Map(Object.entries(readStored(this.#file, this.#schema)?.entries ?? {}));
    } catch (error) {
      log("warn", `These counts start again from nothing: ${messageOf(error)}`);
      this.#entries = new Map();
    }
    return this.#entries;
  }

  set(key: string, value: T): void {
    this.entries.set(key, value);
    this.#timer ??= setTimeout(() => this.flush(), this.#delayMs).unref();
  }

  /** Saves now, if anything has changed. */
  flush(): void {
    if (!this.#timer) return;
    clearTimeout(this.#timer);
    this.#timer = undefined;
    try {
      writeStored(this.#file, { entries: Object.fromEntries(this.entries) });
    } catch (error) {
      log("warn", `Cannot save ${this.#file}: ${messageOf(error)}`);
    }
  }
}
