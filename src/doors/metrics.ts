import { Hono } from "hono";
import { log } from "../lib/log.ts";
import type { Parts } from "../operator/parts.ts";
import { Metrics } from "../operator/service/metrics.ts";
import { openLoopback, sameOriginOnly } from "./http/loopback.ts";

/** Serves metrics on a port of their own, since the device's port may be open to a network. Returns how to end that. */
export async function serveMetrics(parts: Parts, port: number): Promise<() => void> {
  const metrics = new Metrics(parts);
  const app = new Hono()
    .use(sameOriginOnly)
    .get("/metrics", async (c) =>
      c.body(await metrics.text(), 200, { "content-type": "text/plain; version=0.0.4; charset=utf-8" }),
    );
  const { url, close } = await openLoopback(parts, port, app);
  const unsubscribe = parts.journal.subscribe((record) => metrics.count(record));
  log("info", `Metrics are at ${url}/metrics`);
  return () => {
    unsubscribe();
    close();
  };
}
