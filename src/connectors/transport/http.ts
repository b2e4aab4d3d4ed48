// MCP over Streamable HTTP. Each message is bounded and checked before the SDK parses it.
import { buffer } from "node:stream/consumers";
import { ReadableStream } from "node:stream/web";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { createParser } from "eventsource-parser";
import { codeOf, Failure, messageOf } from "../../lib/errors.ts";
import { MAX_MESSAGE_BYTES, readMessage, TOO_LARGE, unanswered, undeliverable } from "./messages.ts";

const SCHEME = /^\S+ \S/;

type Chunks = AsyncIterable<Uint8Array>;

async function* bounded(body: Chunks): Chunks {
  let bytes = 0;
  for await (const chunk of body) {
    bytes += chunk.length;
    if (bytes > MAX_MESSAGE_BYTES) throw new Failure("answer_too_large", TOO_LARGE);
    yield chunk;
  }
}

/** Re-emits server-sent events, with each message passed through `readMessage`. */
async function* checkedEvents(body: Chunks): Chunks {
  const decoder = new TextDecoder("utf-8", { fatal: true });
  const ready: string[] = [];
  const parser = createParser({
    onRetry: (ms) => ready.push(`retry: ${ms}\n\n`),
    onEvent({ id, event = "message", data }) {
      const checked = event === "message" && data.trimStart().startsWith("{") ? JSON.stringify(readMessage(data)) : "";
      ready.push(`${id === undefined ? "" : `id: ${id}\n`}data: ${checked}\n\n`);
    },
  });
  for await (const chunk of body) {
    parser.feed(decoder.decode(chunk, { stream: true }));
    if (ready.length > 0) yield Buffer.from(ready.splice(0).join(""));
  }
}

export function httpTransport(
  url: string,
  headers: Record<string, string>,
  baseFetch: typeof fetch,
): StreamableHTTPClientTransport {
  const sent = new Headers(headers);
  const credentials = sent.get("authorization");
  if (credentials && !SCHEME.test(credentials)) sent.set("authorization", `Bearer ${credentials}`);

  const checkedFetch: typeof fetch = async (input, init) => {
    const response = await baseFetch(input, init);
    if (!response.body) return response;
    const type = response.headers.get("content-type") ?? "";
    const body = bounded(response.body);

    /** If the stream breaks, the SDK would leave the call waiting until its timeout. This fails it at once. */
    const fail = (error: unknown): void => {
      const { id, method } = typeof init?.body === "string" ? JSON.parse(init.body) : ({} as Record<string, never>);
      if (!response.ok || !method || id === undefined || init?.signal?.aborted) return;
      const unreadable = error instanceof Failure || codeOf(error) === "ERR_ENCODING_INVALID_ENCODED_DATA";
      transport.onmessage?.(
        unreadable
          ? undeliverable(id, messageOf(error))
          : unanswered(id, `its answer broke off (${messageOf(error)}), so the request may have run`),
      );
    };
    async function* checked(): Chunks {
      try {
        if (/^text\/event-stream/i.test(type)) return yield* checkedEvents(body);
        const bytes = await buffer(body);
        const isMessage = /^application\/json/i.test(type) && response.status !== 202;
        yield isMessage ? Buffer.from(JSON.stringify(readMessage(bytes))) : bytes;
      } catch (error) {
        fail(error);
        throw error;
      }
    }
    return new Response(ReadableStream.from(checked()) as Response["body"], response);
  };

  const transport = new StreamableHTTPClientTransport(new URL(url), {
    fetch: checkedFetch,
    requestInit: { headers: sent },
  });
  return transport;
}
