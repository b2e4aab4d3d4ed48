import fs from "node:fs";
import { promisify } from "node:util";
import type { Clock } from "../home/clock.ts";
import { makeFolder, syncFolder } from "../home/files.ts";
import type { Home } from "../home/home.ts";
import { log } from "../home/log.ts";
import { Failure, messageOf } from "../trust/errors.ts";
import { blocksBefore, fileFor, filesOf, linesIn } from "./lines.ts";
import { type Entry, GENESIS, type JournalRecord, type Link, parseRecord, seal } from "./record.ts";

const fdatasync = promisify(fs.fdatasync);

interface Waiting {
  entry: Entry;
  /** Absent for an entry that nobody waits for. */
  done?: { resolve(): void; reject(error: Failure): void };
}

/** The writer of the hash chain. Only the holder of the home's lock opens it. */
export class Journal {
  readonly #clock: Clock;
  readonly #scrub: (entry: Entry) => Entry;
  readonly #fd: number;
  readonly #listeners = new Set<(record: JournalRecord) => void>();
  #end: Link = GENESIS;
  #size: number;
  #queue: Waiting[] = [];
  #writing: Promise<void> | undefined;

  /** Also sets the clock to go on from the last record. */
  constructor(home: Home, clock: Clock, scrub: (entry: Entry) => Entry) {
    this.#clock = clock;
    this.#scrub = scrub;
    const folder = home.state("journal");
    const file = filesOf(folder).at(-1) ?? fileFor(folder, 1);
    makeFolder(folder);
    this.#fd = fs.openSync(file, "a+", 0o600);
    syncFolder(folder);
    const [block] = blocksBefore(folder);
    const { text: line = "", end = 0 } = (block && linesIn(block).findLast(({ whole }) => whole)) ?? {};
    const last = parseRecord(line);
    if (end > 0 && !last) throw new Failure("journal_broken", `The last record in ${file} is damaged.`);
    if (last) {
      this.#end = last;
      clock.set(Date.parse(last.time));
    }
    this.#size = end;
    fs.ftruncateSync(this.#fd, end);
  }

  /** Resolves once the entry is on disk. If it rejects, the chain has not advanced. */
  append(entry: Entry): Promise<void> {
    return new Promise((resolve, reject) => this.#enqueue({ entry, done: { resolve, reject } }));
  }

  /** Writes an entry that nothing waits for. It reaches the disk with the next sync. */
  note(entry: Entry): void {
    this.#enqueue({ entry });
  }

  /** Tells a listener of each record once it is written. Returns the function that ends this. */
  subscribe(listener: (record: JournalRecord) => void): () => void {
    this.#listeners.add(listener);
    return () => void this.#listeners.delete(listener);
  }

  async close(): Promise<void> {
    await this.#writing;
    await fdatasync(this.#fd);
    fs.closeSync(this.#fd);
  }

  #enqueue(waiting: Waiting): void {
    this.#queue.push(waiting);
    this.#writing ??= this.#drain();
  }

  /** Entries that arrive while one sync runs share the next. */
  async #drain(): Promise<void> {
    await Promise.resolve();
    while (this.#queue.length > 0) {
      const batch = this.#queue.splice(0);
      try {
        await this.#write(batch);
        for (const { done } of batch) done?.resolve();
      } catch (error) {
        const message = `The journal cannot be written (${messageOf(error)}), so nothing runs. The operator must free or mend the disk.`;
        log("error", message);
        for (const { done } of batch) done?.reject(new Failure("journal_failed", message));
      }
    }
    this.#writing = undefined;
  }

  async #write(batch: Waiting[]): Promise<void> {
    const time = new Date(this.#clock.now()).toISOString();
    let end = this.#end;
    const lines = batch.map(({ entry }) => {
      const sealed = seal(end, time, this.#scrub(entry));
      end = sealed;
      return sealed.line;
    });
    const bytes = Buffer.from(lines.join(""));
    try {
      fs.writeFileSync(this.#fd, bytes);
      if (batch.some(({ done }) => done)) await fdatasync(this.#fd);
    } catch (error) {
      fs.ftruncateSync(this.#fd, this.#size);
      throw error;
    }
    this.#end = end;
    this.#size += bytes.length;
    for (const listener of this.#listeners) for (const line of lines) listener(JSON.parse(line));
  }
}
