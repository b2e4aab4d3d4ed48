// What an approval is, and who may answer it.
import * as z from "zod";
import type { Policy } from "../../home/config/schema.ts";
import { RISKS } from "../../trust/effects.ts";
import { labelSchema } from "../../trust/labels/labels.ts";
import { OPERATOR } from "../../trust/scope.ts";

/** What a rule from `approve --always` allows. */
export const coversSchema = z.enum(["command", "reads", "changes", "content", "arguments"]);

/** Who answers. `operator` marks a remote operator's key that came by the operator's route. */
const approverSchema = z.object({ name: z.string(), root: z.string(), operator: z.literal(true).optional() });

export type Approver = z.infer<typeof approverSchema>;

export const answersAsOperator = ({ root, operator }: Approver): boolean => operator === true || root === OPERATOR.root;

export const approvalSchema = z.object({
  /** The id of the call that first asked, and then of its repeats. Any of them names the approval. */
  ids: z.array(z.string()).min(1),
  caller: z.object({ name: z.string(), root: z.string(), id: z.string() }),
  tool: z.string(),
  risk: z.enum([...RISKS, "unjudged"]),
  /** Why it must wait, from each layer that asked. */
  reasons: z.array(z.string()),
  /** What it would touch, and exactly what it would do. */
  subjects: z.array(z.string()),
  preview: z.string(),
  /** A long preview is cut, and this many more characters follow it. */
  more: z.number().optional(),
  label: labelSchema,
  /** Digests: of the call, of the state that the preview was made from, and of what an "always" rule would cover. */
  key: z.string(),
  state: z.string().optional(),
  ruleKey: z.string(),
  covers: coversSchema.optional(),
  demands: z.enum(["operator", "quorum", "approver"]).optional(),
  deniedBy: z.string().optional(),
  /** The arguments of a `grant_request`, which takes effect as it is approved. */
  request: z.record(z.string(), z.unknown()).optional(),
  approvers: z.array(approverSchema),
  created: z.number(),
  expires: z.number(),
});

export type Approval = z.infer<typeof approvalSchema>;

export const idOf = ({ ids }: Approval): string => ids[0] ?? "";

/** An approval as it is shown to whoever may answer it. */
export type Waiting = Pick<Approval, "tool" | "risk" | "reasons" | "subjects" | "preview" | "more" | "label"> & {
  id: string;
  caller: string;
  approvedBy: string[];
  needs: number;
  /** What `approve --always` would allow, in words. Absent where it does not apply. */
  always?: string;
  expires: string;
};

/** The policy's quorum, if it applies to this approval. */
function quorumFor({ quorum }: Policy, { demands, risk }: Approval): { needs: number; of?: string[] } | undefined {
  if (demands === "quorum") return { of: quorum?.of, needs: Math.max(2, quorum?.needs ?? 2) };
  return demands !== "operator" && quorum && (risk === "unjudged" ? "R1" : risk) >= quorum.at ? quorum : undefined;
}

export const approversNeeded = (policy: Policy, approval: Approval): number => quorumFor(policy, approval)?.needs ?? 1;

/** The entry of `policy.quorum.of` that an answer fills. A remote operator without one of its own fills "operator". */
export function seatOf(policy: Policy, approval: Approval, who: Approver): string {
  const of = quorumFor(policy, approval)?.of;
  return of && !of.includes(who.name) && answersAsOperator(who) ? OPERATOR.name : who.name;
}

/** Why someone's approval does not count, if it does not. */
export function whyBarred(policy: Policy, approval: Approval, who: Approver): string | undefined {
  // The operator's own `postern ask` can need approval too, and nobody else could give it.
  if (who.root === approval.caller.root && who.root !== "operator")
    return "Nobody answers their own call, also not through a sub-grant.";
  if (approval.demands === "operator" && !answersAsOperator(who)) return "Only the operator can answer this one.";
  if (approval.demands === "approver" && who.root === "operator")
    return "This one needs a second person: a pinned peer with the approver role.";
  const of = quorumFor(policy, approval)?.of;
  return of && !of.includes(seatOf(policy, approval, who))
    ? `This one is for ${of.join(", ")} to approve (policy.quorum).`
    : undefined;
}
