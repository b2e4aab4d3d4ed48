import type { ActionName, InputOf, OutputOf } from "../operator/actions.ts";
import type { FleetActions } from "./fleet/fleet.ts";

/** All that the console can do to a device. Secrets, keys, tokens and the clock stay with the CLI. */
export const ALLOWED = [
  "status",
  "switch",
  "switchVersions",
  "activity",
  "activityChart",
  "pastCallers",
  "callStory",
  "approvals",
  "approvalShow",
  "answer",
  "ruleList",
  "ruleRemove",
  "reports",
  "reportDismiss",
  "roster",
  "inventory",
  "connectorTemplates",
  "connectorWords",
  "connectorAdd",
  "connectorShow",
  "connectorApprove",
  "connectorRemove",
  "connectorLoginStart",
  "connectorLoginFinish",
  "connectorLogout",
  "labelList",
  "streamShow",
  "callerList",
  "invite",
  "invitationState",
  "invitationWithdraw",
  "grant",
  "revoke",
  "postureReset",
  "changes",
  "undo",
  "work",
  "forwardList",
  "workShow",
  "workCancel",
  "consoleClose",
] as const satisfies readonly ActionName[];

type Allowed = (typeof ALLOWED)[number];
type Actions = { [Name in Allowed]: (input: InputOf<Name>) => OutputOf<Name> } & FleetActions;

/** What the page can ask for: of a device, or of a console for several. */
export type PageAction = keyof Actions;
export type PageInput<Name extends PageAction> = Parameters<Actions[Name]>[0];
export type PageOutput<Name extends PageAction> = Awaited<ReturnType<Actions[Name]>>;
