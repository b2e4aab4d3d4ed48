// Turns entries into numbered, hash-chained records, and signs them with checkpoints (checkpoint.ts).
import path from "node:path";
import type { Home } from "../home/home.ts";
import type { Clock } from "../lib/clock.ts";
import { syncFolder } from "../lib/fs/files.ts";
import type { Identity } from "../trust/keys.ts";
import {
  type Head,
  headFile,
  MARK_LENGTH,
  MAX_UNSIGNED,
  markOf,
  readHead,
  signCheckpoint,
  signHead,
  writeHead,
} from "./checkpoint.ts";
import { type Entry, EVENTS, seal } from "./record.ts";
import { type Chain, resume } from "./resume.ts";
import { Store } from "./store.ts";

export interface JournalOptions {
  home: Home;
  identity: Identity;
  /** The `x` of the key that the device had before. */
  former?: string;
  clock: Clock;
  /** The size cap, in bytes. */
  cap(): number;
}

export class Writer {
  /** Entries about the journal itself. They go first, and a failed write does not lose them. */
  readonly notices: Entry[];
  readonly #clock: Clock;
  readonly #headFile: string;
  readonly #store: Store;
  #signer: Identity;
  #succeeds: string | undefined;
  #chain: Chain;
  #isNew: boolean;
  /** The callers' keys that are recorded in the newest file. The file's size bounds their number. */
  #keys = new Set<string>();
  #expired: string[] = [];

  /** Also advances the clock to the time of the last record. */
  constructor({ home, identity, former, clock, cap }: JournalOptions) {
    [this.#clock, this.#signer, this.#headFile] = [clock, identity, headFile(home)];
    if (former && readHead(this.#headFile)?.key === former) this.#succeeds = former;
    const keys = [identity.jwk.x, ...(this.#succeeds ? [this.#succeeds] : [])];
    const { chain, time, ending, notices, isNew } = resume(home.state("journal"), this.#headFile, keys);
    [this.#chain, this.notices, this.#isNew] = [chain, notices, isNew];
    this.#store = new Store(home.state("journal"), cap, ending);
    clock.set(Date.parse(time) || 0);
  }

  /** Whether a checkpoint would have nothing to add. */
  get isSigned(): boolean {
    return this.#chain.marks === "" && this.notices.length === 0 && !this.#succeeds;
  }

  get head(): Head {
    return signHead(this.#signer, this.#chain.anchor);
  }

  rekey(next: Identity): void {
    [this.#succeeds, this.#signer] = [this.#signer.jwk.x, next];
  }

  /** Writes as many entries as come before the next checkpoint. If it rejects, the chain has not advanced. */
  async write(
    entries: readonly Entry[],
    wanted: { sync: boolean; checkpoint: boolean },
  ): Promise<{ taken: number; lines: string[]; signed: boolean }> {
    if (this.#isNew) {
      // The head comes before the first record, so that records without a head are always a fault.
      await writeHead(this.#headFile, this.head);
      syncFolder(path.dirname(this.#headFile));
      this.#isNew = false;
    }
    const store = this.#prepared();
    const time = new Date(this.#clock.now()).toISOString();
    const chain = { ...this.#chain };
    const lines: string[] = [];
    let { room } = store;
    const add = (entry: Entry): void => {
      const { line, ...end } = seal(chain.end, time, entry);
      chain.end = end;
      chain.marks += markOf(line);
      room -= Buffer.byteLength(line);
      lines.push(line);
    };
    const isDue = (): boolean => room <= 0 || chain.marks.length >= MAX_UNSIGNED * MARK_LENGTH;

    if (store.isEmpty && chain.end.seq > 0) add({ kind: "file", previous: chain.end.hash });
    const noticeCount = this.notices.length;
    for (const notice of this.notices) add(notice);
    let taken = 0;
    for (const entry of entries) {
      if (taken > 0 && isDue()) break;
      for (const part of this.#withKey(entry)) add(part);
      taken++;
    }
    const signed = wanted.checkpoint || isDue();
    const expired = signed ? store.expired() : undefined;
    const succeeds = this.#succeeds;
    if (expired) {
      const { anchor, end, marks } = chain;
      const first = Math.max(anchor.first, expired.first);
      add(signCheckpoint(this.#signer, time, { after: anchor.seq, upTo: end.hash, marks, first, succeeds }));
      [chain.anchor, chain.marks] = [{ ...chain.end, time, first }, ""];
    }
    try {
      await store.append(lines.join(""), wanted.sync || signed);
    } catch (error) {
      this.#keys.clear();
      throw error;
    }
    this.#chain = chain;
    this.notices.splice(0, noticeCount);
    if (expired) this.#expired = expired.files;
    if (expired && succeeds) this.#succeeds = undefined;
    return { taken, lines, signed };
  }

  /** Once a checkpoint is on disk: removes expired files, and updates the head file. No call waits for this. */
  async afterCheckpoint(): Promise<void> {
    await this.#store.remove(this.#expired.splice(0));
    await writeHead(this.#headFile, this.head);
  }

  close(): void {
    this.#store.close();
  }

  /** A full file is rotated only after a checkpoint, so that each file verifies without those before it. */
  #prepared(): Store {
    const store = this.#store;
    const { end, marks } = this.#chain;
    const disturbed = store.wasTamperedWith();
    if (disturbed) this.notices.push({ kind: "service", event: EVENTS.disturbed });
    if (disturbed || (store.room <= 0 && marks === "")) store.rotate();
    store.prepare(end.seq + 1);
    if (store.isEmpty) this.#keys.clear();
    return store;
  }

  /** A caller's key is written once in each file rather than in each record. */
  #withKey(entry: Entry): Entry[] {
    if (!("proof" in entry) || !entry.proof?.key) return [entry];
    const { key, ...proof } = entry.proof;
    const keyEntries: Entry[] = this.#keys.has(key) ? [] : [{ kind: "key", key }];
    this.#keys.add(key);
    return [...keyEntries, { ...entry, proof }];
  }
}
