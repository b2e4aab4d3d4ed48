// Every command, in groups that are loaded only when one of their commands is run.
import type { Command } from "commander";

type Register = (program: Command) => void;

/** In the order of the help. */
const GROUPS: [commands: string, load: () => Promise<Register>][] = [
  ["init id", async () => (await import("./identity.ts")).identityCommands],
  ["serve deputy", async () => (await import("./service/serve.ts")).serveCommand],
  ["service", async () => (await import("./service/service.ts")).serviceCommands],
  ["invite join", async () => (await import("./pairing.ts")).pairingCommands],
  ["discover", async () => (await import("./discover.ts")).discoverCommand],
  ["cluster", async () => (await import("./cluster.ts")).clusterCommands],
  ["status console doctor", async () => (await import("./service/status.ts")).statusCommands],
  ["peer grant revoke", async () => (await import("./callers.ts")).peerCommands],
  ["fleet", async () => (await import("./fleet.ts")).fleetCommands],
  ["connect", async () => (await import("./client/connect.ts")).connectCommand],
  ["relay", async () => (await import("./client/relay.ts")).relayCommand],
  ["token", async () => (await import("./callers.ts")).tokenCommands],
  ["key", async () => (await import("./identity.ts")).keyCommands],
  ["call mcp", async () => (await import("./client/call.ts")).callCommands],
  ["cp", async () => (await import("./client/cp.ts")).cpCommand],
  ["forward", async () => (await import("./client/forward.ts")).forwardCommand],
  ["send", async () => (await import("./client/send.ts")).sendCommand],
  ["ask", async () => (await import("./client/ask.ts")).askCommand],
  ["subgrant", async () => (await import("./client/call.ts")).subgrantCommand],
  ["approvals approve deny", async () => (await import("./approvals.ts")).approvalCommands],
  ["reports", async () => (await import("./reports.ts")).reportCommands],
  ["journal clock", async () => (await import("./journal.ts")).journalCommands],
  ["why check roster", async () => (await import("./explain.ts")).explainCommands],
  ["work", async () => (await import("./service/status.ts")).workCommands],
  ["changes undo", async () => (await import("./undo.ts")).undoCommands],
  ["switch", async () => (await import("./callers.ts")).switchCommand],
  ["config", async () => (await import("./config.ts")).configCommands],
  ["label", async () => (await import("./labels.ts")).labelCommands],
  ["posture", async () => (await import("./callers.ts")).postureCommands],
  ["secret", async () => (await import("./secrets.ts")).secretCommands],
  ["connector", async () => (await import("./connectors.ts")).connectorCommands],
  ["pack", async () => (await import("./packs.ts")).packCommands],
  ["engagement", async () => (await import("./engagements.ts")).engagementCommands],
];

/** The group of the command that these arguments name. Help, and advice on a misspelt name, need them all. */
export function groupsFor(args: string[]): Promise<Register[]> {
  const isGlobalFlag = (word = ""): boolean => /^--(home|on)$/.test(word);
  const name = args.find((word, at) => !/^--(home|on)\b/.test(word) && !isGlobalFlag(args[at - 1]));
  const named = GROUPS.find(([commands]) => commands.split(" ").includes(name ?? ""));
  return Promise.all((named ? [named] : GROUPS).map(([, load]) => load()));
}
