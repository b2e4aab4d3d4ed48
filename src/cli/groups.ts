import { approvalCommands } from "./approvals.ts";
import { askCommand } from "./ask.ts";
import { callCommands } from "./call.ts";
import { connectCommand } from "./connect.ts";
import { connectorCommands } from "./connectors.ts";
import { consoleCommand } from "./console.ts";
import { cpCommand } from "./cp.ts";
import { doctorCommand } from "./doctor.ts";
import { explainCommands } from "./explain.ts";
import { identityCommands } from "./identity.ts";
import { inviteCommand } from "./invite.ts";
import { joinCommand } from "./join.ts";
import { journalCommands } from "./journal.ts";
import { keyCommands } from "./key.ts";
import { labelCommands } from "./labels.ts";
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
import { workCommands } from "./work.ts";

/** Every command, in the order of the help. */
export const GROUPS = [
  identityCommands,
  serveCommand,
  serviceCommands,
  inviteCommand,
  joinCommand,
  statusCommand,
  consoleCommand,
  doctorCommand,
  peerCommands,
  connectCommand,
  tokenCommands,
  keyCommands,
  callCommands,
  cpCommand,
  sendCommand,
  askCommand,
  subgrantCommand,
  approvalCommands,
  journalCommands,
  explainCommands,
  workCommands,
  switchCommand,
  labelCommands,
  postureCommands,
  secretCommands,
  connectorCommands,
  packCommands,
  engagementCommands,
];
