import type http from "node:http";
import type { Readable } from "node:stream";
import type { SecureContext } from "node:tls";
import { exchange } from "../lib/http.ts";
import type { Connection } from "./connection.ts";
import type { Opened } from "./egress.ts";
import { proxyFailure, proxyHeaders } from "./operator-proxy.ts";

interface Request {
  url: URL;
  method?: string;
  headers: http.OutgoingHttpHeaders;
  body?: Readable;
  /** The authorities to trust, if not Node's own. */
  trusted?: SecureContext;
}

/** Makes one HTTP request over an opened connection. */
export async function requestOver(
  connection: Connection,
  { socket, forwarder }: Opened,
  { url, method, headers, body, trusted }: Request,
): Promise<http.IncomingMessage> {
  const stream = url.protocol === "https:" ? await connection.secure(socket, url.hostname, trusted) : socket;
  const options = {
    method,
    path: `${forwarder ? url.origin : ""}${url.pathname}${url.search}`,
    // Host is the name that was judged: one address may serve many sites.
    headers: { ...headers, ...(forwarder && proxyHeaders(forwarder)), host: url.host },
    maxHeaderSize: 64 * 1024,
    createConnection: () => stream,
  };
  const response = await exchange(new URL(url.origin), options, body);
  if (forwarder && response.statusCode === 407) throw proxyFailure("answered 407, so it wants other credentials");
  return response;
}
