import { log } from "../home/log.ts";
import type { Journal } from "../journal/journal.ts";
import { Denied, explain, type Objection, type Source } from "../trust/effects.ts";
import { codeOf, Failure, messageOf } from "../trust/errors.ts";
import { complaints } from "../trust/json.ts";
import { randomId, sha256 } from "../trust/keys.ts";
import { type Label, PUBLIC, taints } from "../trust/labels.ts";
import { type Caller, OPERATOR, type Scope } from "../trust/scope.ts";
import { clip } from "../trust/text.ts";
import { deny, type Fact, type Finding } from "./case.ts";
import { type Decision, decide } from "./decide.ts";
import { caseOf, factOf, liveScope, resolved, standingOf, type World } from "./facts.ts";
import { policyRefusal } from "./layer-policy.ts";
import { holdsTool, toolNotHeld } from "./layer-scope.ts";
import { Registry } from "./registry.ts";
import { type Gatehouse, RunningCall } from "./running.ts";
import { type CallOptions, failed, type Outcome, type Tool, type ToolResult, type Verdict } from "./tool.ts";

/** A call as the gate understands it, with its decision. */
interface Hearing extends Decision {
  tool: Tool | undefined;
  args: unknown;
  facts: Fact[];
}

/** The one way to run a tool. */
export class Gate implements Gatehouse {
  readonly registry = new Registry();
  readonly #running = new Set<RunningCall>();
  readonly #reviewers = new Set<() => void | Promise<void>>();
  /** Scopes, kept until the event loop turns, since a listing asks about each of its entries. */
  readonly #scopes = new Map<Caller, Scope | undefined>();
  /** For each pinned key, the closing of its ways out that is under way. */
  readonly #closing = new Map<string, Promise<void>>();

  constructor(
    readonly world: World,
    readonly journal: Journal,
  ) {}

  /** What a caller may do now. Undefined if it has no live grant. */
  scopeOf(caller: Caller): Scope | undefined {
    if (!this.#scopes.has(caller)) {
      if (this.#scopes.size === 0) setImmediate(() => this.#scopes.clear());
      this.#scopes.set(caller, liveScope(this.world, caller));
    }
    return this.#scopes.get(caller);
  }

  /** The tools that a caller holds, that policy leaves and that work on this machine. */
  async held(caller: Caller): Promise<Tool[]> {
    this.world.config.refresh();
    const scope = this.scopeOf(caller);
    const { policy } = this.world.config.current;
    const permitted = this.registry
      .all()
      .filter(
        ({ name, comesWith }) => scope && holdsTool(scope, name, comesWith) && !policyRefusal(policy, name, comesWith),
      );
    const faults = await Promise.all(permitted.map((tool) => tool.unavailable?.()));
    return permitted.filter((_, index) => !faults[index]);
  }

  /** Decides a call without making it. */
  async hear(caller: Caller, name: string, given: unknown): Promise<Hearing> {
    const { world } = this;
    world.config.refresh();
    const tool = this.registry.get(name);
    const scope = this.scopeOf(caller);
    let invalid: Finding | undefined = tool ? undefined : toolNotHeld(caller.name, name);
    let args: unknown;
    let facts: Fact[] = [];
    if (tool && scope && holdsTool(scope, name, tool.comesWith)) {
      const fault = await tool.unavailable?.();
      const parsed = tool.input.safeParse(given ?? {});
      if (fault) invalid = deny("tool_unavailable", `${name} does not work on this device.`, fault);
      else if (!parsed.success) invalid = badArguments(name, complaints(parsed.error));
      else {
        args = parsed.data;
        try {
          const effects = await tool.effects(args, { caller, ...standingOf(world, caller, scope) });
          facts = effects.map((effect) => factOf(world, resolved(world, effect, scope)));
        } catch (error) {
          invalid = error instanceof Denied ? error.denial : badArguments(name, messageOf(error));
        }
      }
    }
    return {
      tool,
      args,
      facts,
      ...decide({ ...caseOf(world, caller, this.scopeOf(caller), tool ?? { name }, facts), invalid }),
    };
  }

  async call(
    caller: Caller,
    asked: string,
    given: unknown,
    options: CallOptions = {},
    parent?: RunningCall,
  ): Promise<Outcome> {
    const id = randomId();
    const name = clip(asked, 64);
    const { tool, args, facts, risk, objection, objections } = await this.hear(caller, name, given);
    // It is running from here, so that a change while the record is written still stops it.
    const call =
      tool && !objection
        ? new RunningCall(this, { id, decision: "allow", risk }, caller, tool, facts, options)
        : undefined;
    if (call) this.#running.add(call);
    try {
      await this.journal.append({
        kind: "call",
        id,
        parent: parent?.id,
        caller: caller.name,
        keys: caller.id,
        tool: name,
        arguments: sha256(JSON.stringify(given ?? {})),
        effects: facts,
        risk,
        decision: objection?.decision ?? "allow",
        objections: objection && objections,
        proof: parent ? undefined : caller.proof,
      });
      return call ? await this.#run(call, args) : refused(id, risk, objection as Objection);
    } catch (error) {
      const [code, reason] = [codeOf(error) ?? "journal_failed", messageOf(error)];
      return refused(id, risk, { layer: "policy", ...deny(code, reason, "Try again after that.") });
    } finally {
      if (call) this.#running.delete(call);
    }
  }

  async #run(call: RunningCall, args: unknown): Promise<Outcome> {
    const started = performance.now();
    const { id, tool, notes, verdict } = call;
    let result: ToolResult = failed("The call was cancelled.");
    let denial: Objection | undefined;
    try {
      if (!call.stopped) result = await tool.run(args, call);
    } catch (error) {
      if (error instanceof Denied) denial = error.denial;
      else if (!call.cancelled) result = failed(failureText(tool, error));
    }
    call.returned();
    denial = call.stopped ?? denial;
    const caller = call.caller.name;
    if (denial) this.journal.note({ kind: "effect", id, caller, denial });
    this.journal.note({
      kind: "outcome",
      id,
      caller,
      status: denial ? "denied" : call.cancelled ? "cancelled" : result.isError ? "error" : "ok",
      bytes: denial ? 0 : sizeOf(result),
      ms: Math.round(performance.now() - started),
      notes: Object.keys(notes).length > 0 ? notes : undefined,
    });
    return denial ? refused(id, verdict.risk, denial) : outcome(verdict, result, call.label);
  }

  async raise(call: RunningCall, source: Source): Promise<void> {
    const { postures, config } = this.world;
    const { root, name } = call.caller;
    if (root === OPERATOR.root) return;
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
    this.#scopes.clear();
    for (const call of this.#running) {
      const { caller, tool, facts } = call;
      const { objections } = decide(caseOf(this.world, caller, this.scopeOf(caller), tool, facts));
      // Posture is left to the mechanisms: a call may raise it itself, and must still return what it read.
      const denial = objections.find(({ decision, layer }) => decision === "deny" && layer !== "posture");
      if (denial) call.stop(denial);
    }
    await Promise.all([...this.#reviewers].map((reviewer) => reviewer()));
  }
}

const badArguments = (tool: string, why: string): Finding =>
  deny("arguments_invalid", `the arguments do not fit ${tool}: ${clip(why, 500)}`, "Correct them and call again.");

const outcome = (verdict: Verdict, result: ToolResult, label: Label): Outcome => ({
  verdict,
  result: { ...result, _meta: { ...result._meta, "postern/verdict": verdict } },
  label,
});

function refused(id: string, risk: Verdict["risk"], objection: Objection): Outcome {
  const { decision, layer, code } = objection;
  const waits = decision === "ask" ? "\nNothing was run." : "";
  return outcome({ id, decision, layer, code, risk }, failed(explain(objection) + waits), PUBLIC);
}

function failureText(tool: Tool, error: unknown): string {
  if (error instanceof Failure) return error.message;
  if (!codeOf(error)) log("error", `${tool.name} failed: ${error instanceof Error ? error.stack : error}`);
  return `${tool.name} failed: ${messageOf(error)}`;
}

const sizeOf = ({ content }: ToolResult): number =>
  content.reduce((sum, part) => sum + Buffer.byteLength(part.type === "text" ? part.text : JSON.stringify(part)), 0);
