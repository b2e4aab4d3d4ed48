import { approvalCommands } from "./approvals.ts";
import { peerCommands, postureCommands, switchCommand, tokenCommands } from "./callers.ts";
import { askCommand } from "./client/ask.ts";
import { callCommands, subgrantCommand } from "./client/call.ts";
import { connectCommand } from "./client/connect.ts";
import { cpCommand } from "./client/cp.ts";
import { forwardCommand } from "./client/forward.ts";
import { relayCommand } from "./client/relay.ts";
import { sendCommand } from "./client/send.ts";
import { clusterCommands } from "./cluster.ts";
import { configCommands } from "./config.ts";
import { connectorCommands } from "./connectors.ts";
import { discoverCommand } from "./discover.ts";
import { engagementCommands } from "./engagements.ts";
import { explainCommands } from "./explain.ts";
import { fleetCommands } from "./fleet.ts";
import { identityCommands, keyCommands } from "./identity.ts";
import { journalCommands } from "./journal.ts";
import { labelCommands } from "./labels.ts";
import { packCommands } from "./packs.ts";
import { pairingCommands } from "./pairing.ts";
import { reportCommands } from "./reports.ts";
import { secretCommands } from "./secrets.ts";
import { serveCommand } from "./service/serve.ts";
import { serviceCommands } from "./service/service.ts";
import { statusCommands, workCommands } from "./service/status.ts";
import { undoCommands } from "./undo.ts";

/** Every command, in the order of the help. */
export const GROUPS = [
  identityCommands,
  serveCommand,
  serviceCommands,
  pairingCommands,
  discoverCommand,
  clusterCommands,
  statusCommands,
  peerCommands,
  fleetCommands,
  connectCommand,
  relayCommand,
  tokenCommands,
  keyCommands,
  callCommands,
  cpCommand,
  forwardCommand,
  sendCommand,
  askCommand,
  subgrantCommand,
  approvalCommands,
  reportCommands,
  journalCommands,
  explainCommands,
  workCommands,
  undoCommands,
  switchCommand,
  configCommands,
  labelCommands,
  postureCommands,
  secretCommands,
  connectorCommands,
  packCommands,
  engagementCommands,
];
