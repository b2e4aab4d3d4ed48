// Where waiting calls are listed and answered: on this device, or on a peer for which this key is an approver.
import type { Waiting } from "../../gate/approvals/approval.ts";
import { type ToolResult, textOf } from "../../gate/tool.ts";
import { peerNames, readPeer } from "../../home/pins.ts";
import { Failure, messageOf, usage } from "../../lib/errors.ts";
import { type Remote, remoteAsApprover, remoteNamed } from "../../peers/remote.ts";
import { home, operate, warn } from "../common.ts";
import { openApproverKey } from "./key.ts";

const PAGE_CHARACTERS = 200_000;

export interface ApprovalClient {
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

export const localClient: ApprovalClient = {
  list: () => operate("approvals", {}),
  show: (id) => operate("approvalShow", { id }),
  watch: (onWaiting) => operate("approvalsWatch", {}, (event) => onWaiting(event as Waiting[])),
  answer: (id, allow, always) => operate("answer", { id, allow, always }),
};

function remoteDesk(remote: Remote): ApprovalClient {
  async function call(name: string, args: Record<string, unknown>): Promise<ToolResult> {
    const result = await (await import("../../client/mcp-client.ts")).callOnce(remote, name, args);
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
export const answeredFor = (): string[] =>
  peerNames(home()).filter((name) => {
    try {
      return readPeer(home(), name).answeredFor;
    } catch (error) {
      return warn(messageOf(error));
    }
  });

/** Asks for the passphrase, once for all of them. */
export async function approverClients(peers: string[]): Promise<ApprovalClient[]> {
  const approver = await openApproverKey();
  return peers.map((peer) => remoteDesk(remoteAsApprover(home(), peer, approver)));
}

export async function clientAt(peer: string): Promise<ApprovalClient> {
  if (!readPeer(home(), peer).answeredFor) return remoteDesk(remoteNamed(home(), peer));
  return (await approverClients([peer]))[0] as ApprovalClient;
}
