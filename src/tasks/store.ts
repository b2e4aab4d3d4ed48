import fs from "node:fs";
import { namesIn } from "../home/files.ts";
import type { Home } from "../home/home.ts";
import { log } from "../home/log.ts";
import { readStored, writeStored } from "../home/stored.ts";
import { messageOf } from "../trust/errors.ts";
import { isOpen, type TaskHead, type TaskRecord, taskSchema } from "./record.ts";

/** Finished tasks beyond any of these are removed, the oldest first. */
const MOST_FOR_A_KEY = 200;
const MOST_TASKS = 1000;
const MOST_BYTES = 128 * 1024 * 1024;

/** Tasks on disk, one file each. */
export class TaskStore {
  #loaded: Map<string, TaskHead> | undefined;

  constructor(private readonly home: Home) {}

  get #heads(): Map<string, TaskHead> {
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
  heads(): TaskHead[] {
    return [...this.#heads.values()].sort((a, b) => b.updated - a.updated || a.id.localeCompare(b.id));
  }

  head(id: string): TaskHead | undefined {
    return this.#heads.get(id);
  }

  get(id: string): TaskRecord | undefined {
    return this.#heads.has(id) ? this.#read(id) : undefined;
  }

  /** It is on disk when this returns. */
  save(record: TaskRecord): void {
    writeStored(this.#file(record.id), record);
    this.#remember(record);
    if (!isOpen(record)) this.#prune();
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

  #prune(): void {
    const counts = new Map<string, number>();
    let [count, bytes] = [0, 0];
    for (const head of this.heads().filter((head) => !isOpen(head))) {
      const own = (counts.get(head.caller.root) ?? 0) + 1;
      if (own <= MOST_FOR_A_KEY && count < MOST_TASKS && bytes + head.bytes <= MOST_BYTES) {
        counts.set(head.caller.root, own);
        [count, bytes] = [count + 1, bytes + head.bytes];
      } else {
        this.#heads.delete(head.id);
        fs.rmSync(this.#file(head.id), { force: true });
      }
    }
  }
}
