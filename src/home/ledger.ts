import * as z from "zod";
import { messageOf } from "../lib/errors.ts";
import { log } from "../lib/log.ts";
import { readStored, writeStored } from "./stored.ts";

/** A stored map of counters that change with every call. Saves are delayed, so a crash may lose the last changes. */
export class Ledger<T> {
  #entries: Map<string, T> | undefined;
  #timer: NodeJS.Timeout | undefined;

  constructor(
    private readonly file: string,
    private readonly entry: z.ZodType<T>,
    private readonly delayMs: number,
  ) {}

  get entries(): Map<string, T> {
    if (this.#entries) return this.#entries;
    try {
      const stored = readStored(this.file, z.object({ entries: z.record(z.string(), this.entry) }));
      this.#entries = new Map(Object.entries(stored?.entries ?? {}));
    } catch (error) {
      log("warn", `These counts start again from nothing: ${messageOf(error)}`);
      this.#entries = new Map();
    }
    return this.#entries;
  }

  set(key: string, value: T): void {
    this.entries.set(key, value);
    this.#timer ??= setTimeout(() => this.flush(), this.delayMs).unref();
  }

  /** Saves now, if anything has changed. */
  flush(): void {
    if (!this.#timer) return;
    clearTimeout(this.#timer);
    this.#timer = undefined;
    try {
      writeStored(this.file, { entries: Object.fromEntries(this.entries) });
    } catch (error) {
      log("warn", `Cannot save ${this.file}: ${messageOf(error)}`);
    }
  }
}
