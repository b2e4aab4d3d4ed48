import { EventEmitter } from "node:events";
import fs from "node:fs";
import * as z from "zod";
import type { RecordStore } from "../../home/record-store.ts";
import { messageOf } from "../../lib/errors.ts";
import { log } from "../../lib/log.ts";
import { MAX_TIMER_MS } from "../../lib/timeout.ts";
import { join, type Label, labelSchema } from "../../trust/labels/labels.ts";
import type { Command, Ending } from "../command.ts";
import { hintsAbout, leftMaskedFile } from "./hints.ts";
import { Terminal } from "./terminal.ts";

/** Output up to this size is held in memory, so that a quick command touches no disk. */
export const MAX_BUFFERED_BYTES = 8000;
/** How much of the output's end is searched for the cause of a failure. */
const TAIL_BYTES = 2000;
/** A named job keeps between this and twice as much of its latest output. */
const RECENT_BYTES = 256 * 1024;
/** It holds that in memory and saves it this often, so that a talkative server does not wear out an SD card. */
const SAVE_MS = 60_000;
const MAX_CHUNKS = 1000;
const DROPPED_NOTE = "Earlier output was dropped: a named job keeps only its latest.";

export const jobSchema = z.object({
  id: z.string(),
  /** The id of the caller (its key, with any sub-grants), and the name that the operator knows it by. */
  owner: z.string(),
  caller: z.string(),
  command: z.string(),
  /** Only a lasting process has one. */
  name: z.string().optional(),
  /** Its output is that of a terminal. */
  tty: z.boolean().optional(),
  /** Its owner has been told that it ended. Only for a named job. */
  told: z.boolean().optional(),
  /** Device time. */
  started: z.number(),
  /** Of its output. */
  label: labelSchema,
  state: z.enum(["running", "exited", "stopped", "interrupted"]),
  seconds: z.number().optional(),
  code: z.number().optional(),
  /** Why it was stopped. */
  reason: z.string().optional(),
  /** What its caller should know beside the output, such as a refused connection. */
  notes: z.array(z.string()),
});

export type JobRecord = z.infer<typeof jobSchema>;

/** A command with its output. It emits `output` for each piece, and `end`. */
export class Job extends EventEmitter {
  bytes = 0;
  /** How much of the output its caller has been shown. */
  shown = 0;
  /** Resolves when the record has its final state. */
  ended: Promise<void> = Promise.resolve();
  /** While it runs in one. */
  terminal: Terminal | undefined;
  /** The output, until it is persisted. A named job's stays here while it runs. */
  #buffered: Buffer[] | undefined;
  #saveTimer: NodeJS.Timeout | undefined;
  #fd: number | undefined;
  #command: Command | undefined;
  #began = 0;
  #tail = "";

  constructor(
    readonly record: JobRecord,
    private readonly store: RecordStore<JobRecord, Job>,
  ) {
    super();
    this.setMaxListeners(0);
  }

  get logFile(): string {
    return this.store.file(this.record.id, "log");
  }

  get running(): boolean {
    return this.record.state === "running";
  }

  /** It runs towards an end that a client may wait for: it neither lasts nor waits for input. */
  get busy(): boolean {
    return this.running && this.record.name === undefined && !this.terminal?.waiting;
  }

  get persisted(): boolean {
    return !this.#buffered;
  }

  get seconds(): number | undefined {
    return this.running ? Math.round((performance.now() - this.#began) / 100) / 10 : this.record.seconds;
  }

  get notes(): string[] {
    return [...this.record.notes, ...(this.#command?.refusals ?? [])];
  }

  /**
   * Collects a command's output, and enforces its limits. `timeoutReason` is the message for a timeout. `noRoom`
   * returns the reason, if that many more bytes may not be stored.
   */
  follow(
    command: Command,
    limits: { time_s: number; output_mb: number },
    timeoutReason: string,
    noRoom: (bytes: number) => string | undefined,
  ): void {
    [this.#command, this.#buffered, this.#began] = [command, [], performance.now()];
    if (this.record.tty) this.terminal = new Terminal(command);
    const timer = Number.isFinite(limits.time_s)
      ? setTimeout(() => command.stop(timeoutReason), Math.min(limits.time_s * 1000, MAX_TIMER_MS))
      : undefined;
    let maxBytes = Math.ceil(limits.output_mb * 1024 * 1024);
    // Output of background processes is still read after the command ends, or they would block, but it is dropped.
    command.onOutput((chunk) => {
      if (!this.running) return;
      if (this.record.name) return this.#appendRecent(chunk, Math.min(RECENT_BYTES, Math.ceil(maxBytes / 2)));
      if (this.bytes + chunk.length > maxBytes)
        void command.stop(`its output passed your limit of ${limits.output_mb} MB`);
      try {
        const why = this.bytes + chunk.length > MAX_BUFFERED_BYTES ? noRoom(chunk.length) : undefined;
        if (why) {
          maxBytes = Math.min(maxBytes, Math.max(this.bytes, MAX_BUFFERED_BYTES));
          void command.stop(why);
        }
        this.#append(chunk.subarray(0, maxBytes - this.bytes));
      } catch (error) {
        void command.stop(`its output could not be stored (${messageOf(error)})`);
      }
    });
    this.ended = command.ended.then((ending) => {
      clearTimeout(timer);
      this.record.notes.push(...hintsAbout(command, `${this.record.command}\n${this.#tail}`, ending.code));
      const isHalfDone = ending.code === 0 && leftMaskedFile(this.#tail);
      this.#end(isHalfDone ? { code: 1 } : ending);
    });
  }

  /** Writes the job to disk, so that it outlives its call. */
  persist(): void {
    if (!this.#buffered) return;
    this.store.write(this.record);
    fs.writeFileSync(this.logFile, Buffer.concat(this.#buffered), { mode: 0o600 });
    if (this.running && this.record.name) return;
    if (this.running) this.#fd = fs.openSync(this.logFile, "a");
    this.#buffered = undefined;
  }

  raiseLabel(label: Label): void {
    const before = JSON.stringify(this.record.label);
    this.record.label = join(this.record.label, label);
    if (JSON.stringify(this.record.label) !== before) this.store.write(this.record);
  }

  /** Records that its owner knows that it has ended. */
  markTold(): void {
    if (this.running || this.record.told !== false) return;
    this.record.told = true;
    this.#save();
  }

  read(start: number, end: number): Buffer {
    if (this.#buffered) return Buffer.concat(this.#buffered).subarray(start, end);
    const buffer = Buffer.alloc(Math.max(0, Math.min(end, this.bytes) - start));
    if (buffer.length === 0) return buffer;
    const fd = fs.openSync(this.logFile, "r");
    try {
      return buffer.subarray(0, fs.readSync(fd, buffer, { position: start }));
    } finally {
      fs.closeSync(fd);
    }
  }

  /** Ends it and every process that it started. */
  async stop(why: string): Promise<void> {
    await this.#command?.stop(why);
    await this.ended;
  }

  #append(chunk: Buffer): void {
    if (chunk.length === 0) return;
    if (this.bytes + chunk.length > MAX_BUFFERED_BYTES) this.persist();
    if (this.#fd === undefined) this.#buffered?.push(chunk);
    else fs.appendFileSync(this.#fd, chunk);
    this.#count(chunk);
  }

  #appendRecent(chunk: Buffer, keep: number): void {
    const chunks = this.#buffered ?? [];
    chunks.push(chunk);
    const total = this.bytes + chunk.length;
    if (total > 2 * keep || chunks.length > MAX_CHUNKS) {
      const all = Buffer.concat(chunks);
      // The cut falls between lines, unless that would leave little.
      const cut = total > 2 * keep ? total - keep + all.subarray(-keep, -keep / 2).indexOf("\n") + 1 : 0;
      this.#buffered = [Buffer.from(all.subarray(cut))];
      [this.bytes, this.shown] = [this.bytes - cut, Math.max(0, this.shown - cut)];
      if (cut > 0 && !this.record.notes.includes(DROPPED_NOTE)) this.record.notes.push(DROPPED_NOTE);
    }
    this.#saveTimer ??= setTimeout(() => this.#save(), SAVE_MS).unref();
    this.#count(chunk);
  }

  #count(chunk: Buffer): void {
    this.bytes += chunk.length;
    this.#tail = (this.#tail + chunk.subarray(-TAIL_BYTES)).slice(-TAIL_BYTES);
    this.emit("output");
  }

  #end({ code, stopped, interrupted }: Ending): void {
    const state = interrupted ? "interrupted" : stopped ? "stopped" : "exited";
    Object.assign(this.record, { seconds: this.seconds, notes: this.notes, state, code, reason: stopped });
    [this.#command, this.terminal] = [undefined, undefined];
    if (this.persisted || this.record.name) this.#save();
    this.emit("end");
  }

  #save(): void {
    clearTimeout(this.#saveTimer);
    this.#saveTimer = undefined;
    try {
      if (this.#fd !== undefined) fs.closeSync(this.#fd);
      this.#fd = undefined;
      if (this.persisted) this.store.write(this.record);
      else this.persist();
    } catch (error) {
      log("warn", `Cannot record job ${this.record.id}: ${messageOf(error)}`);
    }
  }
}
