import { within } from "../../lib/paths.ts";
import { quoted } from "../../lib/text.ts";
import { OWN_MACHINE } from "../../protocol/carried.ts";
import { grantsByName, ruleFor } from "../../trust/hosts.ts";
import { covers, INTERNAL, PUBLIC, showLabel, taints } from "../../trust/labels/labels.ts";
import { clearanceOf } from "../../trust/scope.ts";
import type { Reading } from "../state/postures.ts";
import { ask, type DecisionInput, deny, type Fact, type Finding, firstFinding, widen } from "./input.ts";
import type { Score } from "./risk.ts";

const leavesDevice = (fact: Fact): boolean =>
  fact.kind === "connect" || fact.kind === "peer" || (fact.kind === "act" && fact.reaches === true);

function because(reading: Reading | undefined): string {
  if (!reading) return "because of what you have read";
  const why = reading.untrusted || reading.searched ? "untrusted" : showLabel(reading.label);
  return `because you read ${reading.what} (${why})${reading.call ? ` in call ${reading.call}` : ""}`;
}

/** A taint that came from other devices would come back, unless it is reset there first. */
function resetCommand({ caller, posture }: DecisionInput): string {
  const own = new Set<string>();
  const devicesByName = new Map<string, Set<string>>();
  for (const { from, as } of posture.readings) {
    for (const [index, device] of (from?.split(",") ?? []).entries()) {
      const name = as?.split(",")[index] ?? caller;
      if (device === OWN_MACHINE) own.add(name);
      else devicesByName.set(name, (devicesByName.get(name) ?? new Set()).add(device));
    }
  }
  const commands = [
    ...[...own].map((name) => `postern posture reset ${name}`),
    ...[...devicesByName].map(([name, devices]) => `postern --on ${[...devices].join(",")} posture reset ${name}`),
    `postern posture reset ${caller}`,
  ];
  const where = own.size > 0 ? `\nThe reset of ${[...own].join(" and ")} is to be run on your own machine.` : "";
  return `${commands.join(" && ")}${where}`;
}

/**
 * The fourth layer: limits that follow from what the caller has read. Confidential data taints it, and must then not
 * reach the network or anything with a lower label. Untrusted content closes the network, and makes risky calls ask.
 * So do search results, except that they leave open what the operator has named.
 */
export function postureLayer(input: DecisionInput, { risk }: Score): Finding | undefined {
  const { posture, policy, facts } = input;
  if (!posture.untrusted && !posture.searched && !taints(posture.label, policy.taintAt)) return undefined;
  const reopen = `The operator can reopen it with: ${resetCommand(input)}`;
  const closed =
    taints(posture.label, policy.taintAt) && firstFinding(facts, (fact) => checkTainted(input, fact, reopen));
  if (closed) return closed;
  if (!posture.untrusted && !posture.searched) return undefined;
  const cause = because(posture.readings.find((reading) => (posture.untrusted ? reading.untrusted : reading.searched)));
  // Injected instructions gain nothing from the operator's own account, and what goes further is R2, so it asks below.
  if (posture.untrusted && facts.some((fact) => leavesDevice(fact) && !(fact.kind === "act" && fact.ownAccount))) {
    return deny(
      "network_closed",
      `the network is closed ${cause}.`,
      `Files, commands and models still work. ${reopen}`,
    );
  }
  const unnamed = firstFinding(facts, (fact) => checkSearched(input, fact, cause));
  if (unnamed || risk < "R2") return unnamed;
  const next = `The operator can end that with: ${resetCommand(input)}`;
  return ask("untrusted_content", `R2 and above needs approval ${cause}.`, next);
}

/** An excerpt could ask for a URL on its author's host, with data in it. */
function checkSearched({ scope, caller }: DecisionInput, fact: Fact, cause: string): Finding | undefined {
  if (fact.kind !== "connect" || fact.inSandbox || fact.found || grantsByName(scope.hosts, fact)) return undefined;
  const rule = ruleFor(fact.host, fact.port);
  const next = `web_fetch still reaches a search result's exact URL. ${widen(caller, `--hosts ${quoted(rule)}`)}`;
  return deny("network_closed", `${rule} is not named in your grant, and * is closed ${cause}.`, next);
}

/** Tells a tainted caller which of its folders are labelled high enough to hold what it has read. */
function stillWritable({ labelRules, scope, posture }: DecisionInput): string {
  const overlaps = (base: string): boolean =>
    scope.write.some((folder) => within(folder, base) || within(base, folder));
  const open = labelRules.filter(
    (rule) => covers(rule, posture.label) && covers(clearanceOf(scope), rule) && overlaps(rule.base),
  );
  if (open.length > 0) return `You may still write in ${open.map(({ path }) => path).join(", ")}.`;
  return `None of your writable folders is labelled ${showLabel(posture.label)}, so you cannot write for now.`;
}

function checkTainted(input: DecisionInput, fact: Fact, reopen: string): Finding | undefined {
  const { posture, policy } = input;
  const beyond = (limit = PUBLIC): string =>
    because(posture.readings.find(({ label }) => taints(label, policy.taintAt) && !covers(limit, label)));
  if (leavesDevice(fact)) {
    const next = `Reading and read-only commands still work. ${reopen}`;
    return deny("network_closed", `the network is closed ${beyond()}.`, next);
  }
  if (fact.kind === "model" && fact.clearance && !covers(fact.clearance, posture.label)) {
    const next = `A model that is cleared for ${showLabel(posture.label)} still works. ${reopen}`;
    return deny("model_not_cleared", `the model ${fact.name} is closed ${beyond(fact.clearance)}.`, next);
  }
  if (fact.kind === "act" && fact.keeps && !covers(fact.keeps, posture.label)) {
    const reason = `${input.tool.name} could keep what you send it as ${showLabel(fact.keeps)}, so it is closed ${beyond(fact.keeps)}.`;
    return deny(
      "write_down",
      reason,
      `A connector that is labelled ${showLabel(posture.label)} still works. ${reopen}`,
    );
  }
  if (fact.kind === "write" && !covers(fact.label ?? INTERNAL, posture.label)) {
    const reason = `${fact.path} (${showLabel(fact.label ?? INTERNAL)}) is closed to writing ${beyond(fact.label)}.`;
    return deny("write_down", reason, `${stillWritable(input)} ${reopen}`);
  }
  if (fact.into && !covers(fact.into.label, posture.label)) {
    const { path, label } = fact.into;
    const next = `Replace a file that exists, or use a folder that is labelled ${showLabel(posture.label)} as a whole.`;
    return deny("write_down", `${path} (${showLabel(label)}) takes no new name ${beyond(label)}.`, `${next} ${reopen}`);
  }
  return undefined;
}
