import type { Policy } from "../home/config-schema.ts";
import type { Effect, Objection } from "../trust/effects.ts";
import type { Label } from "../trust/labels.ts";
import type { Scope } from "../trust/scope.ts";
import type { Posture } from "./posture.ts";

/** An effect, with what the gate looked up about it. A path is real. */
export type Fact = Effect & {
  /** Of the path, or of the data that is read or sent. */
  label?: Label;
  /** Of the model. Absent if there is no such model. */
  clearance?: Label;
};

/** Everything that a decision depends on. */
export interface Case {
  /** The name that the operator knows the caller by. */
  caller: string;
  tool: string;
  comesWith?: string;
  facts: readonly Fact[];
  scope: Scope;
  /** The grant was revoked or has expired. `scope` is then empty. */
  lapsed?: boolean;
  policy: Policy;
  posture: Posture;
  /** The device's own home, which no grant opens. */
  home: string;
  /** A fault of the request itself: no such tool, or bad arguments. */
  invalid?: Finding;
}

/** An objection, before it is put under its layer. */
export type Finding = Omit<Objection, "layer">;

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
