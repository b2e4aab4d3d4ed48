// The search workers: started on first use, kept warm, and ended when a pattern runs away.

import source from "worker:./search.worker.ts";
import { Worker } from "node:worker_threads";
import { Failure } from "../../lib/errors.ts";
import { KeyedMutex } from "../../lib/mutex.ts";
import type { CallContext } from "../../trust/effects.ts";

const MAX_WORKERS = 8;
const WARM_MS = 5 * 60_000;
const WATCH_MS = 250;
/** A worker that gets no further for this many watches in a row is stuck in its pattern. */
const MAX_STILL_WATCHES = 8;

export interface Batch {
  files: { fd: number; size: number }[];
  pattern: RegExp;
  encoding: string | undefined;
  context: number;
  /** The first hit to report, and about how many bytes of them. The rest are only counted. */
  offset: number;
  room: number;
}

export interface Hit {
  line: number;
  text: string;
  above: string[];
  below: string[];
}

/** News of one file of a batch. With nothing else, that the worker has begun it. */
export interface News {
  file: number;
  hit?: Hit;
  skipped?: "binary" | "undecodable" | "unreadable";
}

export type Report = News | "done";
export type Ending = "done" | "stuck" | "late" | "cancelled";

const counter = (): Int32Array => new Int32Array(new SharedArrayBuffer(4));

export class Searcher {
  readonly #shared = { pulse: counter(), hits: counter() };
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
  async run(batch: Batch, deadline: number, signal: AbortSignal, hear: (news: News) => void): Promise<Ending> {
    let watch: NodeJS.Timeout | undefined;
    const ending = await new Promise<Ending>((resolve) => {
      let [pulse, still] = [0, 0];
      watch = setInterval(() => {
        const now = Atomics.load(this.#shared.pulse, 0);
        // A worker that has never had a pulse is still starting.
        still = now === pulse && now !== 0 ? still + 1 : 0;
        pulse = now;
        if (signal.aborted) resolve("cancelled");
        else if (still >= MAX_STILL_WATCHES || this.ended) resolve("stuck");
        else if (performance.now() > deadline) resolve("late");
      }, WATCH_MS);
      this.#worker.on("message", (report: Report) => (report === "done" ? resolve(report) : hear(report)));
      this.#worker.postMessage(batch);
    });
    clearInterval(watch);
    if (ending !== "done") await this.end();
    this.#worker.removeAllListeners("message");
    return ending;
  }

  async end(): Promise<void> {
    this.ended = true;
    await this.#worker.terminate();
  }
}

export class Searchers {
  readonly #mutex = new KeyedMutex();
  #busy = 0;
  #warm: Searcher | undefined;
  readonly #cooling = setTimeout(() => void this.#takeWarm()?.end(), WARM_MS).unref();

  /** A pinned key runs two searches at once and queues the rest, so it cannot take every worker. */
  lend<T>({ caller: { root } }: CallContext, use: (searcher: Searcher) => Promise<T>): Promise<T> {
    return this.#mutex.run(this.#mutex.busy(root) ? `${root} second` : root, async () => {
      if (this.#busy === MAX_WORKERS) throw new Failure("busy", `${MAX_WORKERS} searches are running. Try again soon.`);
      const searcher = this.#takeWarm() ?? new Searcher();
      searcher.reset();
      this.#busy++;
      try {
        return await use(searcher);
      } finally {
        this.#busy--;
        if (this.#warm || searcher.ended) void searcher.end();
        else this.#warm = searcher;
        this.#cooling.refresh();
      }
    });
  }

  #takeWarm(): Searcher | undefined {
    const warm = this.#warm;
    this.#warm = undefined;
    return warm;
  }
}
