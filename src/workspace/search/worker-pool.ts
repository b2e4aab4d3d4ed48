// The worker threads of file_search. They start on first use, and are terminated if a pattern takes too long.

import source from "worker:./search.worker.ts";
import { Worker } from "node:worker_threads";
import { Failure } from "../../lib/errors.ts";
import { KeyedMutex } from "../../lib/mutex.ts";

const MAX_WORKERS = 8;
const IDLE_MS = 5 * 60_000;
const WATCHDOG_MS = 250;
/** A worker that makes no progress for this many checks in a row is stuck in its regular expression. */
const MAX_MISSED_HEARTBEATS = 8;

export interface Batch {
  files: { fd: number; size: number }[];
  pattern: RegExp;
  encoding: string | undefined;
  context: number;
  /** The first hit to report, and about how many bytes of them. The rest are only counted. */
  offset: number;
  bytesLeft: number;
}

export interface Hit {
  line: number;
  text: string;
  above: string[];
  below: string[];
}

/** An event about one file of a batch. With neither `hit` nor `skipped`, the worker has just begun the file. */
interface FileEvent {
  file: number;
  hit?: Hit;
  skipped?: "binary" | "undecodable" | "unreadable";
}

export type Report = FileEvent | "done";
export type Outcome = "done" | "stuck" | "timeout" | "cancelled";

const counter = (): Int32Array => new Int32Array(new SharedArrayBuffer(4));

class SearchWorker {
  readonly #shared = { heartbeat: counter(), hits: counter() };
  readonly #worker = new Worker(source, { eval: true, workerData: this.#shared, execArgv: [] });
  ended = false;

  constructor() {
    this.#worker.on("error", () => void this.end()).unref();
  }

  get hits(): number {
    return Atomics.load(this.#shared.hits, 0);
  }

  reset(): void {
    Atomics.store(this.#shared.hits, 0, 0);
  }

  /** Once this settles the worker no longer touches the batch's files. */
  async run(
    batch: Batch,
    deadline: number,
    signal: AbortSignal,
    onEvent: (event: FileEvent) => void,
  ): Promise<Outcome> {
    let watchdog: NodeJS.Timeout | undefined;
    const outcome = await new Promise<Outcome>((resolve) => {
      let [heartbeat, missed] = [0, 0];
      watchdog = setInterval(() => {
        const now = Atomics.load(this.#shared.heartbeat, 0);
        // A worker with no heartbeat yet is still starting.
        missed = now === heartbeat && now !== 0 ? missed + 1 : 0;
        heartbeat = now;
        if (signal.aborted) resolve("cancelled");
        else if (missed >= MAX_MISSED_HEARTBEATS || this.ended) resolve("stuck");
        else if (performance.now() > deadline) resolve("timeout");
      }, WATCHDOG_MS);
      this.#worker.on("message", (report: Report) => (report === "done" ? resolve(report) : onEvent(report)));
      this.#worker.postMessage(batch);
    });
    clearInterval(watchdog);
    if (outcome !== "done") await this.end();
    this.#worker.removeAllListeners("message");
    return outcome;
  }

  async end(): Promise<void> {
    this.ended = true;
    await this.#worker.terminate();
  }
}

const mutex = new KeyedMutex();
let busy = 0;
/** At most one worker is kept for the next search. */
const idle: SearchWorker[] = [];
const idleTimer = setTimeout(() => void idle.pop()?.end(), IDLE_MS).unref();

/** A pinned key runs two searches at once and queues the rest, so it cannot take every worker. */
export function withWorker<T>(root: string, use: (worker: SearchWorker) => Promise<T>): Promise<T> {
  return mutex.run(mutex.busy(root) ? `${root} second` : root, async () => {
    if (busy === MAX_WORKERS) throw new Failure("busy", `${MAX_WORKERS} searches are running. Try again soon.`);
    const worker = idle.pop() ?? new SearchWorker();
    worker.reset();
    busy++;
    try {
      return await use(worker);
    } finally {
      busy--;
      if (idle.length > 0 || worker.ended) void worker.end();
      else idle.push(worker);
      idleTimer.refresh();
    }
  });
}
