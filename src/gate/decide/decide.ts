import { LAYERS, type Layer, type Objection, type Risk } from "../../trust/effects.ts";
import type { DecisionInput, Finding } from "./input.ts";
import { modeLayer } from "./mode.ts";
import { policyLayer } from "./policy.ts";
import { postureLayer } from "./posture.ts";
import { type Score, score } from "./risk.ts";
import { scopeLayer } from "./scope.ts";

export interface Decision {
  risk: Risk | "unjudged";
  /** One from each layer that has any, in the layers' order. */
  objections: Objection[];
  /** The objection that names the verdict. Absent when the call is allowed. */
  objection: Objection | undefined;
}

const CHECKS: Record<Layer, (c: DecisionInput, score: Score) => Finding | undefined> = {
  scope: scopeLayer,
  policy: policyLayer,
  mode: modeLayer,
  posture: postureLayer,
};

/** The first layer to deny names the verdict, and a denial by any layer wins over an ask by any other. */
export const decidingObjection = (objections: readonly Objection[]): Objection | undefined =>
  objections.find(({ decision }) => decision === "deny") ?? objections[0];

/** The gate's whole decision. It is pure: no I/O, no clock and no state. */
export function decide(c: DecisionInput): Decision {
  const scored = score(c.facts);
  const objections = LAYERS.flatMap((layer) => {
    const finding = CHECKS[layer](c, scored);
    return finding && !(finding.decision === "ask" && c.tool.neverAsks)
      ? [{ ...finding, layer: finding.layer ?? layer }]
      : [];
  });
  const risk = scored.unjudged && scored.risk === "R1" ? "unjudged" : scored.risk;
  return { risk, objections, objection: decidingObjection(objections) };
}
