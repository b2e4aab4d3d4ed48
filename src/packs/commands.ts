import { defineTool, type Tool } from "../gate/tool.ts";
import type { Effect, Risk } from "../trust/effects.ts";
import { INTERNAL } from "../trust/labels/labels.ts";
import { inputOf, pathsOf, type Values } from "./arguments.ts";
import { type Entry, type Runnable, shortHash, toolNameOf } from "./manifest.ts";
import { type Added, describeProblem, missingSecrets, sourceOf } from "./packs.ts";
import { commandLineOf, type PackDeps, type Plan, type Runs } from "./runs.ts";

/** Identifies exactly what would run, for the journal and so that an approval ends when the entry changes. */
export const titleOf = ({ signed: { pack } }: Added, entry: Entry): string =>
  `${toolNameOf(pack, entry)} ${pack.version} (${shortHash(entry)})`;

/**
 * Describes a run for the gate. `args` is separate because it holds the caller's text. A path may start with `-`, since
 * it is made absolute before the run.
 */
export function describeEffect(title: string, entry: Runnable, values: Values): { what: string; args?: string } {
  const paths = Object.keys(pathsOf(entry, values)).map((name) => [name, String(values[name]).replace(/^-/, "./-")]);
  const [program, ...rest] = commandLineOf(entry, { ...values, ...Object.fromEntries(paths) }).split(" ");
  return { what: `${title}: ${program}`, ...(rest.length > 0 && { args: rest.join(" ") }) };
}

export function commandTool({ packs, jobs }: PackDeps, runs: Runs, added: Added, entry: Runnable): Tool {
  const { pack } = added.signed;
  const onHost = added.host.includes(entry.name);
  const risk: Risk = onHost ? "R3" : entry.risk;
  const writes = Object.values(entry.arguments ?? {}).some(({ type }) => type === "write");
  const planOf = (values: Values): Plan => {
    const words = describeEffect(`${titleOf(added, entry)}${onHost ? " on the host" : ""}`, entry, values);
    // The effect is an `act`, whose approval covers exactly these arguments.
    return { added, entry, values, onHost, effect: { kind: "act", ...words, risk, reaches: onHost } };
  };
  return defineTool({
    name: toolNameOf(pack, entry),
    description: onHost ? `${entry.description} Runs on the host, outside the sandbox.` : entry.description,
    source: sourceOf(pack.name),
    readOnly: risk === "R0" && !writes,
    input: inputOf(entry),
    unavailable: () =>
      packs.whyOff(added) ??
      describeProblem(missingSecrets(added, entry.name)) ??
      (onHost ? undefined : jobs.sandbox.unavailable()),
    effects(values) {
      const output: Effect[] = onHost ? [{ kind: "see", what: "the host", label: INTERNAL }] : [];
      return [planOf(values).effect, ...Object.values(pathsOf(entry, values)), ...output];
    },
    preview: (values, call) => runs.preview(planOf(values), call),
    // A call that was allowed as read-only (R0) gets read-only folders and no network.
    run: (values, call) =>
      runs.run({ ...planOf(values), permissions: call.verdict.risk === "R0" ? { mode: "plan" } : {} }, call),
  });
}
