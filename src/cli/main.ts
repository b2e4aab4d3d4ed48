import { Command, CommanderError } from "commander";
import { codeOf, Failure, messageOf } from "../trust/errors.ts";
import { VERSION } from "../trust/version.ts";
import { approvalCommands } from "./approvals.ts";
import { askCommand } from "./ask.ts";
import { callCommands } from "./call.ts";
import { setHome, warn } from "./common.ts";
import { connectCommand } from "./connect.ts";
import { connectorCommands } from "./connectors.ts";
import { doctorCommand } from "./doctor.ts";
import { explainCommands } from "./explain.ts";
import { identityCommands } from "./identity.ts";
import { inviteCommand } from "./invite.ts";
import { joinCommand } from "./join.ts";
import { journalCommands } from "./journal.ts";
import { keyCommands } from "./key.ts";
import { engagementCommands } from "./pack-engagements.ts";
import { packCommands } from "./packs.ts";
import { peerCommands } from "./peers.ts";
import { postureCommands } from "./posture.ts";
import { secretCommands } from "./secrets.ts";
import { sendCommand } from "./send.ts";
import { serveCommand } from "./serve.ts";
import { serviceCommands } from "./service.ts";
import { statusCommand } from "./status.ts";
import { subgrantCommand } from "./subgrant.ts";
import { switchCommand } from "./switch.ts";
import { tokenCommands } from "./token.ts";

const GROUPS = [
  identityCommands,
  serveCommand,
  serviceCommands,
  inviteCommand,
  joinCommand,
  statusCommand,
  doctorCommand,
  peerCommands,
  connectCommand,
  tokenCommands,
  keyCommands,
  callCommands,
  sendCommand,
  askCommand,
  subgrantCommand,
  approvalCommands,
  journalCommands,
  explainCommands,
  switchCommand,
  postureCommands,
  secretCommands,
  connectorCommands,
  packCommands,
  engagementCommands,
];

const program = new Command("postern")
  .description("A small guarded door into a device, for editors, coding agents and other devices.")
  .version(VERSION)
  .option("--home <dir>", "the device's folder (default: $POSTERN_HOME, else ~/.postern)")
  .on("option:home", setHome)
  .configureHelp({ showGlobalOptions: true })
  .addHelpText("after", "\nExample:\n  postern status")
  .showHelpAfterError("(--help shows the usage, with an example)")
  .exitOverride();
for (const register of GROUPS) register(program);

// A reader such as `head` may stop early. The service outlives whoever reads its log.
for (const stream of [process.stdout, process.stderr]) {
  stream.on("error", (error) => {
    if (program.args[0] !== "serve") process.exit(codeOf(error) === "EPIPE" ? 0 : 1);
  });
}

program.parseAsync().catch((error) => {
  if (error instanceof CommanderError) {
    process.exitCode = error.exitCode === 0 ? 0 : 2;
    return;
  }
  warn(`postern: ${messageOf(error)}`);
  process.exitCode = error instanceof Failure ? error.exit : 1;
});
