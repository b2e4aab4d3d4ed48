import type { Policy, RateLimit } from "../../home/config/schema.ts";
import type { Effect, Objection } from "../../trust/effects.ts";
import type { Label, Labels } from "../../trust/labels/labels.ts";
import type { Scope } from "../../trust/scope.ts";
import type { Posture } from "../state/postures.ts";
import type { ToolName } from "../tool.ts";

/** An effect, with what the gate looked up about it. A path is real. */
export type Fact = Effect & {
  /** Of the path, or of the data that is read or sent. */
  label?: Label;
  /** The folder that a write would put a new name in. Looked up only for a tainted caller. */
  into?: { path: string; label: Label };
  /** Of the model. Absent if there is no such model. */
  clearance?: Label;
};

/** Everything that a decision depends on. */
export interface DecisionInput {
  /** The name that the operator knows the caller by. */
  caller: string;
  tool: ToolName;
  facts: readonly Fact[];
  scope: Scope;
  /** The grant was revoked or has expired. `scope` is then empty. */
  grantMissing?: boolean;
  policy: Policy;
  posture: Posture;
  /** The device's own home, which no grant opens. */
  home: string;
  /** A fault of the request itself: no such tool, or bad arguments. */
  invalid?: Finding;
  /** The kill switch that is off. */
  off?: string;
  overLimit?: RateLimit & { waitMs: number };
  /** A before-hook's denial. */
  veto?: Finding;
  /** The operator's label rules, to say where a tainted caller may still write. */
  labelRules: Labels["rules"];
  /** For the first path that the caller is not cleared for, if no rule on that path labels it: why, and what opens it. */
  labelAdvice?: string;
}

/** An objection, before it is put under its layer. A tool's own denial names its layer already. */
export type Finding = Omit<Objection, "layer"> & Partial<Pick<Objection, "layer">>;

export const deny = (code: string, reason: string, next: string): Finding => ({ decision: "deny", code, reason, next });

export const ask = (code: string, reason: string, next: string): Finding => ({ decision: "ask", code, reason, next });

export function firstFinding(facts: readonly Fact[], check: (fact: Fact) => Finding | undefined): Finding | undefined {
  for (const fact of facts) {
    const finding = check(fact);
    if (finding) return finding;
  }
  return undefined;
}

export const widen = (caller: string, flags: string): string =>
  `The operator can allow it with: postern grant ${caller} --add ${flags}`;
