import type { ActionName } from "../operator/actions.ts";

/** All that the console can do. Secrets, keys, tokens and the clock stay with the CLI. */
export const ALLOWED = [
  "status",
  "switch",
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
  "callerList",
  "invite",
  "invitationState",
  "invitationWithdraw",
  "grant",
  "revoke",
  "postureReset",
  "work",
  "workShow",
  "workCancel",
  "consoleClose",
] as const satisfies readonly ActionName[];

export type Allowed = (typeof ALLOWED)[number];
