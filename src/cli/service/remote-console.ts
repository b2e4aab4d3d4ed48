// The console for a remote device. This process serves the page on its own loopback, and signs each action.
import { consoleDoor } from "../../console/door.ts";
import { actions } from "../../operator/console.ts";
import type { Operate } from "../../peers/operator.ts";

/** Resolves with the link once the port is open. `closed` resolves when the console is shut or has been idle. */
export async function openRemoteConsole(operate: Operate, input: { port?: number; idle: string }) {
  // This asks for the passphrase, and shows a refusal here rather than in the browser.
  await operate("status", {}, { via: "console" });
  let onClose = (): void => {};
  const closed = new Promise<void>((resolve) => {
    onClose = resolve;
  });
  const door = consoleDoor({
    async perform(action, input, { emit, signal }) {
      if (action === "consoleClose") return door.close("console");
      return operate(action, input, { emit: action === "changesWatch" ? emit : undefined, signal, via: "console" });
    },
    async record(action) {
      if (action === "console close") onClose();
    },
  });
  return { ...(await actions.consoleOpen({ console: async () => door }, input)), closed };
}
