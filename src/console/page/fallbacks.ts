// For each action that changes the device, the command to run if the page gets no answer.
import { quoted } from "../../lib/text.ts";
import type { InputOf } from "../../operator/actions.ts";
import type { Allowed } from "../allowed.ts";

const COMMANDS: { [Name in Allowed]?: (input: InputOf<Name>) => string | undefined } = {
  switch: ({ target, on }) => `switch ${on ? "on" : "off"} ${quoted(target)}`,
  answer: ({ id, allow, always }) => `${allow ? "approve" : "deny"} ${id}${always ? " --always" : ""}`,
  ruleRemove: ({ id }) => `approvals forget ${id}`,
  reportDismiss: () => "reports",
  connectorAdd: ({ dryRun }) => (dryRun ? undefined : "connector list"),
  connectorApprove: ({ name }) => `connector approve ${quoted(name)}`,
  connectorRemove: ({ name }) => `connector remove ${quoted(name)}`,
  connectorLoginFinish: ({ name }) => `connector show ${quoted(name)}`,
  connectorLogout: ({ name }) => `connector logout ${quoted(name)}`,
  invite: ({ name }) => `invite ${quoted(name)} FLAGS`,
  // A new invitation withdraws the last.
  invitationWithdraw: ({ name }) => `invite ${quoted(name)} --withdraw`,
  grant: ({ name, edit }) => `grant ${quoted(name)}${edit ? " --edit" : ""} FLAGS`,
  revoke: ({ name }) => `revoke ${quoted(name)}`,
  postureReset: ({ name }) => `posture reset ${quoted(name)}`,
  undo: ({ id, caller = "", dryRun }) =>
    dryRun ? undefined : id ? `undo ${id} --dry-run` : `changes --caller ${quoted(caller)}`,
  workCancel: ({ id }) => `work cancel ${id}`,
  consoleClose: () => "console --close",
};

/** What to say when an action gets no answer. Undefined for one that only reads. */
export function unconfirmed<Name extends Allowed>(name: Name, input: InputOf<Name>): string | undefined {
  const command = COMMANDS[name]?.(input);
  return command && `Not confirmed: the device has not answered. To be sure, run this there: postern ${command}`;
}
