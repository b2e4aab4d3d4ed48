import { spawn } from "node:child_process";
import net from "node:net";
import { fileURLToPath } from "node:url";
import { answerControl } from "../doors/control.ts";
import { type Home, loadIdentity } from "../home/home.ts";
import { askService, connectToService, lockOrConnect } from "../home/lock.ts";
import { becomeOwner, isGuest } from "../lib/fs/owner.ts";
import type { ActionName, InputOf, OutputOf } from "../operator/actions.ts";

/** Performs an operator's action: in the running service, or else here, under the home's lock. */
export async function operate<Name extends ActionName>(
  home: Home,
  action: Name,
  input: InputOf<Name>,
  emit: (event: unknown) => void = () => {},
): Promise<OutputOf<Name>> {
  loadIdentity(home);
  const holder = isGuest(home.dir)
    ? { service: (await connectToService(home)) ?? startDeputy(home) }
    : await lockOrConnect(home);
  if ("service" in holder) return (await askService(holder.service, action, input, emit)) as OutputOf<Name>;
  try {
    // With a running service, a command loads none of the device.
    const [{ assemble }, { ConfigFile }, { perform }] = await Promise.all([
      import("./assemble.ts"),
      import("../home/config/config.ts"),
      import("../operator/actions.ts"),
    ]);
    const device = assemble(home, new ConfigFile(home, { forRepair: action.startsWith("config") }));
    const channel = { emit, signal: new AbortController().signal };
    return (await perform(device, action, input, channel).finally(() => device.close())) as OutputOf<Name>;
  } finally {
    holder.lock.release();
  }
}

/**
 * For root on another user's home: starts a child process that drops to that user, and returns a control socket to it.
 * Root cannot drop its own privileges, because the rest of its command may need them.
 */
function startDeputy(home: Home): net.Socket {
  const { stdio } = spawn(process.execPath, [fileURLToPath(import.meta.url), "--home", home.dir, "deputy"], {
    env: { PATH: process.env.PATH },
    stdio: ["ignore", "ignore", "inherit", "pipe"],
  });
  return stdio[3] as net.Socket;
}

export function actAsDeputy(home: Home): void {
  becomeOwner(home.dir);
  const socket = new net.Socket({ fd: 3 }).on("error", () => {});
  answerControl(socket, (action, input, { emit }) => operate(home, action as ActionName, input as never, emit));
}
