// Lists and answers waiting calls: on this device, or on a peer for which this device is an approver.
import { setTimeout as sleep } from "node:timers/promises";
import type { Command } from "commander";
import type { Waiting } from "../gate/approvals/approval.ts";
import { COVERS, waitingLines } from "../gate/approvals/text.ts";
import { type ToolResult, textOf } from "../gate/tool.ts";
import { connectToService } from "../home/lock.ts";
import { peerNames, readPeer } from "../home/pins.ts";
import { codeOf, Failure, messageOf, usage } from "../lib/errors.ts";
import { Mutex } from "../lib/mutex.ts";
import type { OutputOf } from "../operator/actions.ts";
import { type Remote, remoteAsApprover, remoteNamed } from "../peers/remote.ts";
import {
  command,
  home,
  JSON_FLAG,
  jsonText,
  operate,
  print,
  printLines,
  refuseParentFlags,
  show,
  tableOr,
  warn,
} from "./common.ts";
import { openApproverKey, promptLine } from "./prompt.ts";

const PAGE_CHARACTERS = 200_000;
const RETRY_MS = 3000;
const CONNECTION_LOST = ["peer_unreachable", "outcome_unknown"];

const warnOf = (error: unknown): undefined => void warn(messageOf(error));

interface ApprovalClient {
  /** The peer's name. Absent for this device. */
  peer?: string;
  list(): Promise<Waiting[]>;
  /** One call, with all of its preview. */
  show(id: string): Promise<Waiting>;
  /** Reports the waiting calls now and after each change, for as long as the device answers. */
  watch(onWaiting: (waiting: Waiting[]) => void): Promise<void>;
  /** Returns what to tell the approver. */
  answer(id: string, allow: boolean, always?: boolean): Promise<string>;
}

const localClient: ApprovalClient = {
  list: () => operate("approvals", {}),
  show: (id) => operate("approvalShow", { id }),
  watch: (onWaiting) => operate("approvalsWatch", {}, (event) => onWaiting(event as Waiting[])),
  answer: (id, allow, always) => operate("answer", { id, allow, always }),
};

function remoteClient(remote: Remote): ApprovalClient {
  async function call(name: string, args: Record<string, unknown>): Promise<ToolResult> {
    const result = await (await import("../client/mcp-client.ts")).callOnce(remote, name, args);
    if (result.isError) throw new Failure("approval_failed", textOf(result));
    return result;
  }
  const list = async (args = {}): Promise<Waiting[]> =>
    ((await call("approval_list", args)).structuredContent as { waiting: Waiting[] }).waiting;
  return {
    peer: remote.name,
    list,
    async show(id) {
      for (let preview = ""; ; ) {
        const [page] = (await list({ id, offset: preview.length, limit: PAGE_CHARACTERS })) as [Waiting];
        preview += page.preview;
        if (!page.more || page.preview === "") return { ...page, preview };
      }
    },
    async watch(onWaiting) {
      for (let waiting = await list(); ; waiting = await list({ wait_s: 25, known: waiting.map(({ id }) => id) }))
        onWaiting(waiting);
    },
    async answer(id, allow, always) {
      if (always) throw usage("Only the operator, on the device, can approve with --always.");
      return textOf(await call("approval_answer", { id, allow }));
    },
  };
}

/** The peers that have pinned this device's approver key. */
const answeredFor = (): string[] =>
  peerNames(home()).filter((name) => {
    try {
      return readPeer(home(), name).answeredFor;
    } catch (error) {
      return warnOf(error);
    }
  });

/** Asks for the passphrase, once for all of them. */
async function approverClients(peers: string[]): Promise<ApprovalClient[]> {
  const approver = await openApproverKey();
  return peers.map((peer) => remoteClient(remoteAsApprover(home(), peer, approver)));
}

async function clientAt(peer: string): Promise<ApprovalClient> {
  if (!readPeer(home(), peer).answeredFor) return remoteClient(remoteNamed(home(), peer));
  return (await approverClients([peer]))[0] as ApprovalClient;
}

const peerFlag = ({ peer }: ApprovalClient): string => (peer ? ` --peer ${peer}` : "");

const howToAnswer = (client: ApprovalClient, id: string): string =>
  `Answer with: postern approve ${id}${peerFlag(client)}, or: postern deny ${id}${peerFlag(client)}`;

const linesAt = (client: ApprovalClient, waiting: Waiting): string[] =>
  waitingLines(waiting, `postern approvals show ${waiting.id}${peerFlag(client)}`);

/** Shows a call. It prompts for an answer only if the whole preview has been shown. */
async function present(client: ApprovalClient, listed: Waiting): Promise<void> {
  const waiting = listed.more && process.stdin.isTTY ? await client.show(listed.id).catch(() => listed) : listed;
  print("", ...(client.peer ? [`On ${client.peer}:`] : []));
  printLines(linesAt(client, waiting));
  if (!process.stdin.isTTY || waiting.more) return print(howToAnswer(client, waiting.id));
  const always = !client.peer && waiting.always;
  const choices = `yes, no${always ? `, always (${always})` : ""}`;
  const typed = (await promptLine(`Allow ${waiting.id}? ${choices}, or Enter to leave it: `)).trim().toLowerCase();
  const choice = ["yes", "no", "always"].find((word) => typed !== "" && word.startsWith(typed));
  if (!choice) return print(howToAnswer(client, waiting.id));
  await client.answer(waiting.id, choice !== "no", choice === "always").then(print, warnOf);
}

/** Shows each waiting call once, one at a time. At a terminal it asks for the answer. */
async function watchApprovals(clients: ApprovalClient[], json: boolean): Promise<void> {
  const terminal = new Mutex();
  warn(
    `Watching ${clients.map(({ peer }) => peer ?? "this device").join(", ")} for calls that need approval. Ctrl-C stops.`,
  );
  await Promise.all(
    clients.map(async (client) => {
      let open = new Set<string>();
      let fault: string | undefined;
      const name = client.peer ?? "This device";
      const onWaiting = (all: Waiting[]): void => {
        const before = open;
        if (fault) warn(`${name} is watched again.`);
        [open, fault] = [new Set(all.map(({ id }) => id)), undefined];
        for (const waiting of all.filter(({ id }) => !before.has(id))) {
          if (json) print(jsonText({ ...waiting, peer: client.peer }));
          else terminal.run(() => (open.has(waiting.id) ? present(client, waiting) : undefined)).catch(warnOf);
        }
      };
      for (;;) {
        await client.watch(onWaiting).catch((error) => {
          const lost = CONNECTION_LOST.includes(codeOf(error) ?? "");
          // One device's trouble must not end the watch over the others.
          if (!lost && clients.length === 1) throw error;
          const now = lost ? "lost" : messageOf(error);
          if (now !== fault) warn(`${name} is not watched. Still trying.\n${lost ? "It does not answer." : now}`);
          fault = now;
        });
        await sleep(RETRY_MS);
      }
    }),
  );
}

const PEER_FLAG = [
  "--peer <peer>",
  "on that peer, where this device holds the approver role or has an approver key",
] as const;

/** This device if it serves, and every peer that the approver key may answer for. */
async function allClients(): Promise<ApprovalClient[]> {
  const peers = answeredFor();
  if (peers.length === 0) return [localClient];
  const service = await connectToService(home());
  service?.destroy();
  if (!service) return approverClients(peers);
  if (process.stdin.isTTY) return [localClient, ...(await approverClients(peers))];
  warn(`Without a terminal for the passphrase, ${peers.join(", ")} cannot be watched.`);
  return [localClient];
}

/** An id does not say where its call waits. If it is unknown here, each peer that knows the approver key is asked. */
async function withClientFor<T>(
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
      const waiting = await client.list().catch(warnOf);
      if (waiting?.some((one) => one.id === id)) return client;
      throw error;
    };
    return act(await Promise.any((await approverClients(peers)).map(has)).catch(() => Promise.reject(error)));
  }
}

async function answer(id: string, allow: boolean, { peer, always }: { peer?: string; always?: boolean }) {
  print(await withClientFor(peer, id, (client) => client.answer(id, allow, always)));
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
      "keep watching, here and wherever the approver key answers; a new call then waits up to 25 s for your answer",
    )
    .option(...PEER_FLAG)
    .option(...JSON_FLAG)
    .action(async (options: { watch?: boolean; peer?: string; json?: boolean }) => {
      const client = options.peer ? await clientAt(options.peer) : localClient;
      if (options.watch) return watchApprovals(options.peer ? [client] : await allClients(), options.json === true);
      const elsewhere = options.peer ? [] : answeredFor();
      show(options, await client.list(), (all) =>
        all.length === 0
          ? ["No call is waiting."]
          : all.flatMap((one) => [...linesAt(client, one), howToAnswer(client, one.id), ""]),
      );
      if (elsewhere.length > 0) warn(`That is this device alone. For ${elsewhere.join(", ")}, add --watch or --peer.`);
    });

  command(approvals, "show <id>", "Show one waiting call with all of its preview.", "5f3a9c01be72")
    .hook("preAction", refuseParentFlags("peer", "json"))
    .action((id: string) =>
      withClientFor(approvals.opts().peer, id, async (client) =>
        show(approvals.opts(), await client.show(id), (one) => [
          ...linesAt(client, one),
          howToAnswer(client, one.id),
          ...(one.always && !client.peer ? [`With --always, that also allows ${one.always} from now on.`] : []),
        ]),
      ),
    );

  command(approvals, "rules", "List what is always allowed.")
    .hook("preAction", refuseParentFlags("json"))
    .action(async () => show(approvals.opts(), await operate("ruleList", {}), ruleLines));

  command(approvals, "forget <id>", "Remove a rule, so that its call asks again.", "5f3a9c01be72")
    .hook("preAction", refuseParentFlags())
    .action(async (id: string) => {
      await operate("ruleRemove", { id });
      print(`Removed the rule ${id}.`);
    });

  command(program, "approve <id>", "Let a waiting call run, once.", "5f3a9c01be72")
    .option(
      "--always",
      "also allow this caller this command line, or changes to this file, from now on; it prints which",
    )
    .option(...PEER_FLAG)
    .action((id: string, options) => answer(id, true, options));

  command(program, "deny <id>", "Refuse a waiting call.", "5f3a9c01be72")
    .option(...PEER_FLAG)
    .action((id: string, options) => answer(id, false, options));
}
