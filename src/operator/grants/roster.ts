import { callerStateOf } from "../../gate/decide/facts.ts";
import { policyRefusal } from "../../gate/decide/policy.ts";
import { holdsTool } from "../../gate/decide/scope.ts";
import type { Gate } from "../../gate/gate.ts";
import type { Tool } from "../../gate/tool.ts";
import type { ConfigFile } from "../../home/config/config.ts";
import type { Caller } from "../../trust/scope.ts";
import { allCallers, type CallerStores } from "./callers.ts";

export interface RosterDeps extends CallerStores {
  gate: Gate;
  config: ConfigFile;
}

export type RosterTool = Awaited<ReturnType<typeof toolRow>>;
export type RosterCaller = ReturnType<typeof callerRow>;
export type Roster = Awaited<ReturnType<typeof actions.roster>>;

async function toolRow({ gate, config }: RosterDeps, tool: Tool, callers: Caller[]) {
  const fault = await tool.unavailable?.();
  const barred = gate.deps.switches.ofTool(tool) ? "off" : policyRefusal(config.current.policy, tool) && "denied";
  const holders = callers.filter((caller) => {
    const scope = gate.scopeOf(caller);
    return scope && holdsTool(scope, tool);
  });
  const status: "on" | "off" | "denied" | "unavailable" = barred ?? (fault ? "unavailable" : "on");
  return { name: tool.name, source: tool.source, status, fault, holders: holders.map(({ name }) => name) };
}

function callerRow({ gate, pins }: RosterDeps, caller: Caller) {
  const { deps } = gate;
  const [grant, use, scope] = [deps.grantOf(caller.root), deps.usage.of(caller.root), gate.scopeOf(caller)];
  const { seen, tainted, untrusted, searched } = callerStateOf(deps, caller, scope);
  const isOff = deps.switches.off.has(`caller:${caller.name}`);
  const status: "on" | "off" | "expired" | "no grant" = !grant ? "no grant" : !scope ? "expired" : isOff ? "off" : "on";
  const operator = (pins.find(caller.name)?.operator !== undefined && deps.isOperator(caller.root)) || undefined;
  return {
    name: caller.name,
    status,
    grant,
    /** It may also run the operator's commands. Those are not calls, so nothing below counts them. */
    operator,
    posture: { label: seen, tainted, untrusted, searched },
    lastCall: use && new Date(use.last).toISOString(),
    calls: use?.calls ?? 0,
    denied: use?.denied ?? 0,
    /** Entries of the grant that no call has needed, such as `hosts docs.example.com`. */
    unused: grant && !operator ? deps.usage.unused(caller.root, grant) : [],
  };
}

export const actions = {
  async roster(deps: RosterDeps, _: object) {
    const callers = allCallers(deps);
    const tools = deps.gate.registry.all().filter(({ comesWith, unlisted }) => !(comesWith && unlisted));
    return {
      off: [...deps.gate.deps.switches.off],
      tools: await Promise.all(tools.map((tool) => toolRow(deps, tool, callers))),
      callers: callers.map((caller) => callerRow(deps, caller)),
    };
  },
};
