// Where policy wants a second person for a connector, its approval waits among the calls that do.
import { itemLines, type Report, settingsLines } from "../../connectors/setup/report.ts";
import { idOf } from "../../gate/approvals/approval.ts";
import { Failure } from "../../lib/errors.ts";
import { randomId, sha256 } from "../../trust/keys.ts";
import { INTERNAL } from "../../trust/labels/labels.ts";
import { OPERATOR } from "../../trust/scope.ts";
import { canonical } from "../../trust/signed.ts";
import type { Parts } from "../parts.ts";

/** `waiting` is the approval that is still open, and `by` names those who gave one. Neither, if none is needed. */
export function secondPerson(
  { config, gate: { approvals }, clock }: Parts,
  report: Report,
): { waiting?: string; by?: string } {
  if (!config.current.policy.connectorsNeedApprover) return {};
  const { name, settings, items } = report;
  const key = sha256(canonical([name, settings, items.map((item) => [item.name, item.definition])]));
  const known = approvals.all().find((approval) => approval.key === key);
  if (known && !approvals.isAnswered(known)) return { waiting: idOf(known) };
  if (known) {
    const by = approvals.view(known).approvedBy.join(", ");
    approvals.remove(known);
    if (known.deniedBy === undefined) return { by };
    throw new Failure("approval_denied", `${known.deniedBy} denied the approval of ${name}. Ask them why.`);
  }
  const approval = approvals.save({
    ids: [randomId()],
    caller: { name: OPERATOR.name, root: OPERATOR.root, id: OPERATOR.id },
    tool: "connector approve",
    risk: "R3",
    subjects: [`the connector ${name}`],
    label: INTERNAL,
    reasons: ["a connector needs a second person's approval on this device."],
    preview: [...settingsLines(settings), ...items.flatMap(itemLines)].join("\n"),
    key,
    ruleKey: key,
    demands: "approver",
    approvers: [],
    created: clock.now(),
  });
  return { waiting: idOf(approval) };
}
