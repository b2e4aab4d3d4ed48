import type { Policy } from "../home/config-schema.ts";
import { listed, nameCovers } from "../trust/grant.ts";
import { ask, type Case, deny, type Finding } from "./case.ts";
import type { Score } from "./risk.ts";

/** A tool that comes with another goes when that one is denied, and stays when that one is allowed. */
export function policyRefusal(policy: Policy, tool: string, comesWith?: string): Finding | undefined {
  const names = comesWith && comesWith !== "*" ? [tool, comesWith] : [tool];
  if (names.some((name) => listed(policy.deny, name))) {
    return deny("tool_denied", `${tool} is denied on this device.`, "The operator can take it out of policy.deny.");
  }
  const { allow } = policy;
  if (!allow || comesWith === "*" || names.some((name) => listed(allow, name))) return undefined;
  return deny("tool_denied", `${tool} is not allowed on this device.`, "The operator can add it to policy.allow.");
}

/** The longest pattern that covers the tool decides. */
export function whenUnjudged({ unjudged }: Policy, tool: string): "deny" | "ask" | "R1" {
  const rules = Object.entries(unjudged).filter(([pattern]) => nameCovers(pattern, tool));
  const closest = unjudged[tool] ?? rules.sort(([a], [b]) => b.length - a.length)[0]?.[1];
  return closest ?? (tool === "shell_exec" ? "R1" : "ask");
}

/** The second layer: the operator's ceiling over every grant. */
export function policyLayer({ policy, tool, comesWith }: Case, { risk, unjudged }: Score): Finding | undefined {
  const refusal = policyRefusal(policy, tool, comesWith);
  if (refusal) return refusal;
  const treatment = unjudged ? whenUnjudged(policy, tool) : "R1";
  const next = `The operator can change policy.unjudged for ${tool}.`;
  if (treatment === "deny") return deny("unjudged", "the risk of this call cannot be scored.", next);
  if (risk >= policy.approveAt) {
    const reason = `this call is ${risk}, and ${policy.approveAt} and above needs approval on this device.`;
    return ask("approval_required", reason, "The operator can change policy.approveAt.");
  }
  return treatment === "ask" ? ask("unjudged", "the risk of this call cannot be scored.", next) : undefined;
}
