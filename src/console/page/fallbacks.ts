// For each action that changes the device, the command to run if the page gets no answer.
import { quoted } from "../../lib/text.ts";
import type { PageAction, PageInput } from "../allowed.ts";
import { scope } from "./target.ts";

const COMMANDS: { [Name in PageAction]?: (input: PageInput<Name>) => string | undefined } = {
  switch: ({ target, on }) => `switch ${on ? "on" : "off"} ${quoted(target)}`,
  answer: ({ id, allow, always }) => `${allow ? "approve" : "deny"} ${quoted(id)}${always ? " --always" : ""}`,
  ruleRemove: ({ id }) => `approvals forget ${quoted(id)}`,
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
    dryRun ? undefined : id ? `undo ${quoted(id)} --dry-run` : `changes --caller ${quoted(caller)}`,
  workCancel: ({ id }) => `work cancel ${quoted(id)}`,
  consoleClose: () => "console --close",
  fleetStop: () => "switch off all",
  fleetResume: () => "status",
  fleetRemove: () => "fleet status",
};

/** What to say when an action gets no answer. Undefined for one that only reads. */
export function unconfirmed<Name extends PageAction>(
  name: Name,
  input: PageInput<Name>,
  device?: string,
): string | undefined {
  const [command, on] = [COMMANDS[name]?.(input), device ?? scope.target];
  if (!command) return undefined;
  if (!on) return `Not confirmed: the device has not answered. To be sure, run this there: postern ${command}`;
  if (name === "consoleClose")
    return "Not confirmed. To be sure, press Ctrl-C in the terminal that opened the console.";
  if (name === "fleetRemove")
    return `Not confirmed: not all devices have answered. To be sure, run: postern ${command}`;
  const who = scope.isFleet && !device ? "not all devices have" : `${on} has not`;
  return `Not confirmed: ${who} answered. To be sure, run: postern --on ${quoted(on)} ${command}`;
}
