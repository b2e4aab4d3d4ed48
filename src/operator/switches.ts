import type { Gate } from "../gate/gate.ts";
import { usage } from "../lib/errors.ts";
import { didYouMean } from "../lib/text.ts";
import type { Packs } from "../packs/packs.ts";
import type { Changed } from "./action.ts";
import { allCallers, type CallerStores } from "./grants/callers.ts";
import { keepAnOperator, type LockoutDeps } from "./remote/lockout.ts";

interface SwitchDeps extends CallerStores, LockoutDeps {
  gate: Gate;
  packs: Packs;
  changed: Changed;
}

/** The full name of a switch. Its prefix, such as `tool:`, may be left out if the rest is unique. */
function switchNamed(deps: SwitchDeps, typed: string): string {
  const known = new Set([
    "all",
    ...deps.gate.deps.switches.off,
    ...deps.gate.registry.all().flatMap(({ name, source }) => [`tool:${name}`, ...(source ? [source] : [])]),
    ...deps.packs.all().map(({ signed }) => `pack:${signed.pack.name}`),
    ...allCallers(deps).map(({ name }) => `caller:${name}`),
  ]);
  if (known.has(typed)) return typed;
  const bare = (target: string): string => target.slice(target.indexOf(":") + 1);
  const [only, ...others] = [...known].filter((target) => bare(target) === typed);
  if (!only) {
    const next = didYouMean(bare(typed), [...known].map(bare), "See them with: postern roster");
    throw usage(`No tool, connector or caller is named "${typed}". ${next}`);
  }
  if (others.length > 0) throw usage(`"${typed}" could mean ${[only, ...others].join(" or ")}. Give one of those.`);
  return only;
}

export const actions = {
  /** Returns the switch's full name and all that are now off, once the work that it stops has ended. */
  async switch(deps: SwitchDeps, input: { target: string; on: boolean }): Promise<{ target: string; off: string[] }> {
    const { switches } = deps.gate.deps;
    const target = switchNamed(deps, input.target);
    if (!input.on && target.startsWith("caller:")) keepAnOperator(deps, target.slice("caller:".length));
    try {
      switches.set(target, input.on);
    } finally {
      await deps.changed(`switch ${input.on ? "on" : "off"}`, { name: target });
    }
    return { target, off: [...switches.off] };
  },
};
