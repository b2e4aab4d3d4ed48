import { higherRisk, RISKS, type Risk } from "../../trust/effects.ts";
import { rank } from "../../trust/labels/labels.ts";
import { isProtected } from "../../trust/labels/protected.ts";
import type { Fact } from "./input.ts";

export const MEANING: Record<Risk, string> = {
  R0: "it reads",
  R1: "it changes granted folders",
  R2: "it destroys, or acts outside the device",
  R3: "it acts on the host itself",
};

/** `unjudged` means that part of the call has an unknown risk. That part counts as R1. */
export interface Score {
  risk: Risk;
  unjudged: boolean;
}

/** For an effect whose tool gives no risk. Other kinds default to R0. */
const DEFAULT_RISK: Partial<Record<Fact["kind"], Risk>> = { act: "R1", peer: "R2" };

function riskOf(fact: Fact): Risk {
  if (fact.kind === "write" && isProtected(fact.path)) return "R3";
  const risk = higherRisk(
    fact.risk ?? DEFAULT_RISK[fact.kind] ?? "R0",
    fact.uncovered ? "R2" : fact.unjudged || fact.kind === "write" ? "R1" : "R0",
  );
  const changesConfidential = fact.kind === "write" && fact.label && rank(fact.label.level) >= rank("confidential");
  return changesConfidential ? (RISKS[RISKS.indexOf(risk) + 1] ?? "R3") : risk;
}

export const score = (facts: readonly Fact[]): Score => ({
  risk: facts.map(riskOf).reduce(higherRisk, "R0"),
  unjudged: facts.some(({ unjudged }) => unjudged),
});
