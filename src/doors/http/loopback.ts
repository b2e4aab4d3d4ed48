// A port for the operator alone: on loopback, and closed to callers' fetches and commands, whatever their grants.
import http from "node:http";
import { getRequestListener } from "@hono/node-server";
import type { Hono, MiddlewareHandler } from "hono";
import type { Egress } from "../../egress/egress.ts";
import { isLoopback } from "../../trust/hosts.ts";
import { listenFailure, listenOn } from "./listener.ts";
import { problem } from "./problem.ts";
import { TIMEOUTS } from "./servers.ts";

const MAX_CONNECTIONS = 128;

export interface Loopback {
  port: number;
  url: string;
  /** Also ends the connections that are open. */
  close(): void;
}

export async function openLoopback(egress: Egress | undefined, wanted: number, app: Hono): Promise<Loopback> {
  const server = http.createServer(TIMEOUTS, getRequestListener(app.fetch));
  server.maxConnections = MAX_CONNECTIONS;
  const { port } = await listenOn(server, wanted, "127.0.0.1").catch((error) => {
    throw listenFailure("127.0.0.1", wanted, error);
  });
  const release = egress?.blockPort(port);
  return {
    port,
    url: `http://127.0.0.1:${port}`,
    close() {
      server.close().closeAllConnections();
      release?.();
    },
  };
}

/** `Host` may name any port, since `ssh -L` can change it. `Origin` must name that same one. */
export const sameOriginOnly: MiddlewareHandler = async (c, next) => {
  const [own, origin] = [`http://${c.req.header("host")}`, c.req.header("origin")];
  if (!URL.canParse(own) || !isLoopback(new URL(own).hostname))
    return problem(403, "host_foreign", "Use 127.0.0.1 or localhost, through ssh -L from elsewhere.");
  if (origin !== undefined && origin !== own) return problem(403, "origin_foreign", "No other page may call this.");
  return next();
};
