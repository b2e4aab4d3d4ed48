import { approvalCommands } from "./approvals/approvals.ts";
import { askCommand } from "./client/ask.ts";
import { callCommands } from "./client/call.ts";
import { connectCommand } from "./client/connect.ts";
import { cpCommand } from "./client/cp.ts";
import { sendCommand } from "./client/send.ts";
import { subgrantCommand } from "./client/subgrant.ts";
import { connectorCommands } from "./connectors/connectors.ts";
import { explainCommands } from "./journal/explain.ts";
import { journalCommands } from "./journal/journal.ts";
import { labelCommands } from "./labels.ts";
import { engagementCommands } from "./packs/engagements.ts";
import { packCommands } from "./packs/packs.ts";
import { identityCommands } from "./pairing/identity.ts";
import { inviteCommand } from "./pairing/invite.ts";
import { joinCommand } from "./pairing/join.ts";
import { keyCommands } from "./pairing/key.ts";
import { peerCommands } from "./pairing/peers.ts";
import { postureCommands } from "./posture.ts";
import { secretCommands } from "./secrets.ts";
import { consoleCommand } from "./service/console.ts";
import { doctorCommand } from "./service/doctor.ts";
import { serveCommand } from "./service/serve.ts";
import { serviceCommands } from "./service/service.ts";
import { statusCommand } from "./service/status.ts";
import { workCommands } from "./service/work.ts";
import { switchCommand } from "./switch.ts";
import { tokenCommands } from "./token.ts";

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
