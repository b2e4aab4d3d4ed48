// Going out through the proxy that the operator's environment names.
import { once } from "node:events";
import http from "node:http";
import net from "node:net";
import { unescape as unescaped } from "node:querystring";
import { Failure, messageOf } from "../lib/errors.ts";
import { portOf, unbracketed } from "../lib/http.ts";
import type { Connection } from "./connection.ts";

export function proxyHeaders({ username, password }: URL): Record<string, string> {
  if (!username && !password) return {};
  const credentials = Buffer.from(unescaped(`${username}:${password}`)).toString("base64");
  return { "proxy-authorization": `Basic ${credentials}` };
}

export const proxyFailure = (what: string): Failure =>
  new Failure(
    "proxy_failed",
    `The device's proxy ${what}. The operator can check HTTPS_PROXY, HTTP_PROXY and NO_PROXY.`,
  );

export async function dialProxy(connection: Connection, proxy: URL): Promise<net.Socket> {
  try {
    const socket = net.connect({ host: unbracketed(proxy.hostname), port: portOf(proxy), noDelay: true });
    await connection.ready(socket, "connect");
    return proxy.protocol === "https:" ? await connection.secure(socket, proxy.hostname) : socket;
  } catch (error) {
    throw proxyFailure(`cannot be reached (${messageOf(error)})`);
  }
}

/** Turns a socket to the proxy into one to the connection's host. It asks by name, since proxies filter by name. */
export async function tunnel({ effect, signal }: Connection, socket: net.Socket, proxy: URL): Promise<void> {
  const authority = `${effect.host}:${effect.port}`;
  const headers = { host: authority, connection: "keep-alive", ...proxyHeaders(proxy) };
  const request = http.request({ method: "CONNECT", path: authority, headers, createConnection: () => socket });
  const [{ statusCode }, , head] = await once(request.on("error", () => {}).end(), "connect", { signal });
  if (statusCode !== 200) throw proxyFailure(`answered ${statusCode} when asked for ${authority}`);
  socket.unshift(head);
}
