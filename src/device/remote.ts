// Performs an action for a remote operator, and journals it with the key that asked.

import type { Signer } from "../journal/record.ts";
import { usage } from "../lib/errors.ts";
import type { Changed, Channel, RemoteOperator } from "../operator/action.ts";
import { type ActionName, type AllDeps, perform } from "../operator/actions.ts";

/** Actions that change nothing, and that the console or `--follow` repeats every few seconds. */
const POLLED: ReadonlySet<string> = new Set<ActionName>([
  "activity",
  "activityChart",
  "approvals",
  "callerList",
  "callStory",
  "changes",
  "changesWatch",
  "connectorShow",
  "connectorTemplates",
  "forwardList",
  "inventory",
  "invitationState",
  "journalList",
  "labelList",
  "pastCallers",
  "reports",
  "roster",
  "ruleList",
  "status",
  "streamShow",
  "summaryWatch",
  "switchVersions",
  "upgradeStatus",
  "work",
  "workShow",
]);
/** Each of those is journaled once in this time, for each key. */
const POLL_RECORD_MS = 10 * 60_000;

type RemoteDeps = AllDeps & { changed(action: string, detail: Record<string, unknown>, signer: Signer): Promise<void> };

export function remotePerformer(device: RemoteDeps) {
  let polled = { since: performance.now(), seen: new Set<string>() };

  function isRepeat(root: string, action: string): boolean {
    if (performance.now() - polled.since > POLL_RECORD_MS) polled = { since: performance.now(), seen: new Set() };
    const id = `${root} ${action}`;
    if (polled.seen.has(id)) return true;
    if (POLLED.has(action)) polled.seen.add(id);
    return false;
  }

  return async (remote: RemoteOperator, action: string, input: unknown, channel: Channel): Promise<unknown> => {
    const { caller, via } = remote;
    const signer = { by: caller.name, keys: caller.rotatedTo ?? caller.id };
    // In that console this key would count as the local operator, and so twice in a quorum.
    if (action === "consoleOpen") throw usage("A remote operator's console opens on that operator's own machine.");
    if (!isRepeat(caller.root, action)) {
      const request = { action: "request", detail: { action, via }, ...signer, proof: caller.proof };
      // The journal logs its own failure. A full disk must not keep the operator from mending it.
      await device.journal.append({ kind: "operator", ...request }).catch(() => {});
    }
    const changed: Changed = (what, detail) => device.changed(what, via ? { ...detail, via } : detail, signer);
    const deps = { ...device, remote, via, changed };
    return perform(deps, action, input, channel);
  };
}
