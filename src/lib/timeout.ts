/**
 * Gives `work` a signal that aborts with `signal`, or after `ms`. Node 20 may collect an `AbortSignal.timeout` that
 * only `AbortSignal.any` refers to, and refuses a fraction of a millisecond, so this keeps a timer.
 */
export async function withTimeout<T>(
  ms: number,
  signal: AbortSignal | undefined,
  work: (patience: AbortSignal) => Promise<T>,
): Promise<T> {
  const patience = new AbortController();
  const end = (): void => patience.abort();
  const timer = setTimeout(end, ms);
  if (signal?.aborted) end();
  signal?.addEventListener("abort", end);
  try {
    return await work(patience.signal);
  } finally {
    clearTimeout(timer);
    signal?.removeEventListener("abort", end);
  }
}
