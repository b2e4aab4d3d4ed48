import { EventEmitter } from "node:events";
import fs from "node:fs";
import * as z from "zod";
import type { RecordStore } from "../../home/record-store.ts";
import { messageOf } from "../../lib/errors.ts";
import { log } from "../../lib/log.ts";
import { MAX_TIMER_MS } from "../../lib/timeout.ts";
import { labelSchema } from "../../trust/labels/labels.ts";
import type { Command, Ending } from "../command.ts";
import { hintsAbout } from "./hints.ts";

/** Output up to this size is held in memory, so that a quick command touches no disk. */
export const MAX_BUFFERED_BYTES = 8000;
/** How much of the output's end is searched for the cause of a failure. */
const TAIL_BYTES = 2000;

export const jobSchema = z.object({
  id: z.string(),
  /** The id of the caller (its key, with any sub-grants), and the name that the operator knows it by. */
  owner: z.string(),
  caller: z.string(),
  command: z.string(),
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
  /** The output, until it is persisted. */
  #buffered: Buffer[] | undefined;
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
    const timer = setTimeout(() => command.stop(timeoutReason), Math.min(limits.time_s * 1000, MAX_TIMER_MS));
    let maxBytes = Math.ceil(limits.output_mb * 1024 * 1024);
    // Output of background processes is still read after the command ends, or they would block, but it is dropped.
    command.streams.output.on("data", (chunk: Buffer) => {
      if (!this.running) return;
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
      this.record.notes.push(...hintsAbout(command, `${this.record.command} ${this.#tail}`, ending.code));
      this.#end(ending);
    });
  }

  /** Writes the job to disk, so that it outlives its call. */
  persist(): void {
    if (!this.#buffered) return;
    this.store.write(this.record);
    fs.writeFileSync(this.logFile, Buffer.concat(this.#buffered), { mode: 0o600 });
    if (this.running) this.#fd = fs.openSync(this.logFile, "a");
    this.#buffered = undefined;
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
    this.bytes += chunk.length;
    this.#tail = (this.#tail + chunk.subarray(-TAIL_BYTES)).slice(-TAIL_BYTES);
    this.emit("output");
  }

  #end({ code, stopped, interrupted }: Ending): void {
    const state = interrupted ? "interrupted" : stopped ? "stopped" : "exited";
    Object.assign(this.record, { seconds: this.seconds, notes: this.notes, state, code, reason: stopped });
    this.#command = undefined;
    try {
      if (this.#fd !== undefined) fs.closeSync(this.#fd);
      if (this.persisted) this.store.write(this.record);
    } catch (error) {
      log("warn", `Cannot record the end of job ${this.record.id}: ${messageOf(error)}`);
    }
    this.emit("end");
  }
}
