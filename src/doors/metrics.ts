import { Hono } from "hono";
import type { Egress } from "../egress/egress.ts";
import type { Journal } from "../journal/journal.ts";
import { log } from "../lib/log.ts";
import { Metrics, type MetricsDeps } from "../operator/service/metrics.ts";
import { openLoopback, sameOriginOnly } from "./http/loopback.ts";

type MetricsDoorDeps = MetricsDeps & { egress: Egress; journal: Journal };

/** Serves metrics on a port of their own, since the device's may be open to a network. Returns a stop function. */
export async function serveMetrics(deps: MetricsDoorDeps, port: number): Promise<() => void> {
  const metrics = new Metrics(deps);
  const app = new Hono()
    .use(sameOriginOnly)
    .get("/metrics", async (c) =>
      c.body(await metrics.text(), 200, { "content-type": "text/plain; version=0.0.4; charset=utf-8" }),
    );
  const { url, close } = await openLoopback(deps.egress, port, app);
  const unsubscribe = deps.journal.subscribe((record) => metrics.count(record));
  log("info", `Metrics are at ${url}/metrics`);
  return () => {
    unsubscribe();
    close();
  };
}
