// The ways to a device's waiting calls: its control socket, its operator's route, or its approver's tools.
import { setTimeout as sleep } from "node:timers/promises";
import { callOnce } from "../client/mcp-client.ts";
import type { Waiting } from "../gate/approvals/approval.ts";
import { waitingLines } from "../gate/approvals/text.ts";
import { type ToolResult, textOf } from "../gate/tool.ts";
import { connectToService } from "../home/lock.ts";
import { peerNames, readPeer } from "../home/pins.ts";
import { codeOf, Failure, messageOf, usage } from "../lib/errors.ts";
import { quoted } from "../lib/text.ts";
import { type Remote, remoteAsApprover, remoteNamed } from "../peers/remote.ts";
import { resolveTarget } from "../peers/targets.ts";
import { adviceOn } from "../protocol/operator.ts";
import { home, operate, warn } from "./common.ts";
import { globalFlags, remoteRun } from "./context.ts";
import { advisedOn, operatorAt } from "./on.ts";
import { openApproverKey } from "./prompt.ts";

const PAGE_CHARACTERS = 200_000;
/** Once one device has said that a call waits there, the others have this long to say the same. */
const OTHER_CLAIMS_MS = 2000;

export const warnOf = (error: unknown): undefined => void warn(messageOf(error));

export interface ApprovalClient {
  /** The peer's name. Absent for this device. */
  peer?: string;
  isOperator?: true;
  /** Oldest first. */
  list(): Promise<Waiting[]>;
  /** One call, with all of its preview. */
  show(id: string): Promise<Waiting>;
  /** Reports the waiting calls now and after each change, for as long as the device answers. */
  watch(onWaiting: (waiting: Waiting[]) => void): Promise<void>;
  /** Returns what to tell the approver. */
  answer(id: string, allow: boolean, always?: boolean): Promise<string>;
}

const operatorClient = (perform: typeof operate, peer?: string): ApprovalClient => ({
  peer,
  isOperator: true,
  list: () => perform("approvals", {}),
  show: (id) => perform("approvalShow", { id }),
  watch: (onWaiting) => perform("approvalsWatch", {}, (event) => onWaiting(event as Waiting[])),
  answer: (id, allow, always) => perform("answer", { id, allow, always }),
});

/** The device that the command acts on. */
export const ownClient = (): ApprovalClient => operatorClient(operate, remoteRun()?.name);

function remoteOperatorClient(peer: string): ApprovalClient {
  const perform = operatorAt(peer);
  const client = operatorClient((action, input, emit) => perform(action, input, { emit }) as never, peer);
  return {
    ...client,
    answer: (...answer) => advisedOn(peer, client.answer(...answer)).then((text) => adviceOn(text, peer)),
  };
}

function approverClient(remote: Remote): ApprovalClient {
  async function call(name: string, args: Record<string, unknown>): Promise<ToolResult> {
    const result = await callOnce(remote, name, args);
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
      if (always) throw usage("Only an operator can approve with --always.");
      return textOf(await call("approval_answer", { id, allow }));
    },
  };
}

/** The peers that have pinned this device's approver key. */
export const answeredFor = (): string[] =>
  peerNames(home()).filter((name) => {
    try {
      return readPeer(home(), name).answeredFor;
    } catch (error) {
      return warnOf(error);
    }
  });

/** Asks for the passphrase, once for all of them. With --on, or where the key is an operator's, it answers as one. */
export async function keyClients(peers: string[]): Promise<ApprovalClient[]> {
  const key = await openApproverKey();
  return peers.map((peer) =>
    globalFlags.on !== undefined || readPeer(home(), peer).operated
      ? remoteOperatorClient(peer)
      : approverClient(remoteAsApprover(home(), peer, key)),
  );
}

export async function clientAt(peer: string): Promise<ApprovalClient> {
  if (globalFlags.on !== undefined) throw usage("Give either --on or --peer.");
  if (!readPeer(home(), peer).answeredFor) return approverClient(remoteNamed(home(), peer));
  return (await keyClients([peer]))[0] as ApprovalClient;
}

/** A command about one call. With several devices, it names the one that has the call. */
const commandFor = ({ peer, isOperator }: ApprovalClient, words: string): string =>
  peer === undefined
    ? `postern ${words}`
    : isOperator
      ? `postern --on ${peer} ${words}`
      : `postern ${words} --peer ${peer}`;

export const howToAnswer = (client: ApprovalClient, id: string): string =>
  `Answer with: ${commandFor(client, `approve ${quoted(id)}`)}, or: ${commandFor(client, `deny ${quoted(id)}`)}`;

export const linesAt = (client: ApprovalClient, waiting: Waiting): string[] =>
  waitingLines(waiting, commandFor(client, `approvals show ${quoted(waiting.id)}`));

/** The devices that --on names. Without it: this device if it serves, and every peer that the key may answer for. */
export async function allClients(): Promise<ApprovalClient[]> {
  if (globalFlags.on !== undefined) return keyClients(resolveTarget(home(), globalFlags.on));
  const peers = answeredFor();
  if (peers.length === 0) return [ownClient()];
  const service = await connectToService(home());
  service?.destroy();
  if (!service) return keyClients(peers);
  if (process.stdin.isTTY) return [ownClient(), ...(await keyClients(peers))];
  warn(`Without a terminal for the passphrase, ${peers.join(", ")} cannot be watched.`);
  return [ownClient()];
}

/** The one of these devices where a call waits. A second that claims its id could have its own preview stand for it. */
async function holderOf(id: string, peers: string[]): Promise<ApprovalClient> {
  const clients = await keyClients(peers);
  if (clients.length === 1) return clients[0] as ApprovalClient;
  const holders: ApprovalClient[] = [];
  const asking = clients.map((client) => client.show(id).then(() => holders.push(client)));
  await Promise.any(asking).catch(({ errors }: AggregateError) => {
    for (const error of errors)
      if (codeOf(error) !== "approval_unknown" && codeOf(error) !== "approval_failed") warnOf(error);
    const next = "It may have run or expired. See: postern approvals --watch";
    throw new Failure("approval_unknown", `No call is waiting as ${id} on a device that answered. ${next}`);
  });
  await Promise.race([Promise.allSettled(asking), sleep(OTHER_CLAIMS_MS, 0, { ref: false })]);
  if (holders.length === 1) return holders[0] as ApprovalClient;
  const names = holders.map(({ peer }) => peer).sort();
  throw usage(`${names.join(" and ")} each have a call ${id}, so nothing was done. See each with: postern approvals`);
}

/** An id does not say where its call waits. If it is unknown here, each peer that knows the approver key is asked. */
export async function withClientFor<T>(
  peer: string | undefined,
  id: string,
  act: (client: ApprovalClient) => Promise<T>,
): Promise<T> {
  if (peer) return act(await clientAt(peer));
  if (globalFlags.on !== undefined) return act(await holderOf(id, resolveTarget(home(), globalFlags.on)));
  try {
    return await act(ownClient());
  } catch (error) {
    const peers = codeOf(error) === "approval_unknown" ? answeredFor() : [];
    if (peers.length === 0) throw error;
    return act(await holderOf(id, peers));
  }
}
