// The only way to run a tool. `Gate.#attempt` is the path of one call: prepare it (prepare.ts), decide it (decide/),
// journal the verdict, and run it (running-call.ts).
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
import { idOf } from "./approvals/approval.ts";
import { Approvals } from "./approvals/approvals.ts";
import { type ApprovalResult, buildPreview, howToApprove, type Preview, resolveApproval } from "./approvals/ask.ts";
import { Rules } from "./approvals/rules.ts";
import { backpressureDenial, delayMs } from "./backpressure.ts";
import { Registry } from "./catalog.ts";
import { type Decision, decide } from "./decide/decide.ts";
import { decisionInputOf, type GateDeps, liveScope } from "./decide/facts.ts";
import { deny } from "./decide/input.ts";
import { policyRefusal } from "./decide/policy.ts";
import { holdsTool } from "./decide/scope.ts";
import { redacted, refused } from "./outcome.ts";
import { decideCall, type PreparedCall, prepare } from "./prepare.ts";
import { type GateApi, RunningCall } from "./running-call.ts";
import { Scrubber } from "./scrubber.ts";
import { type CallOptions, namesOf, type Outcome, type Tool } from "./tool.ts";

/** How long a call waits for approval while an approver is watching. Editors time out at about 30 s. */
const APPROVAL_WAIT_MS = 25_000;

export class Gate implements GateApi {
  readonly registry = new Registry();
  readonly approvals: Approvals;
  /** The "always allow" rules that the operator has made from approvals. */
  readonly rules: Rules;
  readonly #running = new Set<RunningCall>();
  readonly #reviewers = new Set<() => void | Promise<void>>();
  /** Cached for one turn of the event loop: a scope resolves its folders on disk, and a listing needs it per entry. */
  #scopes: Map<Permissions | Caller, Scope | undefined> | undefined;
  /** By pinned key: the unfinished `review` that a rise in its posture started. */
  readonly #postureReviews = new Map<string, Promise<void>>();

  constructor(
    home: Home,
    readonly deps: GateDeps,
    readonly journal: Journal,
  ) {
    this.approvals = new Approvals(home, deps, journal);
    this.rules = new Rules(home);
  }

  /** What a caller may do now: its grant, narrowed by its sub-grants. Undefined if that is revoked or expired. */
  scopeOf(caller: Caller): Scope | undefined {
    const key = (caller.narrowed.length === 0 && this.deps.grantOf(caller.root)) || caller;
    if (!this.#scopes) setImmediate(() => (this.#scopes = undefined));
    this.#scopes ??= new Map();
    if (!this.#scopes.has(key)) this.#scopes.set(key, liveScope(this.deps, caller));
    return this.#scopes.get(key);
  }

  /** The tools that a caller is granted, that the policy permits and that work on this machine. */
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
  async check(caller: Caller, name: string, input: unknown): Promise<PreparedCall & Decision> {
    const prepared = await this.#prepare(caller, name, input);
    return { ...prepared, ...this.#decide(prepared) };
  }

  /**
   * Makes a call. If it needs approval and an approver is watching, it waits for the answer and tries once more.
   * `parent` is the running call that makes this one, if any.
   */
  async call(
    caller: Caller,
    name: string,
    input: unknown,
    options: CallOptions = {},
    parent?: RunningCall,
  ): Promise<Outcome> {
    const watched = this.approvals.watched;
    const outcome = await this.#attempt(caller, name, input, options, parent);
    const { approval, forwarded } = outcome;
    // A forwarded outcome comes from a nested call, which has done its own waiting.
    if (approval === undefined || forwarded || !watched) return outcome;
    await options.emit?.({ message: `Waiting for approval ${approval}.` });
    const answered = await withTimeout(APPROVAL_WAIT_MS, options.signal, (signal) =>
      this.approvals.answered(approval, signal),
    );
    return answered ? this.#attempt(caller, name, input, options, parent) : outcome;
  }

  async #attempt(
    caller: Caller,
    name: string,
    input: unknown,
    options: CallOptions,
    parent?: RunningCall,
  ): Promise<Outcome> {
    const { deps, journal } = this;
    const id = randomId();

    // 1. Work out what the call would do, and make a provisional decision.
    const prepared = await this.#prepare(caller, name, input);
    const { tool, facts, args } = prepared;
    let decision = this.#decide(prepared);

    // 2. Do all that takes time: the operator's hook, the preview for an approver, and the wait for journal quota.
    const event = {
      id,
      caller: caller.name,
      tool: prepared.name,
      arguments: args,
      effects: facts,
      risk: decision.risk,
    };
    if (decision.objection?.decision !== "deny" && deps.hooks.has("before", prepared.name)) {
      prepared.hookDenial = await deps.hooks.before(event);
      decision = this.#decide(prepared);
    }
    const preview =
      decision.objection?.decision === "ask" ? await buildPreview(this, id, prepared, decision) : undefined;
    if (delayMs(journal, prepared) > 0) await journal.waitForQuota(caller.name);

    // 3. Make the final decision. Nothing may await between here and `#running.add`: a change to the grant, policy or
    // posture then either comes before this decision, or finds the call in `#running` when it calls `review`.
    // A provisional denial stands, since the hook has not seen that call.
    if (decision.objection?.decision !== "deny") decision = this.#decide(prepared);
    const { risk } = decision;
    let call: RunningCall | undefined;
    try {
      const { approval, waiting, denial } = this.#admit(id, prepared, decision, preview);
      const objection = approval ? undefined : (denial ?? decision.objection);
      this.#count(prepared, objection);
      if (tool && !objection) {
        call = new RunningCall(this, { id, decision: "allow", risk }, caller, tool, facts, options);
        this.#running.add(call);
      }

      // 4. Journal the verdict, without the call's content. `append` resolves once the record is on disk.
      const scrubber = new Scrubber(deps, caller, this.scopeOf(caller), tool ?? prepared.name);
      const effects = facts.map((fact) => scrubber.effect(fact));
      const objections = decision.objections.concat(denial ?? []);
      await journal.append({
        kind: "call",
        id,
        parent: parent?.id,
        caller: caller.name,
        holder: caller.holder ?? caller.alias,
        keys: caller.rotatedTo ?? caller.id,
        trace: caller.trace,
        tool: scrubber.tool.name,
        arguments: sha256(JSON.stringify(input ?? {})),
        effects,
        risk,
        decision: objection?.decision ?? "allow",
        objections: objections.length > 0 ? scrubber.objections(objections, effects) : undefined,
        approval: approval ?? (waiting && idOf(waiting)),
        proof: parent ? undefined : scrubber.proof,
        unsigned: caller.unsigned,
      });

      // 5. Run the tool, or tell the caller why not.
      if (call) options.allowed?.(call.verdict);
      const advice = waiting && { next: howToApprove(deps, waiting) };
      const outcome = call
        ? await call.run(args)
        : refused(id, risk, { ...(objection as Objection), ...advice }, caller.on);
      outcome.result = redacted(outcome.result, deps.redactorOf?.(caller.root), options.bytes);
      if (waiting) outcome.approval = idOf(waiting);
      deps.hooks.after(event, outcome);
      return outcome;
    } catch (error) {
      const code = codeOf(error) === "journal_failed" ? "journal_failed" : "state_failed";
      return refused(id, risk, { layer: "policy", ...deny(code, messageOf(error), "Nothing was run.") });
    } finally {
      if (call) this.#running.delete(call);
    }
  }

  #prepare(caller: Caller, name: string, input: unknown): Promise<PreparedCall> {
    this.deps.config.refresh();
    return prepare(this.deps, caller, this.scopeOf(caller), clip(name, 64), this.registry.get(name), input);
  }

  #decide(prepared: PreparedCall): Decision {
    return decideCall(this.deps, this.scopeOf(prepared.caller), prepared);
  }

  /** Adds what the pure decision leaves out: the journal's quota can deny a call, and an approval can allow one. */
  #admit(id: string, prepared: PreparedCall, decision: Decision, preview: Preview | undefined): ApprovalResult {
    const verdict = decision.objection?.decision;
    const denial = verdict === "deny" ? undefined : backpressureDenial(this.journal, prepared, decision);
    if (denial) return { denial };
    this.journal.reserve.makeRoom();
    return preview && verdict === "ask" ? resolveApproval(this, id, prepared, decision, preview) : {};
  }

  /** Updates the usage statistics and, unless the call is denied, the rate limits. */
  #count({ caller, tool, facts }: PreparedCall, objection: Objection | undefined): void {
    const { usage, rates, config } = this.deps;
    const now = this.deps.now();
    usage.called(caller.root, now, objection?.decision === "deny");
    if (!tool || objection?.decision === "deny") return;
    rates.count(config.current.policy.rateLimits, caller, namesOf(tool), now);
    usage.used(caller.root, this.deps.grantOf(caller.root), namesOf(tool), facts);
  }

  /** Records that a caller has read `source`. Resolves once all that its new posture forbids has been closed. */
  async raisePosture(call: RunningCall, source: Source): Promise<void> {
    // A call whose verdict is "ask" is only building a preview, which goes to the approver and not to the caller.
    if (call.caller.root !== OPERATOR.root && call.verdict.decision !== "ask")
      await this.raise(call.caller, source, call.id);
  }

  /** The same outside a call too: `from` and `as` say where else the caller claims to have read this, and as whom. */
  async raise({ root, name }: Caller, source: Source & { from?: string; as?: string }, id: string): Promise<void> {
    const { postures, config } = this.deps;
    if (postures.wouldRaise(root, source)) {
      const { what, label, untrusted, searched } = source;
      const reading = { what, label, untrusted: untrusted || undefined, searched };
      try {
        postures.raise(root, source.from ? { ...reading, from: source.from, as: source.as } : { ...reading, call: id });
      } finally {
        // The posture has risen in memory even if it could not be saved, so connections must close either way.
        if (untrusted || searched || taints(label, config.current.policy.taintAt)) {
          this.journal.note({ kind: "posture", id, caller: name, ...reading });
          this.#startPostureReview(root);
        }
      }
    }
    // A concurrent call that reads the same label raises nothing, but must wait for the first one's review too.
    await this.#postureReviews.get(root);
  }

  #startPostureReview(root: string): void {
    const reviews = this.#postureReviews;
    const review = Promise.all([reviews.get(root), this.review()]).then(() => {});
    reviews.set(root, review);
    const forget = (): void => void (reviews.get(root) === review && reviews.delete(root));
    review.then(forget, forget);
  }

  /** Registers a callback for `review`. It must check all that it holds open, such as connections and sandboxes. */
  onReview(reviewer: () => void | Promise<void>): () => void {
    this.#reviewers.add(reviewer);
    return () => this.#reviewers.delete(reviewer);
  }

  /** Call it after a grant, the policy or a posture has changed. Resolves once what is no longer allowed has ended. */
  async review(): Promise<void> {
    this.#scopes = undefined;
    for (const call of [...this.#running]) {
      const { caller, tool, facts } = call;
      const { objections } = decide(decisionInputOf(this.deps, caller, this.scopeOf(caller), tool, facts));
      // Posture is left to the callbacks: a call may have raised it itself, and must still return what it read.
      const denial = objections.find(({ decision, layer }) => decision === "deny" && layer !== "posture");
      if (denial) call.stop(denial);
    }
    await Promise.all([...this.#reviewers].map((reviewer) => reviewer()));
  }
}
