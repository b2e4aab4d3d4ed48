// The one HTTP client. Node's own `fetch` takes no agent or socket, so it can neither pin a key nor use a proxy.
import http from "node:http";
import https from "node:https";
import { type Duplex, Readable } from "node:stream";

export const portOf = (url: URL): number => Number(url.port || (url.protocol === "https:" ? 443 : 80));

/** A URL's hostname as the network calls take it: an IPv6 address loses its brackets. */
export const unbracketed = (host: string): string => host.replace(/^\[(.*)\]$/, "$1");

interface ExchangeOptions extends http.RequestOptions {
  /** For headers that depend on the connection. Nothing is sent before this has returned. */
  headersFor?(socket: Duplex): Record<string, string>;
}

/** Sends one request, and resolves once the response's headers have arrived. It follows no redirect. */
export function exchange(
  url: URL,
  options: ExchangeOptions,
  body?: Uint8Array | Readable,
): Promise<http.IncomingMessage> {
  return new Promise((resolve, reject) => {
    const request = (url.protocol === "https:" ? https : http).request(url, options, (response) => {
      // A server may answer in full and hang up while the request's body is still being sent.
      request.on("error", (error) => (!response.complete || options.signal?.aborted) && response.destroy(error));
      resolve(response);
    });
    request.on("error", reject).on("close", () => reject(new Error("it closed the connection without an answer")));
    const send = (): unknown => (body instanceof Readable ? body.pipe(request) : request.end(body));
    const { headersFor } = options;
    if (!headersFor) return void send();
    request.once("socket", (socket) => {
      try {
        for (const [name, value] of Object.entries(headersFor(socket))) request.setHeader(name, value);
        send();
      } catch (error) {
        request.destroy(error as Error);
      }
    });
  });
}
