/** The longest that a timer can wait. */
export const MAX_TIMER_MS = 2 ** 31 - 1;

/**
 * Gives `work` a signal that aborts with `signal`, or after `ms`. Node 20 may collect an `AbortSignal.timeout` that
 * only `AbortSignal.any` refers to, and refuses a fraction of a millisecond, so this keeps a timer.
 */
export async function withTimeout<T>(
  ms: number,
  signal: AbortSignal | undefined,
  work: (signal: AbortSignal) => Promise<T>,
): Promise<T> {
  const timeout = new AbortController();
  const end = (): void => timeout.abort();
  const timer = setTimeout(end, ms);
  if (signal?.aborted) end();
  signal?.addEventListener("abort", end);
  try {
    return await work(timeout.signal);
  } finally {
    clearTimeout(timer);
    signal?.removeEventListener("abort", end);
  }
}
