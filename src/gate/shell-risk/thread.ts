// Scores a command line in a worker thread. Loaded on first use.
import source from "worker:./line.worker.ts";
import { once } from "node:events";
import { Worker } from "node:worker_threads";
import { KeyedMutex } from "../../lib/mutex.ts";
import { withTimeout } from "../../lib/timeout.ts";
import type { CommandScore } from "./line.ts";

/** Only a backstop: an ordinary script of the greatest length takes under a second of a PC's time. */
const MAX_PARSE_MS = 30_000;
const MAX_HEAP_MB = 128;

const mutex = new KeyedMutex();

/** Undefined if it ran out of time or memory. Each pinned key, `root`, has one thread at a time. */
export const scoreInThread = (command: string, root: string): Promise<CommandScore | undefined> =>
  mutex.run(root, async () => {
    const resourceLimits = { maxOldGenerationSizeMb: MAX_HEAP_MB };
    const worker = new Worker(source, { eval: true, execArgv: [], workerData: command, resourceLimits });
    const reply = withTimeout(MAX_PARSE_MS, undefined, (signal) => once(worker, "message", { signal }));
    const [score] = await reply.catch(() => []);
    await worker.on("error", () => {}).terminate();
    return score;
  });
