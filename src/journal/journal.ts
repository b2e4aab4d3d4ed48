import { setTimeout as sleep } from "node:timers/promises";
import type { Secrets } from "../home/secrets.ts";
import { codeOf, Failure, messageOf } from "../lib/errors.ts";
import { log } from "../lib/log.ts";
import type { Identity } from "../trust/keys.ts";
import { type Head, MAX_UNSIGNED } from "./checkpoint.ts";
import { Denials } from "./denials.ts";
import { Quota } from "./quota.ts";
import { type Entry, EVENTS, isBookkeeping, type JournalRecord } from "./record.ts";
import { Refusals } from "./refusals.ts";
import { Reserve } from "./reserve.ts";
import { scrubbed } from "./scrub.ts";
import { type Setting, Writer } from "./writer.ts";

/** How long a record stays unsigned. Each checkpoint costs two syncs, which wear a card. */
const CHECKPOINT_MS = 5000;
const COMPLAIN_EVERY_MS = 60_000;
/** Entries that wait for a disk that has stalled. More are refused. */
const MAX_WAITING = 50_000;
/** How long a caller that is slowed down waits for its turn. One that would wait longer is refused. */
const MAX_DELAY_MS = 10_000;
/** What a line has beside its entry (number, time, hash and mark), and the size of a checkpoint. */
const SEAL_BYTES = 120;
const CHECKPOINT_BYTES = 400;

interface Waiting {
  entry: Entry;
  /** Absent for an entry that nobody waits for. */
  done?: { resolve(): void; reject(error: Failure): void };
}

const failure = (why: string): Failure =>
  new Failure(
    "journal_failed",
    `The journal cannot be written (${why}), so nothing runs. The operator must free or mend the disk.`,
  );

/** The record of all that happens. Only the holder of the home's lock opens it. */
export class Journal {
  readonly refusals = new Refusals((entry) => this.note(entry));
  readonly denials = new Denials(
    (entry) => this.note(entry),
    (caller) => this.quota.waitMs(caller) > 0 || this.reserve.room !== "anything",
  );
  readonly quota: Quota;
  readonly reserve: Reserve;
  /** Why the last write failed, until one succeeds. */
  fault: Failure | undefined;
  readonly #writer: Writer;
  readonly #secrets: Secrets;
  readonly #listeners = new Set<(record: JournalRecord) => void>();
  readonly #queue: Waiting[] = [];
  #writing: Promise<void> | undefined;
  #settling: Promise<void> = Promise.resolve();
  #timer: NodeJS.Timeout | undefined;
  /** Those who wait for the next checkpoint. */
  readonly #signing: (() => void)[] = [];
  /** Counts the entries that were not written, for the record that says so. */
  #outage: { entries: number; cause: string } | undefined;
  #complained = Number.NEGATIVE_INFINITY;
  #closed = false;
  /** Whose record the next checkpoint is owed to. */
  #lastCaller: string | undefined;

  /** Also sets the clock to go on from the last record. Damage never keeps it from opening. */
  constructor(setting: Setting & { secrets: Secrets }) {
    this.#writer = new Writer(setting);
    this.#secrets = setting.secrets;
    this.quota = new Quota(setting.home, setting.clock, setting.cap);
    this.reserve = new Reserve(setting.home.state("reserve"));
  }

  /** Resolves once the entry is on disk. If it rejects, the chain has not advanced. */
  async append(entry: Entry): Promise<void> {
    // The gate paces calls. One call can open any number of connections, so those are paced here.
    if (entry.kind === "effect" && this.quota.waitMs(entry.caller) > 0 && !(await this.turnOf(entry.caller))) {
      const next = "Try again later. The operator can raise journal.maxMiB.";
      throw new Failure("rate_limited", `You have used your share of the journal for one day. ${next}`);
    }
    return new Promise((resolve, reject) => this.#enqueue(entry, { resolve, reject }));
  }

  /** Waits until a caller that is slowed down may go on. Resolves with false as soon as that would take too long. */
  async turnOf(caller: string): Promise<boolean> {
    const deadline = performance.now() + MAX_DELAY_MS;
    for (let wait = this.quota.waitMs(caller); wait > 0; wait = this.quota.waitMs(caller)) {
      if (performance.now() + wait > deadline) return false;
      await sleep(wait);
    }
    return true;
  }

  /** Writes an entry that nothing waits for. It reaches the disk with the next sync. */
  note(entry: Entry): void {
    this.#enqueue(entry);
  }

  /** Tells a listener of each record once it is written, bookkeeping aside. Returns the function that ends this. */
  subscribe(listener: (record: JournalRecord) => void): () => void {
    this.#listeners.add(listener);
    return () => void this.#listeners.delete(listener);
  }

  /** Signs all that was written so far, if the disk allows, and returns the head. */
  async checkpoint(): Promise<Head> {
    await new Promise<void>((resolve) => {
      this.#signing.push(resolve);
      this.#writing ??= this.#drain();
    });
    await this.#settling;
    return this.#writer.head;
  }

  /** Signs with the device's new key from here on. That key vouches for the old one, so the past still verifies. */
  async rekey(next: Identity): Promise<void> {
    await this.checkpoint();
    this.#writer.rekey(next);
    await this.checkpoint();
  }

  async close(): Promise<void> {
    this.refusals.flush();
    this.denials.flush();
    this.#closed = true;
    await this.#writing;
    await this.checkpoint();
    clearTimeout(this.#timer);
    this.quota.save();
    this.#writer.close();
  }

  #enqueue(entry: Entry, done?: Waiting["done"]): void {
    if (this.#closed) done?.reject(new Failure("journal_failed", "The service is stopping, so nothing runs."));
    else if (this.#queue.length >= MAX_WAITING) this.#fail([{ entry, done }], "the disk does not keep up");
    else this.#accept(scrubbed(entry, this.#secrets), done);
  }

  #accept(entry: Entry, done: Waiting["done"]): void {
    if (this.denials.count(entry)) {
      done?.resolve();
      return;
    }
    if ("caller" in entry) {
      this.#lastCaller = entry.caller;
      this.quota.charge(entry.caller, Buffer.byteLength(JSON.stringify(entry)) + SEAL_BYTES);
    }
    this.#queue.push({ entry, done });
    this.#writing ??= this.#drain();
  }

  /** Entries that arrive in one turn of the event loop, or while one sync runs, share the next. */
  async #drain(): Promise<void> {
    while (this.#queue.length > 0 || this.#signing.length > 0) {
      await new Promise(setImmediate);
      const signing = this.#signing.splice(0);
      if (this.#queue.length > 0 || !this.#writer.isSigned) await this.#writeBatch(signing.length > 0);
      for (const resolve of signing) resolve();
    }
    this.#writing = undefined;
  }

  async #writeBatch(checkpoint: boolean): Promise<void> {
    const batch = this.#queue.slice(0, MAX_UNSIGNED);
    const entries = batch.map(({ entry }) => entry);
    try {
      const sync = batch.some(({ done }) => done);
      const { taken, lines, signed } = await this.#write(entries, { sync, checkpoint });
      [this.fault, this.#outage] = [undefined, undefined];
      for (const { done } of this.#queue.splice(0, taken)) done?.resolve();
      if (signed) this.#settle();
      if (this.#listeners.size > 0) this.#tell(lines);
    } catch (error) {
      this.#fail(this.#queue.splice(0, batch.length), messageOf(error));
    }
    if (!this.#writer.isSigned) this.#timer ??= setTimeout(this.#onTimer, CHECKPOINT_MS).unref();
  }

  /** On a full disk, it tries again with each piece of the reserve. */
  async #write(...batch: Parameters<Writer["write"]>): ReturnType<Writer["write"]> {
    for (;;) {
      try {
        return await this.#writer.write(...batch);
      } catch (error) {
        if (!["ENOSPC", "EDQUOT"].includes(codeOf(error) ?? "") || this.reserve.release() === undefined) throw error;
      }
    }
  }

  readonly #onTimer = (): void => {
    this.#timer = undefined;
    void this.checkpoint();
  };

  #settle(): void {
    if (this.#lastCaller !== undefined) this.quota.charge(this.#lastCaller, CHECKPOINT_BYTES);
    this.#lastCaller = undefined;
    this.#settling = this.#settling
      .then(() => this.#writer.settle())
      .catch((error) => this.#complain(`The journal's head or size cap is not kept up: ${messageOf(error)}`));
  }

  #tell(lines: string[]): void {
    const records: JournalRecord[] = lines.map((line) => JSON.parse(line));
    for (const record of records.filter((record) => !isBookkeeping(record))) {
      for (const listener of this.#listeners) {
        try {
          listener(record);
        } catch (error) {
          this.#complain(`A listener to the journal failed: ${messageOf(error)}`);
        }
      }
    }
  }

  #fail(lost: Waiting[], cause: string): void {
    this.fault = failure(cause);
    this.#complain(this.fault.message);
    if (!this.#outage && lost.length > 0) {
      this.#outage = { entries: 0, cause };
      this.#writer.notices.push({ kind: "service", event: EVENTS.outage, detail: this.#outage });
    }
    if (this.#outage) this.#outage.entries += lost.length;
    for (const { done } of lost) done?.reject(this.fault);
  }

  /** A full disk fails every call. The log is often on the same disk. */
  #complain(message: string): void {
    if (performance.now() - this.#complained < COMPLAIN_EVERY_MS) return;
    this.#complained = performance.now();
    log("error", message);
  }
}
