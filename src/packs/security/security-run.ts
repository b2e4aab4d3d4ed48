// security_run: runs an entry of a signed pack against one target, under signed rules of engagement.
import * as z from "zod";
import { outOfScope } from "../../gate/outcome.ts";
import { defineTool, type Tool, text } from "../../gate/tool.ts";
import { messageOf, usage } from "../../lib/errors.ts";
import { clip, oneLine } from "../../lib/text.ts";
import { formatIssues } from "../../protocol/json.ts";
import { Denied, type Effect, higherRisk } from "../../trust/effects.ts";
import type { Target } from "../../trust/hosts.ts";
import { inputOf, pathsOf } from "../arguments.ts";
import { describeEffect, titleOf } from "../commands.ts";
import { shortHash, toolNameOf } from "../manifest.ts";
import { sourceOf } from "../packs.ts";
import type { PackDeps, Plan, Runs } from "../runs.ts";
import { covers, type Engagement, type Engagements, periodOf, type State } from "./engagements.ts";
import { onlyTarget, parseTarget, showTarget } from "./target.ts";

const input = z.strictObject({
  entry: z.string().optional().describe("An assessment entry of a pack."),
  target: z.string().max(300).optional().describe("One host:port."),
  arguments: z.record(z.string(), z.unknown()).optional().describe("The entry's own arguments."),
});
type Input = z.infer<typeof input>;

const appliesHere = (state: State): boolean => state !== "signer not trusted" && state !== "for another key";

/** The rules that allow this now. Of several, those that last longest. */
function engagementFor(engagements: Engagements, entry: string, target: Target): Engagement {
  const covering = engagements
    .all()
    .filter((each) => covers(each.rules, entry, target) && appliesHere(engagements.stateOf(each)))
    .sort((a, b) => b.rules.until - a.rules.until);
  const found = covering.find((each) => engagements.stateOf(each) === "in force");
  const next =
    "Nothing was run, and no approval changes that. security_run without arguments lists the rules in force.";
  if (!covering[0]) {
    throw outOfScope("out_of_scope", `no rules of engagement name ${showTarget(target)} for ${entry}.`, next);
  }
  if (!found) {
    const [{ rules }, now] = [covering[0], new Date(engagements.now()).toISOString()];
    throw outOfScope("out_of_period", `${rules.name} holds ${periodOf(rules)}, and device time is ${now}.`, next);
  }
  try {
    engagements.check(found);
  } catch (error) {
    throw outOfScope("engagement_unverified", `the rules of engagement do not hold. ${messageOf(error)}`, next);
  }
  return found;
}

export function securityRun(
  { gate, jobs, packs }: PackDeps,
  runs: Runs,
  engagements: Engagements,
  lookup: (host: string) => Promise<string[]>,
): Tool {
  const assessments = () =>
    packs
      .all()
      .filter((added) => !packs.whyOff(added))
      .flatMap((added) =>
        added.signed.pack.entries.flatMap((entry) =>
          entry.kind === "assessment" ? [{ added, entry, name: toolNameOf(added.signed.pack, entry) }] : [],
        ),
      );

  function planOf(args: Input): Plan & { target: Target; engagement: Engagement } {
    const { added, entry, name } = assessments().find((each) => each.name === args.entry) ?? {};
    if (!added || !entry || !name) {
      const reason = `no signed pack has an assessment named ${oneLine(clip(args.entry ?? "", 64))}.`;
      throw outOfScope("entry_unknown", reason, "security_run without arguments lists them.");
    }
    const pack = added.signed.pack.name;
    if (gate.deps.switches.off.has(sourceOf(pack))) {
      const next = `The operator can restore it with: postern switch on ${sourceOf(pack)}`;
      const reason = `the pack ${pack} is switched off.`;
      throw new Denied({ decision: "deny", layer: "policy", code: "switched_off", reason, next });
    }
    const target = parseTarget(args.target ?? "");
    const engagement = engagementFor(engagements, name, target);
    const { rules } = engagement;
    const { data, error } = inputOf(entry).safeParse(args.arguments ?? {});
    if (error) throw usage(formatIssues(error));
    const values = { ...data, host: target.host.replace(/[[\]]/g, ""), port: target.port, target: showTarget(target) };
    const under = `under ${rules.name} (${shortHash(rules)})`;
    const effect: Effect = {
      kind: "act",
      ...describeEffect(`${titleOf(added, entry)}${entry.offensive ? ", offensive," : ""} ${under}`, entry, values),
      risk: higherRisk(entry.risk, "R2"),
      reaches: true,
      demands: entry.offensive ? "quorum" : undefined,
    };
    const lapsed = (): string | undefined => {
      const present = engagements.all().find(({ signature }) => signature === engagement.signature);
      const holds = present && engagements.stateOf(present) === "in force";
      return holds ? undefined : `the rules of engagement ${rules.name} are no longer in force`;
    };
    return { added, entry, values, effect, until: rules.until, lapsed, target, engagement };
  }

  function listing(): string {
    const entries = assessments().map(({ name, entry }) => {
      const { $schema: _, ...schema } = z.toJSONSchema(inputOf(entry), { io: "input" });
      const takes = entry.arguments ? ` Arguments: ${JSON.stringify(schema)}` : "";
      return `${name}${entry.offensive ? " (offensive: each call needs several approvers)" : ""}: ${entry.description}${takes}`;
    });
    const inForce = engagements
      .all()
      .filter((each) => engagements.stateOf(each) === "in force")
      .map(
        ({ rules }) =>
          `${rules.name}: ${rules.entries.join(", ")} against ${rules.targets.join(", ")}, ${periodOf(rules)}`,
      );
    if (inForce.length === 0) inForce.push("None. The operator signs them with: postern engagement sign");
    return ["Entries:", ...entries, "Rules of engagement in force:", ...inForce].join("\n");
  }

  const asksForList = (args: Input): boolean => Object.keys(args).length === 0;
  return defineTool({
    name: "security_run",
    description:
      "Run an assessment entry of a signed pack against one of the operator's own systems. The target must be named " +
      "by signed rules of engagement and be one of your hosts. Without arguments, lists the entries and the rules.",
    input,
    unavailable: () =>
      assessments().length > 0
        ? jobs.sandbox.unavailable()
        : "No trusted pack has an assessment entry. The operator can add one with: postern pack add FOLDER",
    effects(args) {
      if (asksForList(args)) return [];
      const { effect, target, entry, values } = planOf(args);
      return [effect, { kind: "connect", via: "command", ...target }, ...Object.values(pathsOf(entry, values))];
    },
    preview: (args, call) => runs.preview(planOf(args), call),
    async run(args, call) {
      if (asksForList(args)) return text(listing());
      const plan = planOf(args);
      const hosts = onlyTarget(plan.engagement.rules.targets, plan.target, await lookup(String(plan.values.host)));
      return runs.run({ ...plan, permissions: { hosts, devices: [], sockets: [] } }, call);
    },
  });
}
