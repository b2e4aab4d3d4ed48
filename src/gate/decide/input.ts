import type { Policy } from "../../home/config/schema.ts";
import type { Effect, Objection } from "../../trust/effects.ts";
import type { Label, Labels } from "../../trust/labels/labels.ts";
import type { Scope } from "../../trust/scope.ts";
import type { Posture } from "../state/postures.ts";
import type { ExceededLimit } from "../state/rates.ts";
import type { ToolName } from "../tool.ts";

/** An effect, with what the gate looked up about it. Its path has no symbolic links. */
export type Fact = Effect & {
  /** Of the path, or of the data that is read or sent. */
  label?: Label;
  /** The existing folder in which a write would create a name. Looked up only for a tainted caller. */
  into?: { path: string; label: Label };
  /** The highest label that the model may be sent. Absent if there is no such model. */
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
  /** postern's own home folder, which no grant opens. */
  home: string;
  /** What is wrong with the request itself: no such tool, or bad arguments. */
  invalid?: Finding;
  /** The target of the `postern switch off` that stops this call, if any. */
  off?: string;
  overLimit?: ExceededLimit;
  /** The denial by the operator's `before` hook, if any. */
  hookDenial?: Finding;
  /** The operator's label rules, to say where a tainted caller may still write. */
  labelRules: Labels["rules"];
  /** Why the first path above the caller's clearance has its label, and the remedy, unless a rule names that path. */
  labelAdvice?: string;
}

/** An objection without its layer, which `decide` adds. A denial that a tool throws already has one. */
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
