import net from "node:net";
import { type Connection, unbracketed } from "./connection.ts";

/** TLS over a socket, with the certificate checked against `host`. */
export async function secured(connection: Connection, socket: net.Socket, host: string): Promise<net.Socket> {
  const tls = await import("node:tls");
  const name = unbracketed(host).replace(/\.$/, "");
  // RFC 6066 section 3: an address is never sent as the server's name.
  const servername = net.isIP(name) ? undefined : name;
  return connection.ready(tls.connect({ socket, host: name, servername }), "secureConnect");
}
