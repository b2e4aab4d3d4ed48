import { once } from "node:events";
import fs from "node:fs";
import http from "node:http";
import https from "node:https";
import type { AddressInfo } from "node:net";
import os from "node:os";
import path from "node:path";
import { getRequestListener } from "@hono/node-server";
import type { Config } from "../home/config-schema.ts";
import { expandTilde } from "../home/home.ts";
import type { Parts } from "../operator/parts.ts";
import { codeOf, Failure, messageOf, usage } from "../trust/errors.ts";
import { isLoopback } from "../trust/hosts.ts";
import { createApp } from "./app.ts";

/** A client that is slow to say what it wants is not waited for. */
const TIMEOUTS = {
  headersTimeout: 15_000,
  requestTimeout: 120_000,
  keepAliveTimeout: 65_000,
  connectionsCheckingInterval: 5000,
};

const ADVICE: Record<string, string> = {
  EADDRINUSE: "The port is in use. Stop what holds it, or pick another with --port.",
  EACCES: "This user may not open that port. Pick one above 1023 with --port.",
  EADDRNOTAVAIL: "That is not one of this machine's addresses. Pick another with --host.",
};

/** Opens the device's port, and sets `parts.url`. */
export async function listen(parts: Parts, { host, port, tls }: Config["listen"]): Promise<http.Server> {
  if (!tls && !isLoopback(host)) {
    throw usage(
      `Refusing to listen on ${host} without TLS: signatures prove who speaks, but anyone on the network could read ` +
        `what is said. Set "tls" under "listen" in ${parts.config.file}, or stay on loopback and use ssh -L.`,
    );
  }
  const answer = getRequestListener(createApp(parts, Boolean(tls)).fetch);
  const server = tls ? secureServer(parts, tls, answer) : http.createServer(TIMEOUTS, answer);
  try {
    await once(server.listen(port, host === "localhost" ? "127.0.0.1" : host), "listening");
  } catch (error) {
    throw new Failure(
      "listen_failed",
      `Cannot listen on ${host}:${port}. ${ADVICE[codeOf(error) ?? ""] ?? messageOf(error)}`,
      2,
    );
  }
  const bound = server.address() as AddressInfo;
  const address = bound.family === "IPv6" ? `[${bound.address}]` : bound.address;
  parts.url = `${tls ? "https" : "http"}://${["0.0.0.0", "[::]"].includes(address) ? os.hostname() : address}:${bound.port}`;
  return server;
}

function secureServer({ home }: Parts, tls: { cert: string; key: string }, answer: http.RequestListener): http.Server {
  const read = (file: string): Buffer => fs.readFileSync(path.resolve(home.certs(), expandTilde(file)));
  try {
    return https.createServer({ ...TIMEOUTS, cert: read(tls.cert), key: read(tls.key) }, answer);
  } catch (error) {
    throw usage(
      `The files under "listen.tls" cannot be used (${messageOf(error)}). Give a PEM certificate and its key.`,
    );
  }
}
