// The types through which tools and mechanisms ask the gate: effects, verdicts and the context of a call.
import type { Invocation } from "./commands.ts";
import type { Target } from "./hosts.ts";
import type { Label } from "./labels/labels.ts";
import type { Caller, Scope } from "./scope.ts";

/** R0 reads, R1 changes the caller's folders, R2 destroys or acts outside the device, R3 acts on the host itself. */
export const RISKS = ["R0", "R1", "R2", "R3"] as const;
export type Risk = (typeof RISKS)[number];

export const higherRisk = (a: Risk, b: Risk): Risk => (a > b ? a : b);

/**
 * One thing that a call would do. The journal records `what` in full, so it must never hold a caller's text. An `exact`
 * path is not resolved: a link there is itself what is written.
 */
export type Effect = (
  | { kind: "read" | "write"; path: string; exact?: true }
  /**
   * With `inSandbox`, the port is one of the caller's own sandbox, and not of the device. `method` is what a command does
   * at `url`, such as `POST` or `git push`, and `secret` names the stored credential that is added.
   */
  | ({
      kind: "connect";
      via: "fetch" | "command" | "forward";
      url?: string;
      method?: string;
      secret?: string;
      inSandbox?: true;
      /** A search returned this very URL, or one that redirects to it. */
      found?: true;
    } & Target)
  /** `programs` are those that the line starts; absent where that cannot be told. `invocations` are all that it shows. */
  | { kind: "run"; command: string; programs?: string[]; invocations?: Invocation[] }
  /** A query to a model, or work for a peer. `label` covers what is sent in addition to the caller's own text. */
  | { kind: "model" | "peer"; name: string; label?: Label }
  | { kind: "unit" | "stream"; name: string }
  /** Reading labelled data that is not a file, such as a job's output or a stored task. */
  | { kind: "see"; what: string; label: Label }
  /**
   * Anything else. `args` is the part of the description that the caller wrote. `reaches` means that it can carry data
   * off the device. `keeps` is the label under which it may store what it is given. With `ownAccount`, what it
   * carries off below R2 goes only to an account of the operator's.
   */
  | { kind: "act"; what: string; args?: string; reaches?: boolean; ownAccount?: boolean; keeps?: Label }
) & {
  /** The tool's own estimate. The gate may score it higher. */
  risk?: Risk;
  /** Part of it has an unknown risk, such as a program that is in no table. */
  unjudged?: boolean;
  /** It replaces or removes a file that undo cannot keep, which makes it R2. */
  uncovered?: true;
  /** It needs approval in every mode: from the operator alone, or from several approvers. */
  demands?: "operator" | "quorum";
};

/** The paths and globs that a command line names, as it spells them. */
export interface Targets {
  /** The folders that it changes to, in order. */
  folders: string[];
  written: string[];
  /** `into` is replaced, or `name` in it if it is a folder. */
  copies: { into: string; name: string }[];
  /** Absent if it also removes something that it does not name. */
  removed?: string[];
}

/** Whether a target is `uncovered` by undo, and whether all that is removed is `harmless` to lose. */
export type TargetVerdict = { uncovered: boolean; harmless: boolean };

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
  /** The remedy: what the caller or the operator can do about it. */
  next: string;
}

export const explain = ({ decision, layer, reason, next }: Objection): string =>
  `${decision === "deny" ? "Denied" : "Held for approval"} by ${layer}: ${reason}\n${next}`;

/** Thrown inside a tool, this ends the call and becomes its verdict. */
export class Denied extends Error {
  constructor(readonly denial: Objection) {
    super(explain(denial));
  }
}

/** Data that a caller reads. `untrusted` means that it may hold injected instructions. */
export interface Source {
  /** A real path, a host, or a few words. */
  what: string;
  label: Label;
  untrusted?: boolean;
  /** It is search results: untrusted too, but they leave open the hosts that a grant names. */
  searched?: boolean;
}

/** The gate's answer about one effect. Pass it to `CallContext.saw` before the data goes to the caller. */
export interface EffectVerdict extends Source {
  denial?: Objection;
  /** Reading it would taint the caller (close its network, for one), or raise a taint that it already has. */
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
  searched?: boolean;
}

/**
 * A mechanism's handle on the call that it works for. Its methods answer from the present grant, policy and posture,
 * also after the call has returned. So long-running work keeps it, and asks again when the gate starts a review.
 */
export interface CallContext {
  readonly id: string;
  readonly caller: Caller;
  /** Aborts when the caller cancels or is no longer allowed, but only until the call returns. */
  readonly signal: AbortSignal;
  /** Whether `judge` has allowed it a connection. */
  readonly connected?: boolean;
  /** Set if its connections are made in another call's name. Gives that call and the effect, or nothing to drop one. */
  readonly route?: (
    target: Target,
  ) => Promise<{ call: CallContext; effect: Extract<Effect, { kind: "connect" }> } | undefined>;
  callerState(): CallerState;
  /**
   * Decides an effect that was not known at the start, such as a redirect. It resolves symbolic links, journals
   * connections and denials, and never waits for approval.
   */
  judge(effect: Effect): Promise<EffectVerdict>;
  /** As `judge`, for filtering a listing or a sandbox's view. A path must already be real, and nothing is journaled. */
  peek(effect: Effect): EffectVerdict;
  /**
   * Records that the caller has read this, which may raise its posture. Resolves once that is on disk, and the
   * connections and sandboxes that it forbids are closed.
   */
  saw(source: Source): Promise<void>;
}
