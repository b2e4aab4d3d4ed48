// Checks a journal line by line against its hash chain, its checkpoints and its signed heads.
import { jwkOf } from "../../trust/keys.ts";
import { type Head, MARK_LENGTH, MAX_UNSIGNED, markOf, signedSeq, verifyCheckpoint } from "../checkpoint.ts";
import { type Checkpoint, chainsFrom, GENESIS, type JournalRecord, type Link, parseRecord } from "../record.ts";

const MAX_MARKS = 2 * MAX_UNSIGNED;
const MAX_SIGNERS = 1000;
const MAX_LISTED = 20;

export interface Fault {
  /** The first record that it concerns. */
  seq: number;
  message: string;
}

/** "Record 3 was" or "Records 3 to 9 were". */
export const were = (from: number, to = from): string =>
  to > from ? `Records ${from} to ${to} were` : `Record ${from} was`;

/** One change breaks the records around it too, so only the first fault between two checkpoints is reported. */
class Faults {
  /** All that were found, also those beyond the list. */
  count = 0;
  #listed: Fault[] = [];
  #pending: Fault | undefined;

  get any(): boolean {
    return this.count > 0 || this.#pending !== undefined;
  }

  /** A fault that is known to start at this record. */
  exact(seq: number, message: string): Fault {
    const fault = { seq, message };
    if (!this.#pending || seq < this.#pending.seq) this.#pending = fault;
    return fault;
  }

  /** A fault somewhere in a range of records. An exact one explains it better. */
  rewritten(from: number, to: number, why: string, scope = ""): void {
    this.#pending ??= { seq: from, message: `${were(from, to)} rewritten${scope}: ${why}.` };
  }

  /** A fault that is reported whatever else was found. */
  add(fault: Fault): void {
    this.count++;
    this.#listed = [...this.#listed, fault].sort((a, b) => a.seq - b.seq).slice(0, MAX_LISTED);
  }

  atCheckpoint(): void {
    if (this.#pending) this.add(this.#pending);
    this.#pending = undefined;
  }

  list(): Fault[] {
    this.atCheckpoint();
    return this.#listed;
  }
}

/** Finds the first record whose short digest (mark) differs from the signed one, and says what happened to it. */
function difference(signed: string[], found: string[]): { index: number; how: string } | undefined {
  const index = [...signed, undefined].findIndex((mark, at) => mark !== found[at]);
  if (index < 0) return undefined;
  const [wanted, there] = [signed[index], found[index]];
  const belongs = there === undefined || signed.includes(there, index);
  if (wanted === undefined || found.includes(wanted, index)) return { index, how: belongs ? "reordered" : "inserted" };
  return { index, how: belongs ? "removed" : "changed" };
}

export class Audit {
  readonly faults = new Faults();
  /** The numbers of the oldest and the newest record. */
  oldest = 0;
  newest = 0;
  /** The number of the newest checkpoint. */
  signed = 0;
  /** The oldest record that the size cap has left, as the device signed it. */
  #first = 1;
  #before: Link = GENESIS;
  /** How many lines since the last record could not be parsed. */
  #unparsed = 0;
  #gap: { fault: Fault; to: number } | undefined;
  #marks: string[] = [];
  /** Each run of checkpoints by one key. */
  readonly #signers: { key: string; succeeds?: string; from: number }[] = [];

  constructor(private readonly heads: Head[]) {}

  take(line: string): JournalRecord | undefined {
    const record = parseRecord(line);
    if (!record) {
      const seq = this.newest + ++this.#unparsed;
      if (this.newest > 0) this.faults.exact(seq, `${were(seq)} changed: its line is not a record.`);
      return undefined;
    }
    if (this.oldest === 0) this.#start(record);
    const previous = this.#before.hash;
    this.#link(record, line);
    const from = Math.max(this.signed + 1, this.oldest);
    const valid = record.kind === "checkpoint" && this.#checkpoint(record, previous);
    if (record.kind !== "checkpoint" && this.#marks.length < MAX_MARKS) this.#marks.push(markOf(line));
    // Once the hashes were recomputed, every later one differs too.
    if (this.heads.some(({ seq, hash }) => seq === record.seq && hash !== record.hash) && !(valid && this.faults.any)) {
      this.faults.rewritten(from, record.seq, "the signed head does not match", ", or some before");
    }
    if (record.kind === "checkpoint") this.faults.atCheckpoint();
    return record;
  }

  /** The oldest file starts with the hash of the record before it. */
  #start(record: JournalRecord): void {
    const { seq } = record;
    this.oldest = Math.max(1, seq - this.#unparsed);
    this.newest = this.oldest - 1;
    if (this.#unparsed > 0) this.faults.exact(this.oldest, `${were(this.oldest)} changed: its line is not a record.`);
    if (record.kind === "file") this.#before = { seq: seq - 1, hash: record.previous };
  }

  #link(record: JournalRecord, line: string): void {
    const { seq } = record;
    const next = this.newest + 1;
    if (seq > next + this.#unparsed) {
      this.#gap = { fault: this.faults.exact(next, `${were(next, seq - 1)} removed.`), to: seq - 1 };
    } else if (seq < next) {
      const gap = this.#gap;
      if (gap && seq >= gap.fault.seq && seq <= gap.to) gap.fault.message = `${were(gap.fault.seq)} reordered.`;
      else this.faults.exact(next, `${were(next)} reordered: a record numbered ${seq} stands in its place.`);
    } else if (seq === this.#before.seq + 1 && !chainsFrom(this.#before, line)) {
      this.faults.exact(seq, `${were(seq)} changed.`);
    }
    [this.#before, this.newest, this.#unparsed] = [record, Math.max(this.newest, seq), 0];
  }

  #checkpoint(record: JournalRecord & Checkpoint, previous: string): boolean {
    const [found, from] = [this.#marks.splice(0), Math.max(this.signed + 1, this.oldest)];
    if (!verifyCheckpoint(record)) {
      this.faults.rewritten(from, record.seq, "the signature of their checkpoint does not hold");
      this.signed = record.seq;
      return false;
    }
    const { after, key, succeeds } = record;
    const marks = record.marks.match(new RegExp(`.{${MARK_LENGTH}}`, "g")) ?? [];
    const changed = after + 1 === from ? difference(marks, found) : undefined;
    if (changed) {
      const seq = from + changed.index;
      this.faults.exact(seq, `${were(seq)} ${changed.how}.`);
    } else if (after >= from) {
      this.faults.rewritten(from, after, "their checkpoint is gone");
    } else if (record.upTo !== previous && !this.faults.any) {
      this.faults.rewritten(from, record.seq, "their hashes are not those that were signed");
    }
    this.signed = signedSeq(record);
    this.#first = Math.max(this.#first, record.first);
    if (this.#signers.at(-1)?.key !== key && this.#signers.push({ key, succeeds, from }) > MAX_SIGNERS) {
      throw new Error(`The checkpoints have over ${MAX_SIGNERS} signers, so this is no device's journal.`);
    }
    return true;
  }

  /** The checks that need the whole journal. Returns the device's key and its predecessors. */
  finish(deviceKey: string): Set<string> {
    const { faults, oldest } = this;
    const end = this.newest + this.#unparsed;
    if (oldest === 0 && end > 0) faults.exact(1, `${were(1, end)} changed: no line is a record.`);
    if (this.#marks.length >= MAX_MARKS) {
      faults.rewritten(this.signed + 1, end, "their checkpoints are gone");
    }
    const trusted = new Set([deviceKey]);
    let foreign: Fault | undefined;
    for (const { key, succeeds, from } of this.#signers.toReversed()) {
      const message = `Record ${from} and those after it are signed by another key, ${jwkOf(key).kid}.`;
      if (!trusted.has(key)) foreign = { seq: from, message };
      else if (succeeds) trusted.add(succeeds);
    }
    if (foreign) faults.add(foreign);

    const first = Math.max(this.#first, ...this.heads.map((head) => head.first));
    if (oldest > first)
      faults.add({ seq: first, message: `${were(first, oldest - 1)} removed, and not by the size cap.` });
    const reach = Math.max(0, ...this.heads.map(({ seq }) => seq));
    if (reach > end) {
      const seq = Math.max(end + 1, first);
      faults.add({ seq, message: `${were(seq, reach)} cut off: the signed head is at record ${reach}.` });
    }
    return trusted;
  }
}
