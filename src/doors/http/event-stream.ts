const KEEP_ALIVE_MS = 15_000;
/** A reader that takes nothing for this long is dropped, so that it cannot hold a call open. */
const STALL_TIMEOUT_MS = 60_000;

export interface EventStream {
  response: Response;
  /** Resolves when the reader can take more (backpressure). Does nothing once the reader has gone. */
  send(data: unknown, name?: string): Promise<void>;
  end(): void;
}

/** Server-sent events. */
export function eventStream(headers: Record<string, string> = {}): EventStream {
  let controller!: ReadableStreamDefaultController<Uint8Array>;
  let [open, onDrain] = [true, (): void => {}];
  const close = (): void => {
    open = false;
    clearInterval(keepAlive);
    onDrain();
  };
  const body = new ReadableStream<Uint8Array>(
    {
      start(given) {
        controller = given;
      },
      pull: () => onDrain(),
      cancel: close,
    },
    { highWaterMark: 16 },
  );
  const full = (): boolean => (controller.desiredSize ?? 0) <= 0;
  const keepAlive = setInterval(
    () => full() || controller.enqueue(Buffer.from(": waiting\n\n")),
    KEEP_ALIVE_MS,
  ).unref();
  /** Shared by all who send while the stream is full. */
  let drained: Promise<void> | undefined;
  async function waitForReader(): Promise<void> {
    const stalled = setTimeout(() => {
      close();
      controller.error(new Error("The reader stalled."));
    }, STALL_TIMEOUT_MS);
    await new Promise<void>((resolve) => {
      onDrain = resolve;
    });
    clearTimeout(stalled);
    drained = undefined;
  }
  return {
    response: new Response(body, {
      headers: { ...headers, "content-type": "text/event-stream", "cache-control": "no-cache" },
    }),
    async send(data, name) {
      if (!open) return;
      const text = typeof data === "string" ? data : JSON.stringify(data);
      controller.enqueue(Buffer.from(`${name ? `event: ${name}\n` : ""}data: ${text}\n\n`));
      if (!full()) return;
      drained ??= waitForReader();
      await drained;
    },
    end() {
      if (open) controller.close();
      close();
    },
  };
}
