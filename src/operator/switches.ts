import type { Gate } from "../gate/gate.ts";
import { Failure, usage } from "../lib/errors.ts";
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
  /** The switches that are off, each with its version. */
  switchVersions({ gate }: SwitchDeps, _: object): Record<string, string | undefined> {
    const { switches } = gate.deps;
    return Object.fromEntries([...switches.off].map((target) => [target, switches.versionOf(target)]));
  },

  /**
   * Returns the switch's full name and all that are now off, once the work that it stops has ended. `seen` is the
   * version that the operator means to turn on. Turning off is never refused for that.
   */
  async switch(
    deps: SwitchDeps,
    input: { target: string; on: boolean; seen?: string },
  ): Promise<{ target: string; off: string[] }> {
    const { switches } = deps.gate.deps;
    const target = switchNamed(deps, input.target);
    if (input.on && input.seen !== undefined && input.seen !== (switches.versionOf(target) ?? input.seen)) {
      const why = "It was switched off again after you saw it, or the service has restarted";
      throw new Failure("switch_changed", `${why}, so it stays off. Activity shows who did that.`);
    }
    if (!input.on && target.startsWith("caller:")) keepAnOperator(deps, target.slice("caller:".length));
    try {
      switches.set(target, input.on);
    } finally {
      await deps.changed(`switch ${input.on ? "on" : "off"}`, { name: target });
    }
    return { target, off: [...switches.off] };
  },
};
