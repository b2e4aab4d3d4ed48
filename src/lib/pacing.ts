// Keeps one key's costly requests from filling the event loop.
import { setImmediate as nextTurn, setTimeout as sleep } from "node:timers/promises";
import { KeyedMutex } from "./mutex.ts";

const SLOW_TURN_MS = 20;

const queue = new KeyedMutex();

/**
 * Await this before synchronous work that may be slow. Each key starts one such piece in a turn of the event loop. If
 * that turn was slow, other callers get as much time again before the key's next piece.
 */
export function paced(key: string): Promise<void> {
  return new Promise((start) =>
    queue.run(key, async () => {
      start();
      const began = performance.now();
      await nextTurn();
      const took = performance.now() - began;
      if (took > SLOW_TURN_MS) await sleep(took);
    }),
  );
}
