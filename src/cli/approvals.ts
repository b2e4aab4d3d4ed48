// Lists and answers waiting calls: on this device, or on a peer for which this device is an approver or an operator.
import type { Command } from "commander";
import { COVERS } from "../gate/approvals/text.ts";
import type { OutputOf } from "../operator/actions.ts";
import {
  allClients,
  answeredFor,
  clientAt,
  howToAnswer,
  linesAt,
  ownClient,
  withClientFor,
} from "./approval-clients.ts";
import { watchApprovals } from "./approvals-watch.ts";
import { command, JSON_FLAG, operate, print, refuseParentFlags, showExact, tableOr, warn } from "./common.ts";
import { remoteRun } from "./context.ts";
import { readsTarget } from "./on.ts";

const PEER_FLAG = [
  "--peer <peer>",
  "on that peer, where this device holds the approver role or has an approver key",
] as const;

async function answer(id: string, allow: boolean, { peer, always }: { peer?: string; always?: boolean }) {
  print(...(await withClientFor(peer, id, (client) => client.answer(id, allow, always))).split("\n"));
}

const ruleLines = (rules: OutputOf<"ruleList">): string[] =>
  tableOr("There is no rule. Make one with: postern approve ID --always", rules, (rule) => ({
    ID: rule.id,
    CALLER: rule.caller,
    TOOL: rule.tool,
    ON: rule.subjects.join(" "),
    COVERS: rule.covers ? COVERS[rule.covers] : "",
  }));

export function approvalCommands(program: Command): void {
  const approvals = command(program, "approvals", "List the calls that wait for approval.", "--watch")
    .option(
      "--watch",
      "keep watching, newest first, here and wherever the approver key answers; a new call then waits up to 25 s for your answer",
    )
    .option(...PEER_FLAG)
    .option(...JSON_FLAG)
    .action(async (options: { watch?: boolean; peer?: string; json?: boolean }) => {
      const client = options.peer ? await clientAt(options.peer) : ownClient();
      if (options.watch) return watchApprovals(options.peer ? [client] : await allClients(), options.json === true);
      const elsewhere = options.peer || remoteRun() ? [] : answeredFor();
      showExact(options, await client.list(), (all) =>
        all.length === 0
          ? ["No call is waiting."]
          : all.flatMap((one) => [...linesAt(client, one), howToAnswer(client, one.id), ""]),
      );
      if (elsewhere.length > 0) warn(`That is this device alone. For ${elsewhere.join(", ")}, add --watch or --peer.`);
    });

  readsTarget(approvals, () => approvals.opts().watch === true);

  readsTarget(command(approvals, "show <id>", "Show one waiting call with all of its preview.", "5f3a9c01be72"))
    .hook("preAction", refuseParentFlags("peer", "json"))
    .action((id: string) =>
      withClientFor(approvals.opts().peer, id, async (client) =>
        showExact(approvals.opts(), await client.show(id), (one) => [
          ...linesAt(client, one),
          howToAnswer(client, one.id),
          ...(one.always && client.isOperator ? [`With --always, that also allows ${one.always} from now on.`] : []),
        ]),
      ),
    );

  command(approvals, "rules", "List what is always allowed.")
    .hook("preAction", refuseParentFlags("json"))
    .action(async () => showExact(approvals.opts(), await operate("ruleList", {}), ruleLines));

  command(approvals, "forget <id>", "Remove a rule, so that its call asks again.", "5f3a9c01be72")
    .hook("preAction", refuseParentFlags())
    .action(async (id: string) => {
      await operate("ruleRemove", { id });
      print(`Removed the rule ${id}.`);
    });

  readsTarget(command(program, "approve <id>", "Let a waiting call run, once.", "5f3a9c01be72"))
    .option(
      "--always",
      "also allow this caller this command line, or changes to this file, from now on; it prints which",
    )
    .option(...PEER_FLAG)
    .action((id: string, options) => answer(id, true, options));

  readsTarget(command(program, "deny <id>", "Refuse a waiting call.", "5f3a9c01be72"))
    .option(...PEER_FLAG)
    .action((id: string, options) => answer(id, false, options));
}
