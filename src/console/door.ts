// The console's port: shut until the operator opens it, and shut again when no page uses it.

import { type Loopback, openLoopback } from "../doors/http/loopback.ts";
import { usage } from "../lib/errors.ts";
import { type ConsoleDoor, changed, type Parts } from "../operator/parts.ts";
import { consoleApp } from "./app.ts";
import { Passes } from "./passes.ts";

interface Opening {
  loopback: Loopback;
  links: Passes;
  idle?: NodeJS.Timeout;
}

export function consoleDoor(parts: Parts): ConsoleDoor {
  let opening: Opening | undefined;
  let last: Promise<unknown> = Promise.resolve();
  const inTurn = <T>(change: () => Promise<T>): Promise<T> => {
    const done = last.then(change);
    last = done.catch(() => {});
    return done;
  };

  async function begin(port: number): Promise<Opening> {
    const links = new Passes();
    const app = consoleApp(parts, links, () => opening?.idle?.refresh());
    return { links, loopback: await openLoopback(parts, port, app) };
  }

  async function close(why: string): Promise<boolean> {
    if (!opening) return false;
    clearTimeout(opening.idle);
    opening.loopback.close();
    opening = undefined;
    await changed(parts, "console close", { why });
    return true;
  }

  parts.stopping?.addEventListener("abort", () => opening?.loopback.close());
  return {
    open: ({ port, idleMs, validMs }) =>
      inTurn(async () => {
        if (opening && port && port !== opening.loopback.port) {
          const next = "Leave out --port, or first run: postern console --close";
          throw usage(`The console is already open on port ${opening.loopback.port}. ${next}`);
        }
        opening ??= await begin(port ?? 0);
        clearTimeout(opening.idle);
        opening.idle = setTimeout(() => inTurn(() => close("idle")), idleMs);
        const { links, loopback } = opening;
        await changed(parts, "console open", { port: loopback.port });
        // A fragment is sent to no server, and so is in no log.
        return `${loopback.url}/#${links.issue(validMs)}`;
      }),
    close: (why) => inTurn(() => close(why)),
  };
}
