// `--on TARGET`: runs a command's handler once for each device, with `operate` sent to that device.
import { Command } from "commander";
import { readPeer } from "../home/pins.ts";
import type { Operate } from "../peers/operator.ts";
import { globalFlags, ownHome, type RemoteRun, withRemoteRun } from "./context.ts";

type Handler = Parameters<Command["action"]>[0];

/** Every command is of this class, so none can ignore --on. */
export class TargetedCommand extends Command {
  override createCommand(name?: string): Command {
    return new TargetedCommand(name);
  }

  override action(handler: Handler): this {
    return super.action(async (...args) => {
      const run = async (): Promise<void> => handler.apply(this, args);
      return globalFlags.on === undefined ? run() : runOn(globalFlags.on, run);
    });
  }
}

/** Performs actions on a device with this machine's passphrase key. The first action of a command asks for that. */
export function operatorAt(name: string): Operate {
  readPeer(ownHome(), name);
  let operate: Operate | undefined;
  return async (...action) => {
    const [{ operateOn }, { openApproverKey }] = await Promise.all([
      import("../peers/operator.ts"),
      import("./prompt.ts"),
    ]);
    operate ??= operateOn(ownHome(), name, await openApproverKey());
    return operate(...action);
  };
}

async function runOn(name: string, command: () => Promise<void>): Promise<void> {
  const run: RemoteRun = { name, operate: operatorAt(name), exitCode: 0 };
  await withRemoteRun(run, command);
  process.exitCode ||= run.exitCode;
}
