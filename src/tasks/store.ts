import fs from "node:fs";
import type { Home } from "../home/home.ts";
import { readStored, writeStored } from "../home/stored.ts";
import { messageOf } from "../lib/errors.ts";
import { namesIn } from "../lib/fs/files.ts";
import { log } from "../lib/log.ts";
import { overflow, type Retention } from "../lib/retention.ts";
import { isOpen, type TaskRecord, type TaskSummary, taskSchema } from "./record.ts";

/** Of finished tasks. */
const RETENTION: Retention = { maxPerOwner: 200, maxCount: 1000, maxBytes: 128 * 1024 * 1024 };

/** Tasks on disk, one file each. */
export class TaskStore {
  #loaded: Map<string, TaskSummary> | undefined;

  constructor(private readonly home: Home) {}

  get #heads(): Map<string, TaskSummary> {
    if (!this.#loaded) {
      this.#loaded = new Map();
      for (const name of namesIn(this.home.state("tasks")).filter((name) => name.endsWith(".json"))) {
        try {
          this.#remember(this.#read(name.slice(0, -5)) as TaskRecord);
        } catch (error) {
          log("warn", `A task is left out. ${messageOf(error)}`);
        }
      }
    }
    return this.#loaded;
  }

  /** The most recently changed first. */
  heads(): TaskSummary[] {
    return [...this.#heads.values()].sort((a, b) => b.updated - a.updated || a.id.localeCompare(b.id));
  }

  head(id: string): TaskSummary | undefined {
    return this.#heads.get(id);
  }

  get(id: string): TaskRecord | undefined {
    return this.#heads.has(id) ? this.#read(id) : undefined;
  }

  /** It is on disk when this returns. */
  save(record: TaskRecord): void {
    writeStored(this.#file(record.id), record);
    this.#remember(record);
    if (!isOpen(record)) this.#prune(record.id);
  }

  #file(id: string): string {
    return this.home.state("tasks", `${id}.json`);
  }

  #read(id: string): TaskRecord | undefined {
    return readStored(this.#file(id), taskSchema);
  }

  #remember({ arguments: _a, text: _t, steps: _s, result: _r, ...head }: TaskRecord): void {
    this.#heads.set(head.id, { ...head, bytes: fs.statSync(this.#file(head.id)).size });
  }

  #prune(spared: string): void {
    const ended = this.heads().filter((head) => !isOpen(head));
    const kept = ended.map(({ id, caller, bytes }) => ({ id, owner: caller.root, bytes }));
    for (const { id } of overflow(kept, RETENTION, spared)) {
      this.#heads.delete(id);
      fs.rmSync(this.#file(id), { force: true });
    }
  }
}
