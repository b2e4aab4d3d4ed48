import http from "node:http";
import type { Duplex } from "node:stream";
import { routeOf } from "../protocol/route.ts";
import { connect, originOf, type Target } from "./reach.ts";

/** Under the 65 s after which a device closes an idle connection. */
const IDLE_MS = 50_000;
const MAX_AGENTS = 64;

const agents = new Map<string, http.Agent>();

/** Keeps connections to a target for reuse. A request gets one only after its key was checked. */
export function agentFor(target: Target): http.Agent {
  const id = JSON.stringify([target.name, target.key.x, routeOf(target)]);
  const agent =
    agents.get(id) ??
    Object.assign(new http.Agent({ keepAlive: true, timeout: IDLE_MS }), {
      protocol: new URL(originOf(target)).protocol,
      defaultPort: originOf(target).startsWith("https:") ? 443 : 80,
      createConnection(_: unknown, done: (error: unknown, socket?: Duplex) => void): void {
        connect(target).then((socket) => done(null, socket), done);
      },
    });
  agents.delete(id);
  agents.set(id, agent);
  if (agents.size > MAX_AGENTS) agents.delete(agents.keys().next().value ?? "");
  return agent;
}
