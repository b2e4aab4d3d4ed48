import { milliseconds } from "../lib/duration.ts";
import { usage } from "../lib/errors.ts";
import type { Parts } from "./parts.ts";

const LONGEST_IDLE = "1d";
const LONGEST_LINK_MS = 10 * 60_000;

export const actions = {
  /** Returns a link that works once, and how long it does. */
  async consoleOpen(
    parts: Parts,
    { port, idle }: { port?: number; idle: string },
  ): Promise<{ url: string; validMs: number }> {
    const idleMs = milliseconds(idle);
    if (idleMs < 1000 || idleMs > milliseconds(LONGEST_IDLE)) throw usage(`--idle is from 1s to ${LONGEST_IDLE}.`);
    if (!parts.console) throw usage("The service serves the console, and none is running. Start it: postern serve");
    const validMs = Math.min(idleMs, LONGEST_LINK_MS);
    return { url: await (await parts.console()).open({ port, idleMs, validMs }), validMs };
  },

  /** Ends every session and link. Returns whether it was open. */
  consoleClose: async (parts: Parts, _: object): Promise<boolean> =>
    (await parts.console?.())?.close(parts.via ?? "command") ?? false,
};
