// Keeps the log's format and the metrics' port as the config says.

import { messageOf } from "../lib/errors.ts";
import { log, setLogFormat } from "../lib/log.ts";
import type { Parts } from "../operator/parts.ts";

/** Returns the function that takes up the config. A port that cannot be opened never stops the service. */
export function monitoring(parts: Parts): () => Promise<void> {
  let serving: { port: number; close(): void } | undefined;
  let last = Promise.resolve();

  async function follow(): Promise<void> {
    const port = parts.stopping?.aborted ? undefined : parts.config.current.metrics?.port;
    if (port === serving?.port) return;
    serving?.close();
    serving = undefined;
    if (port === undefined) return;
    serving = { port, close: await (await import("../doors/metrics.ts")).serveMetrics(parts, port) };
  }

  const update = (): Promise<void> => {
    setLogFormat(parts.config.current.log);
    last = last.then(follow).catch((error) => log("warn", `There are no metrics. ${messageOf(error)}`));
    return last;
  };
  parts.stopping?.addEventListener("abort", update);
  return update;
}
