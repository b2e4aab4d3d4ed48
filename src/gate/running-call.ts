import type { Journal } from "../journal/journal.ts";
import { codeOf, Failure, messageOf } from "../lib/errors.ts";
import { log } from "../lib/log.ts";
import { stackOf } from "../lib/stack.ts";
import {
  type CallerState,
  Denied,
  type Effect,
  type EffectVerdict,
  type Objection,
  type Source,
} from "../trust/effects.ts";
import type { Permissions } from "../trust/grant.ts";
import { covers, join, type Label, PUBLIC } from "../trust/labels/labels.ts";
import type { Caller, Scope } from "../trust/scope.ts";
import { decide } from "./decide/decide.ts";
import {
  callerStateOf,
  decisionInputOf,
  effectVerdictOf,
  factOf,
  type GateDeps,
  resolved,
  subjectOf,
} from "./decide/facts.ts";
import type { Fact } from "./decide/input.ts";
import { outcomeOf, refused, stopped, Withheld } from "./outcome.ts";
import { Recorded } from "./recorded.ts";
import {
  type Call,
  type CallOptions,
  failed,
  namesOf,
  type Outcome,
  type Tool,
  type ToolResult,
  type Verdict,
} from "./tool.ts";

/** A command that retries a refused connection must not fill the journal. */
const MAX_DENIALS_JOURNALED = 50;

/** What a running call needs of the gate. */
export interface GateApi {
  deps: GateDeps;
  journal: Journal;
  scopeOf(caller: Caller): Scope | undefined;
  call(caller: Caller, tool: string, args: unknown, options: CallOptions, parent: RunningCall): Promise<Outcome>;
  raise(call: RunningCall, source: Source): Promise<void>;
}

/** A call that the gate has allowed, as its tool and the mechanisms see it. */
export class RunningCall implements Call {
  readonly id: string;
  readonly notes: Call["notes"] = {};
  readonly emit: Call["emit"];
  readonly bytes: Call["bytes"];
  readonly untilDone: Call["untilDone"];
  pending: Call["pending"];
  /** The label of all that it has read. */
  label: Label = PUBLIC;
  /** Why the gate ended it. */
  #stopped: Objection | undefined;
  #began = false;
  #dispatched: Outcome | undefined;
  readonly #refused: CallOptions["refused"];
  readonly #gate: GateApi;
  #outer: AbortSignal | undefined;
  #abort: AbortController | undefined;
  #denials = 0;
  /** The labels have caught up for this call. */
  #prepared: boolean;
  /** The last effect that was denied on the way, which may be what ends the call. */
  #lastDenied: { effect: Effect; code: string } | undefined;
  readonly #models: string[];
  /** Who it dispatches as. */
  #sender: Caller;

  constructor(
    gate: GateApi,
    readonly verdict: Verdict,
    readonly caller: Caller,
    readonly tool: Tool,
    readonly facts: readonly Fact[],
    options: CallOptions,
    /** The call that this is a narrowed view of. */
    private readonly whole?: RunningCall,
  ) {
    this.id = verdict.id;
    this.#gate = gate;
    this.#prepared = facts.some((fact) => "path" in fact);
    this.#sender = caller;
    this.#models = facts.flatMap((fact) => (fact.kind === "model" ? [fact.name] : []));
    this.#outer = options.signal;
    this.emit = options.emit;
    this.bytes = options.bytes;
    this.untilDone = options.untilDone;
    this.#refused = options.refused;
  }

  /** Made on first use: most calls are over before anything could stop them. */
  get signal(): AbortSignal {
    if (!this.#abort) {
      this.#abort = new AbortController();
      if (this.#stopped || this.#outer?.aborted) this.#abort.abort();
      else this.#outer?.addEventListener("abort", this.#cancel);
    }
    return this.#abort.signal;
  }

  readonly #cancel = (): void => this.#abort?.abort();

  stop(why: Objection): void {
    this.#stopped ??= why;
    this.#cancel();
  }

  began(): void {
    this.#began = true;
    this.whole?.began();
  }

  /** Runs the tool, and journals how that ended. */
  async run(args: unknown): Promise<Outcome> {
    const started = performance.now();
    const { id, tool, notes, verdict } = this;
    let result: ToolResult = failed("The call was cancelled. Nothing was run.");
    let denial: Objection | undefined;
    let account: string | undefined;
    let entered = false;
    try {
      if (this.#outer?.aborted) this.signal.throwIfAborted();
      entered = !this.#stopped;
      if (entered) result = await tool.run(args, this);
    } catch (error) {
      if (error instanceof Withheld && !this.#stopped) account = error.account;
      if (error instanceof Denied) denial = error.denial;
      else if (!this.#abort?.signal.aborted) result = failed(failureText(tool, error));
      else if (entered) result = failed("The call was cancelled while it ran. It may have done part of its work.");
    }
    // A tool that throws a denial has done nothing unless it said so. One that is stopped from outside may have.
    const ran = this.#began || (entered && !denial);
    if (this.pending && this.#abort?.signal.aborted) result = { ...result, isError: true };
    // From here on the caller's signal means nothing, so a late cancel cannot end a job.
    if (this.#abort) this.#outer?.removeEventListener("abort", this.#cancel);
    this.#outer = undefined;
    denial = this.#stopped ?? denial;
    const { journal } = this.#gate;
    const caller = this.caller.name;
    if (denial) {
      const effects = this.#lastDenied?.code === denial.code ? [this.#lastDenied.effect] : this.facts;
      journal.note({ kind: "effect", id, caller, denial: this.#recorded().denial(denial, effects) });
    }
    const ending = this.#abort?.signal.aborted ? "cancelled" : result.isError ? "error" : "ok";
    journal.note({
      kind: "outcome",
      id,
      caller,
      status: denial ? (ran ? "stopped" : "denied") : ending,
      bytes: denial ? 0 : sizeOf(result),
      ms: Math.round(performance.now() - started),
      notes: Object.keys(notes).length > 0 ? notes : undefined,
    });
    if (denial) return ran ? stopped(verdict, denial, account) : refused(id, verdict.risk, denial);
    // A tool that returns another call's result as it is passes that call's verdict on too.
    if (result === this.#dispatched?.result) return { ...this.#dispatched, forwarded: true };
    return outcomeOf(verdict, result, this.label, this.pending);
  }

  callerState(): CallerState {
    return callerStateOf(this.#gate.deps, this.caller, this.#gate.scopeOf(this.caller));
  }

  peek(effect: Effect): EffectVerdict {
    const { deps } = this.#gate;
    const fact = factOf(deps, effect, this.caller.root);
    const c = decisionInputOf(deps, this.caller, this.#gate.scopeOf(this.caller), this.tool, [fact]);
    const { objection } = decide(c);
    // What the verdict covered needs no second approval, and neither does a read. Nothing else can wait for one.
    const covered = (): boolean =>
      (fact.kind !== "write" && fact.kind !== "peer" && fact.kind !== "act" && (fact.risk ?? "R0") === "R0") ||
      this.facts.some((known) => known.kind === fact.kind && subjectOf(known) === subjectOf(fact));
    const denied = objection && (objection.decision === "deny" || !covered());
    if (denied) this.#lastDenied = { effect, code: objection.code };
    return effectVerdictOf(c, fact, denied ? { ...objection, decision: "deny" } : undefined);
  }

  async judge(given: Effect): Promise<EffectVerdict> {
    const { deps, journal } = this.#gate;
    if ("path" in given && !this.#prepared) await deps.labels.prepare(this.caller.root);
    this.#prepared ||= "path" in given;
    const effect = resolved(deps, given, this.#gate.scopeOf(this.caller));
    const verdict = this.peek(effect);
    const entry = { kind: "effect", id: this.id, caller: this.caller.name } as const;
    if (verdict.denial) {
      if (this.#denials++ < MAX_DENIALS_JOURNALED) {
        const recorded = this.#recorded();
        journal.note({
          ...entry,
          effect: recorded.effect(effect),
          denial: recorded.denial(verdict.denial, [effect]),
        });
      }
      this.#refused?.(verdict.denial);
      return verdict;
    }
    if (effect.kind === "connect" || effect.kind === "model") this.began();
    // A model that the verdict did not name, such as a fallback, is on record before anything is sent to it.
    const newModel = effect.kind === "model" && !this.#models.includes(effect.name);
    if (effect.kind !== "connect" && !newModel) return verdict;
    if (newModel) this.#models.push(effect.name);
    deps.usage.used(this.caller.root, deps.grantOf(this.caller.root), [], [effect]);
    await journal.append({ ...entry, effect: this.#recorded().effect(effect) });
    // The caller may have become tainted while the record was written.
    return this.peek(effect);
  }

  saw(source: Source): Promise<void> {
    this.#carry(source.label);
    return this.#gate.raise(this, source);
  }

  async dispatch(tool: string, args: unknown, options: CallOptions = {}): Promise<Outcome> {
    // The arguments may hold all that this call has read. Once that taints, the posture says so.
    const [caller, label] = [this.#sender, this.label];
    const said =
      covers(PUBLIC, label) || this.callerState().tainted
        ? caller
        : { ...caller, label: join(label, caller.label ?? PUBLIC) };
    const inherited = { signal: this.signal, refused: this.#refused };
    const outcome = await this.#gate.call(said, tool, args, { ...inherited, ...options }, this);
    if (outcome.verdict.decision === "allow") this.began();
    this.#carry(outcome.label);
    this.#dispatched = outcome;
    return outcome;
  }

  narrow(powers: Partial<Permissions>): Call {
    const { caller, verdict, tool, facts, signal, emit } = this;
    const under = (link: Partial<Permissions>): Caller => ({
      ...caller,
      id: `${caller.id}>${this.id}`,
      narrowed: [...caller.narrowed, link],
    });
    // The view is judged as its tool, but must not be able to call that tool again.
    const tools = powers.tools && [...powers.tools, ...namesOf(tool)];
    const options = { signal, emit, refused: this.#refused };
    const view = new RunningCall(this.#gate, verdict, under({ ...powers, tools }), tool, facts, options, this);
    view.#sender = under(powers);
    view.label = this.label;
    return view;
  }

  #recorded(): Recorded {
    return new Recorded(this.#gate.deps, this.caller, this.#gate.scopeOf(this.caller), this.tool);
  }

  #carry(label: Label): void {
    this.label = join(this.label, label);
    if (this.whole) this.whole.#carry(label);
  }
}

function failureText(tool: Tool, error: unknown): string {
  if (error instanceof Failure) return error.message;
  if (!codeOf(error)) log("error", `${tool.name} failed: ${stackOf(error)}`);
  return `${tool.name} failed: ${messageOf(error)}`;
}

const sizeOf = ({ content }: ToolResult): number =>
  content.reduce((sum, part) => sum + Buffer.byteLength(part.type === "text" ? part.text : JSON.stringify(part)), 0);
