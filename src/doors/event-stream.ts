/** A server-sent event stream. `send` resolves when the reader has room, and does nothing once it has gone. */
export function eventStream(): { response: Response; send(data: unknown): Promise<void>; end(): void } {
  const { readable, writable } = new TransformStream<Uint8Array>();
  const writer = writable.getWriter();
  const ignore = (): void => {};
  return {
    response: new Response(readable, { headers: { "content-type": "text/event-stream", "cache-control": "no-cache" } }),
    send: (data) =>
      writer.write(Buffer.from(`data: ${typeof data === "string" ? data : JSON.stringify(data)}\n\n`)).catch(ignore),
    end: () => void writer.close().catch(ignore),
  };
}
