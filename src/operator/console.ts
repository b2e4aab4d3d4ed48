import { milliseconds } from "../lib/duration.ts";
import { usage } from "../lib/errors.ts";

export interface ConsoleDoor {
  /** Opens its port if need be, and returns a link that works once. */
  open(options: { port?: number; idleMs: number; validMs: number }): Promise<string>;
  /** Returns whether it was open. */
  close(why: string): Promise<boolean>;
}

interface ConsoleActionDeps {
  /** Loads the console on first use. Absent if no service is running. */
  console?(): Promise<ConsoleDoor>;
  /** Set if the action came from the console. */
  via?: "console";
}

const MAX_IDLE = "1d";
const MAX_LINK_MS = 10 * 60_000;

export const actions = {
  /** Returns a link that works once, and how long it is valid. */
  async consoleOpen(deps: ConsoleActionDeps, { port, idle }: { port?: number; idle: string }) {
    const idleMs = milliseconds(idle);
    if (idleMs < 1000 || idleMs > milliseconds(MAX_IDLE)) throw usage(`--idle is from 1s to ${MAX_IDLE}.`);
    if (!deps.console)
      throw usage(
        "The service serves the console, and none is running. Start it: postern serve\nFor the console of another device, add --on NAME.",
      );
    const validMs = Math.min(idleMs, MAX_LINK_MS);
    return { url: await (await deps.console()).open({ port, idleMs, validMs }), validMs };
  },

  /** Ends every session and link. Returns whether it was open. */
  consoleClose: async (deps: ConsoleActionDeps, _: object): Promise<boolean> =>
    (await deps.console?.())?.close(deps.via ?? "command") ?? false,
};
