import type { Policy } from "../../home/config/schema.ts";
import { resemblesCommand } from "../../trust/commands.ts";
import { listed, nameCovers } from "../../trust/grant.ts";
import { namesOf, type ToolName } from "../tool.ts";
import { ask, type DecisionInput, deny, type Finding } from "./input.ts";
import type { Score } from "./risk.ts";

/**
 * Applies `policy.deny` and `policy.allow`. A tool is also denied or allowed along with the one that it `comesWith`.
 */
export function policyRefusal(policy: Policy, named: ToolName): Finding | undefined {
  const [tool, names] = [named.name, namesOf(named)];
  if (names.some((name) => listed(policy.deny, name))) {
    return deny("tool_denied", `${tool} is denied on this device.`, "The operator can take it out of policy.deny.");
  }
  const { allow } = policy;
  if (!allow || named.comesWith === "*" || names.some((name) => listed(allow, name))) return undefined;
  return deny("tool_denied", `${tool} is not allowed on this device.`, "The operator can add it to policy.allow.");
}

/** How to treat a call whose risk is unknown. The longest pattern that matches the tool decides. */
export function whenUnjudged({ unjudged }: Policy, tool: string): "deny" | "ask" | "R1" {
  const rules = Object.entries(unjudged).filter(([pattern]) => nameCovers(pattern, tool));
  const closest = unjudged[tool] ?? rules.sort(([a], [b]) => b.length - a.length)[0]?.[1];
  return closest ?? (tool === "shell_exec" ? "R1" : "ask");
}

function switchedOff({ off }: DecisionInput): Finding | undefined {
  if (off === undefined) return undefined;
  const what = off === "all" ? "everything" : `the ${off.replace(":", " ")}`;
  return deny("switched_off", `${what} is switched off.`, `The operator can restore it with: postern switch on ${off}`);
}

function commandDenied({ policy, facts }: DecisionInput): Finding | undefined {
  const invocations = facts.flatMap((fact) => (fact.kind === "run" && fact.invocations) || []);
  const entry = policy.denyCommands.find((each) => invocations.some((one) => resemblesCommand(each, one)));
  if (entry === undefined) return undefined;
  return deny(
    "command_denied",
    `${entry} is denied on this device.`,
    "The operator can take it out of policy.denyCommands.",
  );
}

function rateLimited({ overLimit }: DecisionInput): Finding | undefined {
  if (!overLimit) return undefined;
  const { calls, per, tools, waitMs } = overLimit;
  const reason = `you have made your ${calls} calls in ${per}${tools.includes("*") ? "" : ` of ${tools.join(", ")}`}.`;
  return deny(
    "rate_limited",
    reason,
    `Try again in ${Math.ceil(waitMs / 1000)} s. The operator can change policy.rateLimits.`,
  );
}

/** The second layer: the operator's limits, which hold whatever a grant says. */
export function policyLayer(input: DecisionInput, { risk, unjudged }: Score): Finding | undefined {
  const { policy, facts } = input;
  // What is typed into a command falls under the setting for commands.
  const tool = input.tool.comesWith === "shell_exec" ? "shell_exec" : input.tool.name;
  const refusal =
    switchedOff(input) ??
    policyRefusal(policy, input.tool) ??
    commandDenied(input) ??
    rateLimited(input) ??
    input.hookDenial;
  if (refusal) return refusal;
  const treatment = unjudged ? whenUnjudged(policy, tool) : "R1";
  const next = `The operator can change policy.unjudged for ${tool}.`;
  if (treatment === "deny") return deny("unjudged", "the risk of this call cannot be scored.", next);
  const demands = facts.find((fact) => fact.demands)?.demands;
  if (demands) {
    const whose = demands === "quorum" ? "several approvers" : "the operator's approval";
    return ask(`${demands}_required`, `this call always needs ${whose}.`, "No setting changes that.");
  }
  if (risk >= policy.approveAt) {
    const reason = `this call is ${risk}, and ${policy.approveAt} and above needs approval on this device.`;
    return ask("approval_required", reason, "The operator can change policy.approveAt.");
  }
  return treatment === "ask" ? ask("unjudged", "the risk of this call cannot be scored.", next) : undefined;
}
