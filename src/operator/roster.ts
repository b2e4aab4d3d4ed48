import { standingOf } from "../gate/facts.ts";
import { policyRefusal } from "../gate/layer-policy.ts";
import { holdsTool } from "../gate/layer-scope.ts";
import type { Tool } from "../gate/tool.ts";
import type { Powers } from "../trust/grant.ts";
import type { Label } from "../trust/labels.ts";
import type { Caller } from "../trust/scope.ts";
import { allCallers } from "./callers.ts";
import type { Parts } from "./parts.ts";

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
  grant?: Powers;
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

async function toolRow({ gate, config }: Parts, tool: Tool, callers: Caller[]): Promise<RosterTool> {
  const fault = await tool.unavailable?.();
  const barred = gate.world.switches.ofTool(tool) ? "off" : policyRefusal(config.current.policy, tool) && "denied";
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

function callerRow({ gate }: Parts, caller: Caller): RosterCaller {
  const { world } = gate;
  const [grant, use, scope] = [world.grantOf(caller.root), world.usage.of(caller.root), gate.scopeOf(caller)];
  const { seen, tainted, untrusted } = standingOf(world, caller, scope);
  return {
    name: caller.name,
    status: !grant ? "no grant" : !scope ? "expired" : world.switches.off.has(`caller:${caller.name}`) ? "off" : "on",
    grant,
    posture: { label: seen, tainted, untrusted },
    lastCall: use && new Date(use.last).toISOString(),
    calls: use?.calls ?? 0,
    denied: use?.denied ?? 0,
    unused: grant ? world.usage.unused(caller.root, grant) : [],
  };
}

export const actions = {
  async roster(parts: Parts, _: object): Promise<Roster> {
    const callers = allCallers(parts);
    const tools = parts.gate.registry.all().filter(({ comesWith, unlisted }) => !(comesWith && unlisted));
    return {
      off: [...parts.gate.world.switches.off],
      tools: await Promise.all(tools.map((tool) => toolRow(parts, tool, callers))),
      callers: callers.map((caller) => callerRow(parts, caller)),
    };
  },
};
