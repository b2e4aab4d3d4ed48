// Validates a call, works out what it would do, and passes that to the decision.

import { messageOf } from "../lib/errors.ts";
import { mapInSlices } from "../lib/parallel.ts";
import { clip } from "../lib/text.ts";
import { parseArguments } from "../protocol/arguments.ts";
import { alteration, formatIssues } from "../protocol/json.ts";
import { type CallContext, Denied } from "../trust/effects.ts";
import type { Caller, Scope } from "../trust/scope.ts";
import { type Decision, decide } from "./decide/decide.ts";
import {
  callerStateOf,
  decisionInputOf,
  effectVerdictOf,
  factOf,
  type GateDeps,
  liveScope,
  withRealPath,
} from "./decide/facts.ts";
import { deny, type Fact, type Finding } from "./decide/input.ts";
import { holdsTool, scopeLayer, toolNotGranted } from "./decide/scope.ts";
import { namesOf, type Tool } from "./tool.ts";

export interface PreparedCall {
  caller: Caller;
  /** The tool's name, as the caller gave it. */
  name: string;
  /** Absent if there is no such tool. */
  tool: Tool | undefined;
  /** Validated by the tool's schema. */
  args: unknown;
  /** Its effects, with real paths and labels. */
  facts: Fact[];
  /** The folder in which its command would start. */
  start?: string;
  /** What is wrong with the request itself: no such tool, or bad arguments. */
  invalid?: Finding;
  /** The denial by the operator's `before` hook, if any. */
  hookDenial?: Finding;
}

export const badArguments = (tool: string, why: string): Finding =>
  deny("arguments_invalid", `the arguments do not fit ${tool}: ${clip(why, 500)}`, "Correct them and call again.");

/** Checks the arguments, and asks the tool for the call's effects. A tool's code runs only if the caller has it. */
export async function prepare(
  deps: GateDeps,
  caller: Caller,
  scope: Scope | undefined,
  name: string,
  tool: Tool | undefined,
  given: unknown,
): Promise<PreparedCall> {
  const prepared: PreparedCall = { caller, name, tool, args: undefined, facts: [] };
  if (!tool || !scope || !holdsTool(scope, tool)) return { ...prepared, invalid: toolNotGranted(name) };
  const fault = await tool.unavailable?.();
  if (fault) return { ...prepared, invalid: deny("tool_unavailable", `${name} does not work on this device.`, fault) };
  const altered = tool.verbatim ? undefined : alteration(given);
  if (altered) return { ...prepared, invalid: badArguments(name, altered) };
  const { data: args, error } = parseArguments(tool.input, given, tool.pinned?.inputSchema.required);
  if (error) return { ...prepared, invalid: badArguments(name, formatIssues(error)) };
  try {
    const dryRun = (): CallContext => dryRunContext(deps, caller, scope, tool);
    const effects = await tool.effects(args, { caller, dryRun, ...callerStateOf(deps, caller, scope) });
    if (effects.some((effect) => "path" in effect)) await deps.labels.prepare(caller.root);
    const start = effects.some(({ kind }) => kind === "run") ? scope.start : undefined;
    const facts = await mapInSlices(effects, (effect) =>
      factOf(deps, withRealPath(deps, effect, scope, caller, tool), caller.root),
    );
    return { ...prepared, args, start, facts };
  } catch (error) {
    return { ...prepared, invalid: error instanceof Denied ? error.denial : badArguments(name, messageOf(error)) };
  }
}

/** Answers as a running call would, but journals nothing and never raises the posture. */
function dryRunContext(deps: GateDeps, caller: Caller, scope: Scope, tool: Tool): CallContext {
  const peek: CallContext["peek"] = (effect) => {
    const fact = factOf(deps, effect, caller.root);
    const input = decisionInputOf(deps, caller, scope, tool, [fact]);
    const { objection } = decide(input);
    return effectVerdictOf(input, fact, objection?.decision === "deny" ? objection : undefined);
  };
  return {
    id: "",
    caller,
    signal: new AbortController().signal,
    callerState: () => callerStateOf(deps, caller, scope),
    peek,
    judge: (effect) =>
      deps.labels.prepare(caller.root).then(() => peek(withRealPath(deps, effect, scope, caller, tool))),
    saw: async () => {},
  };
}

/** Gathers the present state and passes it to the pure decision. */
export function decideCall(
  deps: GateDeps,
  scope: Scope | undefined,
  { caller, name, tool, facts, invalid, hookDenial }: PreparedCall,
): Decision {
  const named = tool ?? { name };
  const limits = deps.config.current.policy.rateLimits;
  const overLimit = limits.length > 0 ? deps.rates.exceeded(limits, caller, namesOf(named), deps.now()) : undefined;
  const input = { ...decisionInputOf(deps, caller, scope, named, facts), invalid, hookDenial, overLimit };
  const decision = decide(input);
  if (decision.objection?.layer !== "scope" || caller.narrowed.length === 0) return decision;
  // If the full grant would allow the call, a sub-grant is the obstacle, and advice to widen the grant would mislead.
  const fullGrant = liveScope(deps, { ...caller, narrowed: [] });
  if (!tool || !fullGrant) return decision;
  const held = scope !== undefined && holdsTool(scope, tool);
  if (!scopeLayer({ ...input, scope: fullGrant, grantMissing: false, invalid: held ? invalid : undefined })) {
    decision.objection.next = "Your sub-grant is what narrows this. Whoever signed it can sign a wider one.";
  }
  return decision;
}
