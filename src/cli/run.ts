import { CommanderError } from "commander";
import { refuseNewer } from "../home/home.ts";
import { codeOf } from "../lib/errors.ts";
import { VERSION } from "../protocol/version.ts";
import { failed } from "./common.ts";
import { globalFlags, ownHome, resetContext } from "./context.ts";
import { refreshFleet } from "./fleet-refresh.ts";
import { groupsFor } from "./groups.ts";
import { TargetedCommand } from "./on.ts";

/** Runs one command line, given without the program's name, and sets the exit code. */
export async function run(args: string[]): Promise<void> {
  /** The command has nothing to finish once nobody reads its output, and may otherwise never end. */
  let onlyPrints = false;
  resetContext();
  const program = new TargetedCommand("postern")
    .description("A small guarded door into a device, for editors, coding agents and other devices.")
    .version(VERSION)
    .option("--home <dir>", "the device's folder (default: $POSTERN_HOME, else ~/.postern)")
    .option("--on <target>", "run an operator's command on those devices: a peer, @TAG, @all, or a list")
    .on("option:home", (home) => Object.assign(globalFlags, { home }))
    .on("option:on", (on) => Object.assign(globalFlags, { on: globalFlags.on ? `${globalFlags.on},${on}` : on }))
    .configureHelp({ showGlobalOptions: true })
    .addHelpText("after", "\nExample:\n  postern status")
    .showHelpAfterError("(--help shows the usage, with an example)")
    .exitOverride()
    .hook("preAction", (_, action) => {
      onlyPrints = action.name() === "mcp" || action.name() === "journal" || action.opts().watch === true;
      try {
        // The service may first hand over to a newer bundle.
        if (action.name() !== "serve") refuseNewer(ownHome());
      } catch (error) {
        // Any other fault is left to the commands that need the home.
        if (codeOf(error) === "file_newer") throw error;
      }
    })
    .hook("preAction", (_, action) => refreshFleet(action));

  // A reader such as `head` may stop early. The work goes on, so that the exit code is still that of the work.
  // The service outlives whoever reads its log.
  for (const stream of [process.stdout, process.stderr]) {
    stream.on("error", (error) => {
      if (program.args[0] === "serve") return;
      if (codeOf(error) !== "EPIPE") process.exit(1);
      if (onlyPrints) process.exit();
    });
  }

  try {
    for (const register of await groupsFor(args)) register(program);
    await program.parseAsync(args, { from: "user" });
  } catch (error) {
    if (error instanceof CommanderError) {
      process.exitCode = error.exitCode === 0 ? 0 : 2;
      return;
    }
    failed(error);
  }
}
