// The console for a remote device. This process serves the page on its own loopback, and signs each action.
import { consoleDoor } from "../../console/door.ts";
import { actions } from "../../operator/console.ts";
import { adviceFields } from "../../protocol/operator.ts";
import type { RemoteRun } from "../context.ts";
import { advisedOn } from "../on.ts";

/** Resolves with the link once the port is open. `closed` resolves when the console is shut or has been idle. */
export async function openRemoteConsole({ name, operate }: RemoteRun, input: { port?: number; idle: string }) {
  // This asks for the passphrase, and shows a refusal here rather than in the browser.
  await operate("status", {}, { via: "console" });
  let onClose = (): void => {};
  const closed = new Promise<void>((resolve) => {
    onClose = resolve;
  });
  const door = consoleDoor({
    async perform(action, input, { emit, signal }) {
      if (action === "consoleClose") return door.close("console");
      const options = { emit: action === "changesWatch" ? emit : undefined, signal, via: "console" as const };
      const output = await advisedOn(name, operate(action, input, options));
      return JSON.parse(JSON.stringify(output ?? null, adviceFields(name)));
    },
    async record(action) {
      if (action === "console close") onClose();
    },
  });
  return { ...(await actions.consoleOpen({ console: async () => door }, input)), closed };
}
