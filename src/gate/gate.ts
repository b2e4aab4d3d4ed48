import type { Home } from "../home/home.ts";
import type { Journal } from "../journal/journal.ts";
import { codeOf, messageOf } from "../lib/errors.ts";
import { clip } from "../lib/text.ts";
import { withTimeout } from "../lib/timeout.ts";
import type { Objection, Source } from "../trust/effects.ts";
import type { Permissions } from "../trust/grant.ts";
import { randomId, sha256 } from "../trust/keys.ts";
import { taints } from "../trust/labels/labels.ts";
import { type Caller, OPERATOR, type Scope } from "../trust/scope.ts";
import { type Approval, idOf } from "./approvals/approval.ts";
import { Approvals } from "./approvals/approvals.ts";
import { type Answer, consult, howToApprove, previewOf } from "./approvals/ask.ts";
import { Rules } from "./approvals/rules.ts";
import { delayMs, lackOfRoom } from "./backpressure.ts";
import { type Decision, decide } from "./decide/decide.ts";
import { decisionInputOf, type GateDeps, liveScope } from "./decide/facts.ts";
import { deny } from "./decide/input.ts";
import { policyRefusal } from "./decide/policy.ts";
import { holdsTool } from "./decide/scope.ts";
import { refused } from "./outcome.ts";
import { type PreparedCall, prepare, rule } from "./prepare.ts";
import { Recorded } from "./recorded.ts";
import { Registry } from "./registry.ts";
import { type GateApi, RunningCall } from "./running-call.ts";
import { type CallOptions, namesOf, type Outcome, type Tool } from "./tool.ts";

/** How long a call waits for an answer while someone is watching. Editors give up at about 30 s. */
const WAIT_FOR_ANSWER_MS = 25_000;

/** The one way to run a tool. */
export class Gate implements GateApi {
  readonly registry = new Registry();
  readonly approvals: Approvals;
  readonly rules: Rules;
  readonly #running = new Map<string, RunningCall>();
  readonly #reviewers = new Set<() => void | Promise<void>>();
  /** Kept until the event loop turns: a listing asks about each entry, and calls that come together share a grant. */
  #scopes: Map<Permissions | Caller, Scope | undefined> | undefined;
  /** For each pinned key, the closing of its ways out that is under way. */
  readonly #closing = new Map<string, Promise<void>>();

  constructor(
    home: Home,
    readonly deps: GateDeps,
    readonly journal: Journal,
  ) {
    this.approvals = new Approvals(home, deps, journal);
    this.rules = new Rules(home);
  }

  /** What a caller may do now. Undefined if it has no live grant. */
  scopeOf(caller: Caller): Scope | undefined {
    const key = (caller.narrowed.length === 0 && this.deps.grantOf(caller.root)) || caller;
    if (!this.#scopes) setImmediate(() => (this.#scopes = undefined));
    this.#scopes ??= new Map();
    if (!this.#scopes.has(key)) this.#scopes.set(key, liveScope(this.deps, caller));
    return this.#scopes.get(key);
  }

  /** The tools that a caller holds, that policy leaves and that work on this machine. */
  async toolsOf(caller: Caller): Promise<Tool[]> {
    const { config, switches } = this.deps;
    config.refresh();
    const scope = this.scopeOf(caller);
    const permitted = this.registry
      .all()
      .filter(
        (tool) =>
          scope && holdsTool(scope, tool) && !policyRefusal(config.current.policy, tool) && !switches.ofTool(tool),
      );
    const faults = await Promise.all(permitted.map((tool) => tool.unavailable?.()));
    return permitted.filter((_, index) => !faults[index]);
  }

  /** Decides a call without making it. No hook runs, and nothing is counted or journaled. */
  async check(caller: Caller, name: string, given: unknown): Promise<PreparedCall & Decision> {
    const prepared = await this.#prepare(caller, name, given);
    return { ...prepared, ...this.#rule(prepared) };
  }

  async call(
    caller: Caller,
    name: string,
    given: unknown,
    options: CallOptions = {},
    parent?: RunningCall,
  ): Promise<Outcome> {
    const watched = this.approvals.watched;
    const outcome = await this.#attempt(caller, name, given, options, parent);
    if (outcome.approval === undefined || outcome.forwarded || !watched) return outcome;
    await options.emit?.({ message: `Waiting for approval ${outcome.approval}.` });
    const { approval } = outcome;
    const answered = await withTimeout(WAIT_FOR_ANSWER_MS, options.signal, (patience) =>
      this.approvals.answered(approval, patience),
    );
    return answered ? this.#attempt(caller, name, given, options, parent) : outcome;
  }

  async #attempt(
    caller: Caller,
    name: string,
    given: unknown,
    options: CallOptions,
    parent?: RunningCall,
  ): Promise<Outcome> {
    const { deps } = this;
    const id = randomId();
    const prepared = await this.#prepare(caller, name, given);
    const { tool, facts, args } = prepared;
    let decision = this.#rule(prepared);
    const event = {
      id,
      caller: caller.name,
      tool: prepared.name,
      arguments: args,
      effects: facts,
      risk: decision.risk,
    };
    if (decision.objection?.decision !== "deny" && deps.hooks.has("before", prepared.name)) {
      prepared.veto = await deps.hooks.before(event);
      decision = this.#rule(prepared);
    }
    const preview = decision.objection?.decision === "ask" ? await previewOf(this, id, prepared, decision) : undefined;
    const slowed = delayMs(this.journal, prepared) > 0;
    if (slowed) await this.journal.waitForQuota(caller.name);

    // From this ruling until the call is counted as running nothing awaits, so no change can slip between.
    if (preview || slowed) decision = this.#rule(prepared);
    const { risk, objections } = decision;
    let call: RunningCall | undefined;
    try {
      const asks = preview && decision.objection?.decision === "ask";
      const denial = decision.objection?.decision === "deny" ? undefined : lackOfRoom(this.journal, prepared, decision);
      if (!denial) this.journal.reserve.makeRoom();
      const answer: Answer = asks && !denial ? consult(this, id, prepared, decision, preview) : { denial };
      const objection = answer.approval ? undefined : (answer.denial ?? decision.objection);
      this.#count(prepared, objection);
      if (tool && !objection) {
        call = new RunningCall(this, { id, decision: "allow", risk }, caller, tool, facts, options);
        this.#running.set(id, call);
      }
      const recorded = new Recorded(deps, caller, this.scopeOf(caller), tool ?? prepared.name);
      const effects = facts.map((fact) => recorded.effect(fact));
      const raised = objections.concat(answer.denial ?? []);
      await this.journal.append({
        kind: "call",
        id,
        parent: parent?.id,
        caller: caller.name,
        keys: caller.rotatedTo ?? caller.id,
        trace: caller.trace,
        tool: recorded.tool.name,
        arguments: sha256(JSON.stringify(given ?? {})),
        effects,
        risk,
        decision: objection?.decision ?? "allow",
        objections: raised.length > 0 ? recorded.objections(raised, effects) : undefined,
        approval: answer.approval ?? (answer.waiting && idOf(answer.waiting)),
        proof: parent ? undefined : recorded.proof,
        unsigned: caller.unsigned,
      });
      if (call) options.allowed?.(call.verdict);
      const outcome = call ? await call.run(args) : this.#refuse(id, risk, objection as Objection, answer.waiting);
      deps.hooks.after(event, outcome);
      return outcome;
    } catch (error) {
      const cause = deny(
        codeOf(error) === "journal_failed" ? "journal_failed" : "state_failed",
        messageOf(error),
        "Nothing was run.",
      );
      return refused(id, risk, { layer: "policy", ...cause });
    } finally {
      if (call) this.#running.delete(id);
    }
  }

  #prepare(caller: Caller, name: string, given: unknown): Promise<PreparedCall> {
    this.deps.config.refresh();
    return prepare(this.deps, caller, this.scopeOf(caller), clip(name, 64), this.registry.get(name), given);
  }

  #rule(prepared: PreparedCall): Decision {
    return rule(this.deps, this.scopeOf(prepared.caller), prepared);
  }

  #count({ caller, tool, facts }: PreparedCall, objection: Objection | undefined): void {
    const { usage, rates, config } = this.deps;
    const now = this.deps.now();
    usage.called(caller.root, now, objection?.decision === "deny");
    if (!tool || objection?.decision === "deny") return;
    rates.count(config.current.policy.rateLimits, caller, namesOf(tool), now);
    usage.used(caller.root, this.deps.grantOf(caller.root), namesOf(tool), facts);
  }

  #refuse(id: string, risk: Decision["risk"], objection: Objection, waiting: Approval | undefined): Outcome {
    if (!waiting) return refused(id, risk, objection);
    return { ...refused(id, risk, { ...objection, next: howToApprove(this.deps, waiting) }), approval: idOf(waiting) };
  }

  async raise(call: RunningCall, source: Source): Promise<void> {
    const { postures, config } = this.deps;
    const { root, name } = call.caller;
    // What a preview reads goes to the approver, not to the caller.
    if (root === OPERATOR.root || call.verdict.decision === "ask") return;
    if (postures.wouldRaise(root, source)) {
      const reading = { what: source.what, label: source.label, untrusted: source.untrusted || undefined };
      try {
        postures.raise(root, { ...reading, call: call.id });
      } finally {
        if (source.untrusted || taints(source.label, config.current.policy.taintAt)) {
          this.journal.note({ kind: "posture", id: call.id, caller: name, ...reading });
          this.#close(root);
        }
      }
    }
    // A second reader of the same label waits for the closing that the first one began.
    await this.#closing.get(root);
  }

  #close(root: string): void {
    const closing = Promise.all([this.#closing.get(root), this.review()]).then(() => {});
    this.#closing.set(root, closing);
    const forget = (): void => void (this.#closing.get(root) === closing && this.#closing.delete(root));
    closing.then(forget, forget);
  }

  /** Has `review` call a mechanism, which asks again about all that it holds open and ends what is no longer allowed. */
  onReview(reviewer: () => void | Promise<void>): () => void {
    this.#reviewers.add(reviewer);
    return () => this.#reviewers.delete(reviewer);
  }

  /** After a grant, the policy or a posture has changed: resolves once all that is no longer allowed has ended. */
  async review(): Promise<void> {
    this.#scopes = undefined;
    for (const call of [...this.#running.values()]) {
      const { caller, tool, facts } = call;
      const { objections } = decide(decisionInputOf(this.deps, caller, this.scopeOf(caller), tool, facts));
      // Posture is left to the mechanisms: a call may raise it itself, and must still return what it read.
      const denial = objections.find(({ decision, layer }) => decision === "deny" && layer !== "posture");
      if (denial) call.stop(denial);
    }
    await Promise.all([...this.#reviewers].map((reviewer) => reviewer()));
  }
}
