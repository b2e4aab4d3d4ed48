// Works out what a call would do, and puts that to the decision.

import { messageOf } from "../lib/errors.ts";
import { clip } from "../lib/text.ts";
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
  resolved,
} from "./decide/facts.ts";
import { deny, type Fact, type Finding } from "./decide/input.ts";
import { holdsTool, scopeLayer, toolNotHeld } from "./decide/scope.ts";
import { namesOf, type Tool } from "./tool.ts";

/** A call as the gate understands it. */
export interface PreparedCall {
  caller: Caller;
  name: string;
  /** Absent if there is no such tool. */
  tool: Tool | undefined;
  args: unknown;
  facts: Fact[];
  /** The folder in which its command would start. */
  start?: string;
  /** A fault of the request itself. */
  invalid?: Finding;
  /** A before-hook's denial. */
  veto?: Finding;
}

export const badArguments = (tool: string, why: string): Finding =>
  deny("arguments_invalid", `the arguments do not fit ${tool}: ${clip(why, 500)}`, "Correct them and call again.");

/** A tool's own code runs only for a caller that holds it. */
export async function prepare(
  deps: GateDeps,
  caller: Caller,
  scope: Scope | undefined,
  name: string,
  tool: Tool | undefined,
  given: unknown,
): Promise<PreparedCall> {
  const prepared: PreparedCall = { caller, name, tool, args: undefined, facts: [] };
  if (!tool || !scope || !holdsTool(scope, tool)) return { ...prepared, invalid: toolNotHeld(caller.name, name) };
  const fault = await tool.unavailable?.();
  if (fault) return { ...prepared, invalid: deny("tool_unavailable", `${name} does not work on this device.`, fault) };
  const altered = tool.verbatim ? undefined : alteration(given);
  if (altered) return { ...prepared, invalid: badArguments(name, altered) };
  const { data: args, error } = tool.input.safeParse(given ?? {});
  if (error) return { ...prepared, invalid: badArguments(name, formatIssues(error)) };
  try {
    const dryRun = (): CallContext => dryRunContext(deps, caller, scope, tool);
    const effects = await tool.effects(args, { caller, dryRun, ...callerStateOf(deps, caller, scope) });
    if (effects.some((effect) => "path" in effect)) await deps.labels.prepare(caller.root);
    const start = effects.some(({ kind }) => kind === "run") ? scope.start : undefined;
    return {
      ...prepared,
      args,
      start,
      facts: effects.map((effect) => factOf(deps, resolved(deps, effect, scope), caller.root)),
    };
  } catch (error) {
    return { ...prepared, invalid: error instanceof Denied ? error.denial : badArguments(name, messageOf(error)) };
  }
}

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
    judge: (effect) => deps.labels.prepare(caller.root).then(() => peek(resolved(deps, effect, scope))),
    saw: async () => {},
  };
}

export function rule(
  deps: GateDeps,
  scope: Scope | undefined,
  { caller, name, tool, facts, invalid, veto }: PreparedCall,
): Decision {
  const named = tool ?? { name };
  const limits = deps.config.current.policy.rateLimits;
  const overLimit = limits.length > 0 ? deps.rates.exceeded(limits, caller, namesOf(named), deps.now()) : undefined;
  const c = { ...decisionInputOf(deps, caller, scope, named, facts), invalid, veto, overLimit };
  const decision = decide(c);
  if (decision.objection?.layer !== "scope" || caller.narrowed.length === 0) return decision;
  // Advice to widen the grant would mislead if it is a sub-grant that stands in the way.
  const whole = liveScope(deps, { ...caller, narrowed: [] });
  const held = tool !== undefined && scope !== undefined && holdsTool(scope, tool);
  if (tool && whole && !scopeLayer({ ...c, scope: whole, grantMissing: false, invalid: held ? invalid : undefined })) {
    decision.objection.next = "Your sub-grant is what narrows this. Whoever signed it can sign a wider one.";
  }
  return decision;
}
