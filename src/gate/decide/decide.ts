// The gate's decision: four layers, each of which may deny a call or ask for approval. facts.ts gathers its input.
import { LAYERS, type Layer, type Objection, type Risk } from "../../trust/effects.ts";
import type { DecisionInput, Finding } from "./input.ts";
import { modeLayer } from "./mode.ts";
import { policyLayer } from "./policy.ts";
import { postureLayer } from "./posture.ts";
import { type Score, score } from "./risk.ts";
import { scopeLayer } from "./scope.ts";

export interface Decision {
  risk: Risk | "unjudged";
  /** At most one from each layer, in the layers' order. */
  objections: Objection[];
  /** The objection that determines the verdict. Absent when the call is allowed. */
  objection: Objection | undefined;
}

const CHECKS: Record<Layer, (input: DecisionInput, score: Score) => Finding | undefined> = {
  scope: scopeLayer,
  policy: policyLayer,
  mode: modeLayer,
  posture: postureLayer,
};

/** The first denial, or else the first request for approval. */
export const decidingObjection = (objections: readonly Objection[]): Objection | undefined =>
  objections.find(({ decision }) => decision === "deny") ?? objections[0];

/** Pure: no I/O, no clock and no state. */
export function decide(input: DecisionInput): Decision {
  const scored = score(input.facts);
  const objections = LAYERS.flatMap((layer) => {
    const finding = CHECKS[layer](input, scored);
    return finding && !(finding.decision === "ask" && input.tool.neverAsks)
      ? [{ ...finding, layer: finding.layer ?? layer }]
      : [];
  });
  const risk = scored.unjudged && scored.risk === "R1" ? "unjudged" : scored.risk;
  return { risk, objections, objection: decidingObjection(objections) };
}
