// Asks a peer what is at some paths, many in each call.
import { codeOf } from "../../lib/errors.ts";
import { type Found, foundSchema, manySchema } from "../../protocol/copy.ts";
import { CALLS_AT_ONCE, type CopySession, isLost, SLOW_MS } from "./session.ts";

const PATHS_IN_A_CALL = { min: 16, max: 1000 };

/** `bytes` is all of a file that has a `sha256`, unless it was left out as asked. */
export type Source = Found & { bytes: Uint8Array };

/** The bytes of a file whose SHA-256 this machine `has` are left out. */
type Sought = { source: string; has?: string };

export const findOne = (session: CopySession, path: string): Promise<Source> =>
  session.retry(() => session.call("file_get", { path }, foundSchema));

/**
 * Empties `queue` in no fixed order, with a few calls in flight, while the consumer may add to it. Where an answer is
 * undefined, the path must be asked for alone, which gives the reason.
 */
export async function* findAll<T extends Sought>(
  session: CopySession,
  queue: T[],
  omit_data?: true,
): AsyncGenerator<[T, Source | undefined][]> {
  const { min, max } = PATHS_IN_A_CALL;
  let count = max;
  async function ask(asked: T[]): Promise<[T, Source | undefined][]> {
    const files = asked.map(({ source, has }) => ({ path: source, has }));
    const many = await session
      .retry(() => session.call("file_get_many", { files, omit_data }, manySchema))
      .catch((error) => (isLost(error) || codeOf(error) === "held" ? Promise.reject(error) : undefined));
    if (!many?.found.length) return asked.map((sought) => [sought, undefined]);
    const { found, bytes } = many;
    // The gate judges all the paths, also those that the answer has no room for.
    count = found.length < asked.length ? Math.max(min, found.length) : Math.min(max, Math.ceil(count * 1.02));
    queue.unshift(...asked.splice(found.length));
    let offset = 0;
    return asked.map((sought, index) => {
      const entry = found[index];
      if (!entry) return [sought, undefined];
      const size = !omit_data && entry.kind === "file" && entry.sha256 && entry.sha256 !== sought.has ? entry.size : 0;
      offset += size;
      return [sought, Object.assign(entry, { bytes: bytes.subarray(offset - size, offset) })];
    });
  }
  const inFlight: ReturnType<typeof ask>[] = [];
  let atOnce = 1;
  const fill = (): void => {
    while (queue.length > 0 && inFlight.length < atOnce) {
      const asking = ask(queue.splice(0, count));
      asking.catch(() => {});
      inFlight.push(asking);
    }
  };
  try {
    for (fill(); inFlight.length > 0; fill()) {
      const started = performance.now();
      const answers = await (inFlight.shift() as ReturnType<typeof ask>);
      atOnce = performance.now() - started < SLOW_MS ? CALLS_AT_ONCE : 1;
      fill();
      yield answers;
    }
  } finally {
    await Promise.allSettled(inFlight);
  }
}
