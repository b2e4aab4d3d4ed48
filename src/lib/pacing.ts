// Keeps one key's costly requests from filling the event loop.
import { setImmediate as nextTurn, setTimeout as sleep } from "node:timers/promises";

const SLOW_TURN_MS = 20;

/** For each pinned key with such work under way, when the next may start. */
const queues = new Map<string, Promise<void>>();

/**
 * Await this before synchronous work that may be slow. Each key starts one such piece in a turn of the event loop. If
 * that turn was slow, other callers get as much time again before the key's next piece.
 */
export function paced(root: string): Promise<void> {
  const start = queues.get(root) ?? Promise.resolve();
  const end = start.then(async () => {
    const began = performance.now();
    await nextTurn();
    const took = performance.now() - began;
    if (took > SLOW_TURN_MS) await sleep(took);
    if (queues.get(root) === end) queues.delete(root);
  });
  queues.set(root, end);
  return start;
}
