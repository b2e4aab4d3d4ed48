// Lists and answers waiting calls: on this device, or on a peer for which this device is an approver or an operator.
import type { Command } from "commander";
import type { Waiting } from "../gate/approvals/approval.ts";
import { COVERS } from "../gate/approvals/text.ts";
import { readPeers } from "../home/pins.ts";
import type { OutputOf } from "../operator/actions.ts";
import { fanOut, grouped } from "../peers/fan-out.ts";
import { hasAddress } from "../protocol/route.ts";
import {
  type ApprovalClient,
  allClients,
  answeredFor,
  clientAt,
  howToAnswer,
  keyClients,
  linesAt,
  ownClient,
  warnOf,
  withClientFor,
} from "./approval-clients.ts";
import { watchApprovals } from "./approvals-watch.ts";
import {
  command,
  exitWith,
  home,
  JSON_FLAG,
  operate,
  print,
  refuseParentFlags,
  showExact,
  tableOr,
  warn,
} from "./common.ts";
import { remoteRun } from "./context.ts";
import { readsTarget } from "./on.ts";

const PEER_FLAG = [
  "--peer <peer>",
  "on that peer, where this device holds the approver role or has an approver key",
] as const;

async function answer(id: string, allow: boolean, { peer, always }: { peer?: string; always?: boolean }) {
  print(...(await withClientFor(peer, id, (client) => client.answer(id, allow, always))).split("\n"));
}

const callLines = (client: ApprovalClient, one: Waiting): string[] => [
  ...linesAt(client, one),
  howToAnswer(client, one.id),
  "",
];

/** Lists what waits here, and on each peer that knows the approver key. It fails unless all of them answer. */
async function listEverywhere(options: { json?: boolean }): Promise<void> {
  const peers = answeredFor();
  const opened = peers.length > 0 ? await keyClients(peers).catch(warnOf) : [];
  const clients = new Map([ownClient(), ...(opened ?? [])].map((client) => [client.peer ?? "", client]));
  const own = { device: "", value: await ownClient().list() };
  const outcomes = await fanOut(opened ? peers : [], (peer) => (clients.get(peer) as ApprovalClient).list());
  const all = [own, ...outcomes].flatMap(({ device, value = [] }) =>
    value.map((one) => ({ ...one, peer: device || undefined })),
  );
  const missed = opened ? outcomes.flatMap(({ device, error }) => (error ? device : [])) : peers;
  // A peer that has granted this machine's own key the role `approver` leaves no mark here.
  const unasked = readPeers(home()).filter((peer) => hasAddress(peer) && !peer.answeredFor);
  const asked = ["this machine", ...peers.filter((peer) => !missed.includes(peer))].join(", ");
  const none = peers.length + unasked.length > 0 ? `No call is waiting on ${asked}.` : "No call is waiting.";
  showExact(options, all, () =>
    all.length === 0
      ? [none]
      : all.flatMap((one) => [
          ...(one.peer ? [`On ${one.peer}:`] : []),
          ...callLines(clients.get(one.peer ?? "") as ApprovalClient, one),
        ]),
  );
  if (missed.length === 0) return;
  for (const { error } of grouped(outcomes.filter(({ error }) => error))) warn(error?.message ?? "");
  warn(`Calls may be waiting on ${missed.join(",")}, which could not be asked.`);
  exitWith(1);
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
  const approvals = command(
    program,
    "approvals",
    "List the calls that wait for approval, here and wherever the approver key answers.",
    "--watch",
  )
    .option("--watch", "keep watching, newest first; a new call then waits up to 25 s for your answer")
    .option(...PEER_FLAG)
    .option(...JSON_FLAG)
    .action(async (options: { watch?: boolean; peer?: string; json?: boolean }) => {
      const client = options.peer ? await clientAt(options.peer) : ownClient();
      if (options.watch) return watchApprovals(options.peer ? [client] : await allClients(), options.json === true);
      if (!options.peer && !remoteRun()) return listEverywhere(options);
      showExact(options, await client.list(), (all) =>
        all.length === 0 ? ["No call is waiting."] : all.flatMap((one) => callLines(client, one)),
      );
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
