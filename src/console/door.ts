// The console's port: closed until the operator opens it, and closed again when no page uses it.
import { type Loopback, openLoopback } from "../doors/http/loopback.ts";
import type { Egress } from "../egress/egress.ts";
import { usage } from "../lib/errors.ts";
import { Mutex } from "../lib/mutex.ts";
import type { ConsoleDoor } from "../operator/console.ts";
import { consoleApp } from "./app.ts";
import type { ActionDeps } from "./changes.ts";
import { ExpiringSecrets } from "./expiring-secrets.ts";

interface ConsoleDeps extends ActionDeps {
  /** Keeps callers from the port. Absent on a remote operator's machine, where this process serves none. */
  egress?: Egress;
  /** Aborted when the service begins to stop. */
  stopping?: AbortSignal;
}

export function consoleDoor(deps: ConsoleDeps): ConsoleDoor {
  let current: { loopback: Loopback; links: ExpiringSecrets; idle?: NodeJS.Timeout } | undefined;
  const mutex = new Mutex();

  async function close(why: string): Promise<boolean> {
    if (!current) return false;
    clearTimeout(current.idle);
    current.loopback.close();
    current = undefined;
    await deps.record("console close", { why });
    return true;
  }

  deps.stopping?.addEventListener("abort", () => current?.loopback.close());
  return {
    open: ({ port, idleMs, validMs }) =>
      mutex.run(async () => {
        if (current && port && port !== current.loopback.port) {
          const next = "Leave out --port, or first run: postern console --close";
          throw usage(`The console is already open on port ${current.loopback.port}. ${next}`);
        }
        if (!current) {
          const links = new ExpiringSecrets();
          const app = consoleApp(deps, links, () => current?.idle?.refresh());
          current = { links, loopback: await openLoopback(deps.egress, port ?? 0, app) };
        }
        clearTimeout(current.idle);
        current.idle = setTimeout(() => mutex.run(() => close("idle")), idleMs);
        const { links, loopback } = current;
        await deps.record("console open", { port: loopback.port });
        // A fragment is sent to no server, and so is in no log.
        return `${loopback.url}/#${links.issue(validMs)}`;
      }),
    close: (why) => mutex.run(() => close(why)),
  };
}
