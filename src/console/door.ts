// The console's port: shut until the operator opens it, and shut again when no page uses it.

import { type Loopback, openLoopback } from "../doors/http/loopback.ts";
import type { Egress } from "../egress/egress.ts";
import { usage } from "../lib/errors.ts";
import { Mutex } from "../lib/mutex.ts";
import type { ConsoleDoor } from "../operator/console.ts";
import { consoleApp } from "./app.ts";
import type { ActionDeps } from "./changes.ts";
import { Passes } from "./passes.ts";

interface ConsoleDeps extends ActionDeps {
  egress: Egress;
  /** Journals an action of the operator's. */
  record(action: string, detail: Record<string, unknown>): Promise<void>;
  /** Aborted when the service begins to stop. */
  stopping?: AbortSignal;
}

interface Opening {
  loopback: Loopback;
  links: Passes;
  idle?: NodeJS.Timeout;
}

export function consoleDoor(deps: ConsoleDeps): ConsoleDoor {
  let opening: Opening | undefined;
  const mutex = new Mutex();

  async function begin(port: number): Promise<Opening> {
    const links = new Passes();
    const app = consoleApp(deps, links, () => opening?.idle?.refresh());
    return { links, loopback: await openLoopback(deps.egress, port, app) };
  }

  async function close(why: string): Promise<boolean> {
    if (!opening) return false;
    clearTimeout(opening.idle);
    opening.loopback.close();
    opening = undefined;
    await deps.record("console close", { why });
    return true;
  }

  deps.stopping?.addEventListener("abort", () => opening?.loopback.close());
  return {
    open: ({ port, idleMs, validMs }) =>
      mutex.run(async () => {
        if (opening && port && port !== opening.loopback.port) {
          const next = "Leave out --port, or first run: postern console --close";
          throw usage(`The console is already open on port ${opening.loopback.port}. ${next}`);
        }
        opening ??= await begin(port ?? 0);
        clearTimeout(opening.idle);
        opening.idle = setTimeout(() => mutex.run(() => close("idle")), idleMs);
        const { links, loopback } = opening;
        await deps.record("console open", { port: loopback.port });
        // A fragment is sent to no server, and so is in no log.
        return `${loopback.url}/#${links.issue(validMs)}`;
      }),
    close: (why) => mutex.run(() => close(why)),
  };
}
