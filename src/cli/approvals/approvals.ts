import type { Command } from "commander";
import { COVERS } from "../../gate/approvals/text.ts";
import { connectToService } from "../../home/lock.ts";
import { codeOf, messageOf } from "../../lib/errors.ts";
import { command, home, JSON_FLAG, operate, print, refuseParentFlags, show, table, warn } from "../common.ts";
import { type ApprovalClient, answeredFor, approverClients, clientAt, localClient } from "./client.ts";
import { howToAnswer, linesAt, watchApprovals } from "./watch.ts";

const PEER_FLAG = [
  "--peer <peer>",
  "on that peer, where this device holds the approver role or has an approver key",
] as const;

/** This device if it serves, and every peer that the approver key may answer for. */
async function everyDesk(): Promise<ApprovalClient[]> {
  const peers = answeredFor();
  if (peers.length === 0) return [localClient];
  const service = await connectToService(home());
  service?.destroy();
  if (!service) return approverClients(peers);
  if (process.stdin.isTTY) return [localClient, ...(await approverClients(peers))];
  warn(`Without a terminal for the passphrase, ${peers.join(", ")} cannot be watched.`);
  return [localClient];
}

/** A held call's message names no peer, so an id that is unknown here is looked for wherever the approver key answers. */
async function whereItWaits<T>(
  peer: string | undefined,
  id: string,
  act: (client: ApprovalClient) => Promise<T>,
): Promise<T> {
  if (peer) return act(await clientAt(peer));
  try {
    return await act(localClient);
  } catch (error) {
    const peers = codeOf(error) === "approval_unknown" ? answeredFor() : [];
    if (peers.length === 0) throw error;
    const has = async (client: ApprovalClient): Promise<ApprovalClient> => {
      const waiting = await client.list().catch((fault) => void warn(messageOf(fault)));
      if (waiting?.some((one) => one.id === id)) return client;
      throw error;
    };
    const client = await Promise.any((await approverClients(peers)).map(has)).catch(() => Promise.reject(error));
    return act(client);
  }
}

const answer = (peer: string | undefined, id: string, allow: boolean, always?: boolean): Promise<string> =>
  whereItWaits(peer, id, (client) => client.answer(id, allow, always));

export function approvalCommands(program: Command): void {
  const approvals = command(program, "approvals", "List the calls that wait for approval.", "postern approvals --watch")
    .option(
      "--watch",
      "keep watching, here and wherever the approver key answers; a new call then waits up to 25 s for your answer",
    )
    .option(...PEER_FLAG)
    .option(...JSON_FLAG)
    .action(async (options: { watch?: boolean; peer?: string; json?: boolean }) => {
      const client = options.peer ? await clientAt(options.peer) : localClient;
      if (options.watch) return watchApprovals(options.peer ? [client] : await everyDesk(), options.json === true);
      const elsewhere = options.peer ? [] : answeredFor();
      show(options, await client.list(), (all) =>
        all.length === 0
          ? ["No call is waiting."]
          : all.flatMap((one) => [...linesAt(client, one), howToAnswer(client, one.id), ""]),
      );
      if (elsewhere.length > 0) warn(`That is this device alone. For ${elsewhere.join(", ")}, add --watch or --peer.`);
    });

  refuseParentFlags(
    command(
      approvals,
      "show <id>",
      "Show one waiting call with all of its preview.",
      "postern approvals show 5f3a9c01be72",
    ),
    "peer",
    "json",
  ).action((id: string) =>
    whereItWaits(approvals.opts().peer, id, async (client) =>
      show(approvals.opts(), await client.show(id), (one) => [
        ...linesAt(client, one),
        howToAnswer(client, one.id),
        ...(one.always && !client.peer ? [`With --always, that also allows ${one.always} from now on.`] : []),
      ]),
    ),
  );

  refuseParentFlags(
    command(approvals, "rules", "List what is always allowed.", "postern approvals rules"),
    "json",
  ).action(async () =>
    show(approvals.opts(), await operate("ruleList", {}), (rules) =>
      rules.length === 0
        ? ["There is no rule. Make one with: postern approve ID --always"]
        : table([
            ["ID", "CALLER", "TOOL", "ON", "COVERS"],
            ...rules.map(({ id, caller, tool, subjects, covers }) => [
              id,
              caller,
              tool,
              subjects.join(" "),
              covers ? COVERS[covers] : "",
            ]),
          ]),
    ),
  );

  refuseParentFlags(
    command(
      approvals,
      "forget <id>",
      "Remove a rule, so that its call asks again.",
      "postern approvals forget 5f3a9c01be72",
    ),
  ).action(async (id: string) => {
    await operate("ruleRemove", { id });
    print(`Removed the rule ${id}.`);
  });

  command(program, "approve <id>", "Let a waiting call run, once.", "postern approve 5f3a9c01be72")
    .option(
      "--always",
      "also allow this caller this command line, or changes to this file, from now on; it prints which",
    )
    .option(...PEER_FLAG)
    .action(async (id: string, { peer, always }: { peer?: string; always?: boolean }) =>
      print(await answer(peer, id, true, always)),
    );

  command(program, "deny <id>", "Refuse a waiting call.", "postern deny 5f3a9c01be72")
    .option(...PEER_FLAG)
    .action(async (id: string, { peer }: { peer?: string }) => print(await answer(peer, id, false)));
}
