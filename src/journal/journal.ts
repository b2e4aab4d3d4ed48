import { setTimeout as sleep } from "node:timers/promises";
import type { Secrets } from "../home/secrets.ts";
import { codeOf, Failure, messageOf } from "../lib/errors.ts";
import { log } from "../lib/log.ts";
import { Mutex } from "../lib/mutex.ts";
import type { Identity } from "../trust/keys.ts";
import { type Head, MAX_UNSIGNED } from "./checkpoint.ts";
import { Denials, Refusals } from "./counters.ts";
import { JournalQuota } from "./quota.ts";
import { type Entry, EVENTS, isBookkeeping, type JournalRecord } from "./record.ts";
import { Reserve } from "./reserve.ts";
import { scrubbed } from "./scrub.ts";
import { type JournalOptions, Writer } from "./writer.ts";

/** The longest that a record stays unsigned. Each checkpoint costs two syncs, which wear out an SD card. */
const CHECKPOINT_MS = 5000;
const LOG_INTERVAL_MS = 60_000;
/** The queue fills when the disk stalls. Further entries are refused. */
const MAX_QUEUED = 50_000;
/** The longest that a caller over its quota is made to wait. One that would wait longer is refused. */
const MAX_DELAY_MS = 10_000;
/** For the quota: what a line adds to its entry (number, time and digests), and the size of a checkpoint. */
const LINE_OVERHEAD_BYTES = 120;
const CHECKPOINT_BYTES = 400;

interface QueuedEntry {
  entry: Entry;
  /** Absent for an entry that nobody waits for. */
  done?: { resolve(): void; reject(error: Failure): void };
}

/**
 * The audit log, which only the holder of the home's lock opens. An entry is scrubbed of secrets (scrub.ts), queued,
 * numbered and hash-chained into a record (writer.ts), and appended to a file (store.ts). A checkpoint is a record in
 * which the device signs the chain so far, and the head is a signed file that names the latest checkpoint.
 */
export class Journal {
  readonly refusals = new Refusals((entry) => this.note(entry));
  readonly denials = new Denials(
    (entry) => this.note(entry),
    (caller) => this.quota.waitMs(caller) > 0 || this.reserve.room !== "anything",
  );
  readonly quota: JournalQuota;
  readonly reserve: Reserve;
  /** Why the last write failed, until one succeeds. */
  fault: Failure | undefined;
  readonly #writer: Writer;
  readonly #listeners = new Set<(record: JournalRecord) => void>();
  readonly #queue: QueuedEntry[] = [];
  #writing: Promise<void> | undefined;
  /** Orders the work that follows each checkpoint. */
  readonly #housekeeping = new Mutex();
  #timer: NodeJS.Timeout | undefined;
  /** Resolve the promises of the calls to `checkpoint` that are pending. */
  readonly #checkpointWaiters: (() => void)[] = [];
  /** Counts the entries that were not written, for the record that says so. */
  #outage: { entries: number; cause: string } | undefined;
  #lastLogged = Number.NEGATIVE_INFINITY;
  #closed = false;
  /** The caller whose quota is charged for the next checkpoint. */
  #lastCaller: string | undefined;

  /** Also advances the clock to the time of the last record. It opens even if the files are damaged. */
  constructor(private readonly options: JournalOptions & { secrets: Secrets }) {
    this.#writer = new Writer(options);
    this.quota = new JournalQuota(options.home, options.clock, options.cap);
    this.reserve = new Reserve(options.home.state("reserve"));
  }

  /** Resolves once the entry is on disk. If it rejects, the chain has not advanced. */
  async append(entry: Entry): Promise<void> {
    // The gate throttles calls. But one call can open any number of connections, so those are throttled here.
    if (entry.kind === "effect" && this.quota.waitMs(entry.caller) > 0 && !(await this.waitForQuota(entry.caller))) {
      const next = "Try again later. The operator can raise journal.maxMiB.";
      throw new Failure("rate_limited", `You have used your share of the journal for one day. ${next}`);
    }
    return new Promise((resolve, reject) => this.#enqueue(entry, { resolve, reject }));
  }

  /** Waits until a caller over its quota may continue. Resolves with false as soon as that would take too long. */
  async waitForQuota(caller: string): Promise<boolean> {
    const deadline = performance.now() + MAX_DELAY_MS;
    for (let wait = this.quota.waitMs(caller); wait > 0; wait = this.quota.waitMs(caller)) {
      if (performance.now() + wait > deadline) return false;
      await sleep(wait);
    }
    return true;
  }

  /** Queues an entry without waiting for it. It reaches the disk with the next sync. */
  note(entry: Entry): void {
    this.#enqueue(entry);
  }

  /** Calls a listener with each written record, except those that only serve verification. Call the result to stop. */
  subscribe(listener: (record: JournalRecord) => void): () => void {
    this.#listeners.add(listener);
    return () => void this.#listeners.delete(listener);
  }

  /** Signs all that was written so far, if the disk allows, and returns the head. */
  async checkpoint(): Promise<Head> {
    await new Promise<void>((resolve) => {
      this.#checkpointWaiters.push(resolve);
      this.#writing ??= this.#drain();
    });
    return this.#housekeeping.run(() => this.#writer.head);
  }

  /** Switches to the device's new key. Its first checkpoint names the old key, so earlier records still verify. */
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

  #enqueue(raw: Entry, done?: QueuedEntry["done"]): void {
    if (this.#closed)
      return void done?.reject(new Failure("journal_failed", "The service is stopping, so nothing runs."));
    if (this.#queue.length >= MAX_QUEUED) return void this.#fail([{ entry: raw, done }], "the disk does not keep up");
    const entry = scrubbed(raw, this.options.secrets);
    if (this.denials.count(entry)) return void done?.resolve();
    if ("caller" in entry) {
      this.#lastCaller = entry.caller;
      this.quota.charge(entry.caller, Buffer.byteLength(JSON.stringify(entry)) + LINE_OVERHEAD_BYTES);
    }
    this.#queue.push({ entry, done });
    this.#writing ??= this.#drain();
  }

  /** Group commit: entries that arrive in one turn of the event loop, or during a sync, share the next sync. */
  async #drain(): Promise<void> {
    while (this.#queue.length > 0 || this.#checkpointWaiters.length > 0) {
      await new Promise(setImmediate);
      const checkpointWaiters = this.#checkpointWaiters.splice(0);
      if (this.#queue.length > 0 || !this.#writer.isSigned) await this.#writeBatch(checkpointWaiters.length > 0);
      for (const resolve of checkpointWaiters) resolve();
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
      if (signed) this.#afterCheckpoint();
      if (this.#listeners.size > 0) this.#notify(lines);
    } catch (error) {
      this.#fail(this.#queue.splice(0, batch.length), messageOf(error));
    }
    if (!this.#writer.isSigned) this.#timer ??= setTimeout(this.#onTimer, CHECKPOINT_MS).unref();
  }

  /** On a full disk, frees the reserved space piece by piece and retries. */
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

  #afterCheckpoint(): void {
    if (this.#lastCaller !== undefined) this.quota.charge(this.#lastCaller, CHECKPOINT_BYTES);
    this.#lastCaller = undefined;
    this.#housekeeping
      .run(() => this.#writer.afterCheckpoint())
      .catch((error) => this.#logError(`The journal's head or size cap is not kept up: ${messageOf(error)}`));
  }

  #notify(lines: string[]): void {
    const records: JournalRecord[] = lines.map((line) => JSON.parse(line));
    for (const record of records.filter((record) => !isBookkeeping(record))) {
      for (const listener of this.#listeners) {
        try {
          listener(record);
        } catch (error) {
          this.#logError(`A listener to the journal failed: ${messageOf(error)}`);
        }
      }
    }
  }

  #fail(lost: QueuedEntry[], cause: string): void {
    const next = "The operator must free or mend the disk.";
    this.fault = new Failure("journal_failed", `The journal cannot be written (${cause}), so nothing runs. ${next}`);
    this.#logError(this.fault.message);
    if (!this.#outage && lost.length > 0) {
      this.#outage = { entries: 0, cause };
      this.#writer.notices.push({ kind: "service", event: EVENTS.outage, detail: this.#outage });
    }
    if (this.#outage) this.#outage.entries += lost.length;
    for (const { done } of lost) done?.reject(this.fault);
  }

  /** Rate-limited, because a full disk fails every call and the log is often on the same disk. */
  #logError(message: string): void {
    if (performance.now() - this.#lastLogged < LOG_INTERVAL_MS) return;
    this.#lastLogged = performance.now();
    log("error", message);
  }
}
