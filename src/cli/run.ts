import { Command, CommanderError } from "commander";
import { refuseNewer } from "../home/home.ts";
import { codeOf, Failure, messageOf } from "../lib/errors.ts";
import { VERSION } from "../protocol/version.ts";
import { home, setHome, warn } from "./common.ts";
import { serveCommand } from "./service/serve.ts";

/** The next step after a fault of the disk, which any command can meet. */
const NEXT: Record<string, string> = {
  ENOSPC: ". Free some space, and run this again.",
  EROFS: ". Mount it writable, and run this again. A home must lie where postern can write its journal.",
};

/** Runs one command line, given without the program's name, and sets the exit code. */
export async function run(args: string[]): Promise<void> {
  /** The command has nothing to finish once nobody reads its output, and may otherwise never end. */
  let onlyPrints = false;
  setHome(undefined);
  const program = new Command("postern")
    .description("A small guarded door into a device, for editors, coding agents and other devices.")
    .version(VERSION)
    .option("--home <dir>", "the device's folder (default: $POSTERN_HOME, else ~/.postern)")
    .on("option:home", setHome)
    .configureHelp({ showGlobalOptions: true })
    .addHelpText("after", "\nExample:\n  postern status")
    .showHelpAfterError("(--help shows the usage, with an example)")
    .exitOverride()
    .hook("preAction", (_, action) => {
      onlyPrints = action.name() === "mcp" || action.name() === "journal" || action.opts().watch === true;
      try {
        refuseNewer(home());
      } catch (error) {
        // Any other fault is left to the commands that need the home.
        if (codeOf(error) === "file_newer") throw error;
      }
    });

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
    // The service's start does not wait for the other commands to load, and it does not keep them in memory.
    const [first, , third] = args;
    const groups =
      (first === "--home" ? third : first) === "serve" ? [serveCommand] : (await import("./groups.ts")).GROUPS;
    for (const register of groups) register(program);
    await program.parseAsync(args, { from: "user" });
  } catch (error) {
    if (error instanceof CommanderError) {
      process.exitCode = error.exitCode === 0 ? 0 : 2;
      return;
    }
    warn(`postern: ${messageOf(error)}${NEXT[codeOf(error) ?? ""] ?? ""}`);
    process.exitCode = error instanceof Failure ? error.exit : 1;
  }
}
