import { usage } from "../lib/errors.ts";
import { didYouMean } from "../lib/text.ts";
import { allCallers } from "./grants/callers.ts";
import { changed, type Parts } from "./parts.ts";

/** The full name of a switch. A bare name will do where only one thing has it. */
function switchNamed(parts: Parts, typed: string): string {
  const known = new Set([
    "all",
    ...parts.gate.deps.switches.off,
    ...parts.gate.registry.all().flatMap(({ name, source }) => [`tool:${name}`, ...(source ? [source] : [])]),
    ...parts.packs.all().map(({ signed }) => `pack:${signed.pack.name}`),
    ...allCallers(parts).map(({ name }) => `caller:${name}`),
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
  async switch(parts: Parts, input: { target: string; on: boolean }): Promise<{ target: string; off: string[] }> {
    const { switches } = parts.gate.deps;
    const target = switchNamed(parts, input.target);
    try {
      switches.set(target, input.on);
    } finally {
      await changed(parts, `switch ${input.on ? "on" : "off"}`, { name: target });
    }
    return { target, off: [...switches.off] };
  },
};
