// MCP over Streamable HTTP, with a bound on each answer.
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { messageOf } from "../trust/errors.ts";
import { MOST_MESSAGE_BYTES, TOO_LARGE, unanswered } from "./messages.ts";

const SCHEME = /^\S+ \S/;

export function httpTransport(
  url: string,
  headers: Record<string, string>,
  through: typeof fetch,
): StreamableHTTPClientTransport {
  const sent = new Headers(headers);
  const credentials = sent.get("authorization");
  if (credentials && !SCHEME.test(credentials)) sent.set("authorization", `Bearer ${credentials}`);

  const bounded: typeof fetch = async (input, init) => {
    const response = await through(input, init);
    if (!response.body) return response;
    let bytes = 0;
    const { readable, writable } = new TransformStream<Uint8Array, Uint8Array>({
      transform(chunk, controller) {
        bytes += chunk.length;
        if (bytes > MOST_MESSAGE_BYTES) throw new Error(TOO_LARGE);
        controller.enqueue(chunk);
      },
    });
    // The SDK would leave a call waiting whose stream has broken.
    response.body.pipeTo(writable).catch((error) => {
      const { id, method } = typeof init?.body === "string" ? JSON.parse(init.body) : ({} as Record<string, never>);
      if (!response.ok || !method || id === undefined || init?.signal?.aborted) return;
      const why = bytes > MOST_MESSAGE_BYTES ? TOO_LARGE : `its answer broke off (${messageOf(error)})`;
      transport.onmessage?.(unanswered(id, why));
    });
    return new Response(readable, response);
  };

  const transport = new StreamableHTTPClientTransport(new URL(url), { fetch: bounded, requestInit: { headers: sent } });
  return transport;
}
