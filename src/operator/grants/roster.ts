import { callerStateOf } from "../../gate/decide/facts.ts";
import { policyRefusal } from "../../gate/decide/policy.ts";
import { holdsTool } from "../../gate/decide/scope.ts";
import type { Gate } from "../../gate/gate.ts";
import type { Tool } from "../../gate/tool.ts";
import type { ConfigFile } from "../../home/config/config.ts";
import type { Permissions } from "../../trust/grant.ts";
import type { Label } from "../../trust/labels/labels.ts";
import type { Caller } from "../../trust/scope.ts";
import { allCallers, type CallerStores } from "./callers.ts";

export interface RosterDeps extends CallerStores {
  gate: Gate;
  config: ConfigFile;
}

export interface RosterTool {
  name: string;
  source?: string;
  status: "on" | "off" | "denied" | "unavailable";
  /** Why it is unavailable, with the remedy. */
  fault?: string;
  holders: string[];
}

export interface RosterCaller {
  name: string;
  status: "on" | "off" | "expired" | "no grant";
  grant?: Permissions;
  posture: { label: Label; tainted: boolean; untrusted: boolean };
  lastCall?: string;
  calls: number;
  denied: number;
  /** Entries of the grant that no call has needed, such as `hosts docs.example.com`. */
  unused: string[];
}

export interface Roster {
  /** The kill switches that are off. */
  off: string[];
  tools: RosterTool[];
  callers: RosterCaller[];
}

async function toolRow({ gate, config }: RosterDeps, tool: Tool, callers: Caller[]): Promise<RosterTool> {
  const fault = await tool.unavailable?.();
  const barred = gate.deps.switches.ofTool(tool) ? "off" : policyRefusal(config.current.policy, tool) && "denied";
  const holders = callers.filter((caller) => {
    const scope = gate.scopeOf(caller);
    return scope && holdsTool(scope, tool);
  });
  const { name, source } = tool;
  return {
    name,
    source,
    status: barred ?? (fault ? "unavailable" : "on"),
    fault,
    holders: holders.map((caller) => caller.name),
  };
}

function callerRow({ gate }: RosterDeps, caller: Caller): RosterCaller {
  const { deps } = gate;
  const [grant, use, scope] = [deps.grantOf(caller.root), deps.usage.of(caller.root), gate.scopeOf(caller)];
  const { seen, tainted, untrusted } = callerStateOf(deps, caller, scope);
  return {
    name: caller.name,
    status: !grant ? "no grant" : !scope ? "expired" : deps.switches.off.has(`caller:${caller.name}`) ? "off" : "on",
    grant,
    posture: { label: seen, tainted, untrusted },
    lastCall: use && new Date(use.last).toISOString(),
    calls: use?.calls ?? 0,
    denied: use?.denied ?? 0,
    unused: grant ? deps.usage.unused(caller.root, grant) : [],
  };
}

export const actions = {
  async roster(deps: RosterDeps, _: object): Promise<Roster> {
    const callers = allCallers(deps);
    const tools = deps.gate.registry.all().filter(({ comesWith, unlisted }) => !(comesWith && unlisted));
    return {
      off: [...deps.gate.deps.switches.off],
      tools: await Promise.all(tools.map((tool) => toolRow(deps, tool, callers))),
      callers: callers.map((caller) => callerRow(deps, caller)),
    };
  },
};
