// The types through which tools and mechanisms ask the gate: effects, verdicts and the context of a call.
import type { Target } from "./hosts.ts";
import type { Label } from "./labels/labels.ts";
import type { Caller, Scope } from "./scope.ts";

/** R0 reads, R1 changes the caller's folders, R2 destroys or acts outside the device, R3 acts on the host itself. */
export const RISKS = ["R0", "R1", "R2", "R3"] as const;
export type Risk = (typeof RISKS)[number];

export const higherRisk = (a: Risk, b: Risk): Risk => (a > b ? a : b);

/** One thing that a call would do. The journal keeps its names and its `what`, so no `what` holds a caller's text. */
export type Effect = (
  | { kind: "read" | "write"; path: string }
  | ({ kind: "connect"; via: "fetch" | "command"; url?: string } & Target)
  /** `programs` are those that the command line starts; absent where that cannot be told. */
  | { kind: "run"; command: string; programs?: string[] }
  /** `label` is that of what would be sent beyond the caller's own words. */
  | { kind: "model" | "peer"; name: string; label?: Label }
  | { kind: "unit"; name: string }
  /** Reading labelled data that is not a file, such as a job's output or a stored task. */
  | { kind: "see"; what: string; label: Label }
  /**
   * Anything else. `args` is the caller's text that follows `what`. `reaches` says that it can carry data off the
   * device, and `keeps` the label it may store it under.
   */
  | { kind: "act"; what: string; args?: string; reaches?: boolean; keeps?: Label }
) & {
  /** The risk that the tool sees in it. The gate may score it higher. */
  risk?: Risk;
  /** Some of it cannot be scored. */
  unjudged?: boolean;
  /** It waits in every mode, for the operator in person or for several approvers. */
  demands?: "operator" | "quorum";
};

/** The most that an approver is shown. A call with a longer preview is refused, so nothing is approved unseen. */
export const MAX_PREVIEW_BYTES = 2 * 1024 * 1024;

export const LAYERS = ["scope", "policy", "mode", "posture"] as const;
export type Layer = (typeof LAYERS)[number];

/** Why one layer denies a call, or holds it for approval. */
export interface Objection {
  decision: "deny" | "ask";
  layer: Layer;
  code: string;
  reason: string;
  /** What would change it. */
  next: string;
}

export const explain = ({ decision, layer, reason, next }: Objection): string =>
  `${decision === "deny" ? "Denied" : "Held for approval"} by ${layer}: ${reason}\n${next}`;

/** Thrown inside a tool, this ends the call and becomes its verdict. */
export class Denied extends Error {
  readonly denial: Objection;

  constructor(denial: Objection) {
    super(explain(denial));
    this.denial = denial;
  }
}

/** Something that a caller reads. */
export interface Source {
  /** A real path, a host, or a few words. */
  what: string;
  label: Label;
  untrusted?: boolean;
}

/** The gate's answer about one effect. Hand it to `saw` before the data goes to the caller. */
export interface EffectVerdict extends Source {
  denial?: Objection;
  /** Reading it would taint the caller, or taint it further. */
  taints: boolean;
}

export function allowed(verdict: EffectVerdict): EffectVerdict {
  if (verdict.denial) throw new Denied(verdict.denial);
  return verdict;
}

/** A caller's current scope and posture. */
export interface CallerState {
  scope: Scope;
  /** The highest label that it has read. */
  seen: Label;
  tainted: boolean;
  untrusted: boolean;
}

/**
 * The call on whose behalf a mechanism acts. Its methods use the current grant, policy and posture, even after the
 * call has returned, so background work keeps its context and checks again in its `review`.
 */
export interface CallContext {
  readonly id: string;
  readonly caller: Caller;
  /** Aborts when the caller cancels or is no longer allowed, but only until the call returns. */
  readonly signal: AbortSignal;
  callerState(): CallerState;
  /** Decides an effect found mid-call. Follows links, journals connections and denials, and never asks. */
  judge(effect: Effect): Promise<EffectVerdict>;
  /** As `judge`, for choosing what to show: a path is taken to be real already, and nothing is journaled. */
  peek(effect: Effect): EffectVerdict;
  /** Raises the posture. Resolves once that is on disk, and the connections and leases that it closes are gone. */
  saw(source: Source): Promise<void>;
}
