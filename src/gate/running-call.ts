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
  subjectOf,
  withRealPath,
} from "./decide/facts.ts";
import type { Fact } from "./decide/input.ts";
import { outcomeOf, refused, stopped, Withheld, whatClosed } from "./outcome.ts";
import { Scrubber } from "./scrubber.ts";
import {
  type Call,
  type CallOptions,
  failed,
  namesOf,
  type Outcome,
  type Tool,
  type ToolResult,
  text,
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
  raisePosture(call: RunningCall, source: Source): Promise<void>;
}

/** A call that the gate has allowed, as its tool and the mechanisms see it. */
export class RunningCall implements Call {
  readonly id: string;
  readonly notes: Call["notes"] = {};
  readonly emit: Call["emit"];
  readonly bytes: Call["bytes"];
  readonly untilDone: Call["untilDone"];
  pending: Call["pending"];
  connected = false;
  /** The combined label of everything that it has read. */
  label: Label = PUBLIC;
  /** Why the gate stopped it, if it did. */
  #stopReason: Objection | undefined;
  /** The tool has said that it has begun to change or send something. */
  #began = false;
  /** What the caller has lost by what this call read. */
  #closed: string | undefined;
  #lastDispatched: Outcome | undefined;
  readonly #onRefused: CallOptions["refused"];
  readonly #gate: GateApi;
  #callerSignal: AbortSignal | undefined;
  #abort: AbortController | undefined;
  #denials = 0;
  /** The kind and subject of each of `facts`, of which a folder's copy has thousands. */
  #covered: Set<string> | undefined;
  /** The labels of files have been brought up to date for this call, which is needed only once. */
  #labelsFresh: boolean;
  /** The last effect that was denied while it ran. If that denial ends the call, the journal names this effect. */
  #lastDenied: { effect: Effect; code: string } | undefined;
  /** The models that the journal already names for this call. */
  readonly #journaledModels: string[];
  /** The caller of the calls that it dispatches. */
  #dispatchAs: Caller;

  constructor(
    gate: GateApi,
    readonly verdict: Verdict,
    readonly caller: Caller,
    readonly tool: Tool,
    readonly facts: readonly Fact[],
    options: CallOptions,
    /** Set if `narrow` made this from another call. */
    private readonly original?: RunningCall,
  ) {
    this.id = verdict.id;
    this.#gate = gate;
    this.#labelsFresh = facts.some((fact) => "path" in fact);
    this.#dispatchAs = caller;
    this.#journaledModels = facts.flatMap((fact) => (fact.kind === "model" ? [fact.name] : []));
    this.#callerSignal = options.signal;
    this.emit = options.emit;
    this.bytes = options.bytes;
    this.untilDone = options.untilDone;
    this.#onRefused = options.refused;
  }

  /** Created on first use. So a tool that never looks at it runs to its end, and is not reported as cancelled. */
  get signal(): AbortSignal {
    if (!this.#abort) {
      this.#abort = new AbortController();
      if (this.#stopReason || this.#callerSignal?.aborted) this.#abort.abort();
      else this.#callerSignal?.addEventListener("abort", this.#cancel);
    }
    return this.#abort.signal;
  }

  readonly #cancel = (): void => this.#abort?.abort();

  stop(why: Objection): void {
    this.#stopReason ??= why;
    this.#cancel();
  }

  began(): void {
    this.#began = true;
    this.original?.began();
  }

  /** Runs the tool, and journals how it ended. */
  async run(args: unknown): Promise<Outcome> {
    const started = performance.now();
    const { id, tool, notes, verdict } = this;
    let result: ToolResult = failed("The call was cancelled. Nothing was run.");
    let denial: Objection | undefined;
    let explanation: string | undefined;
    let entered = false;
    try {
      if (this.#callerSignal?.aborted) this.signal.throwIfAborted();
      entered = !this.#stopReason;
      if (entered) result = await tool.run(args, this);
    } catch (error) {
      if (error instanceof Withheld && !this.#stopReason) explanation = error.explanation;
      if (error instanceof Denied) denial = error.denial;
      else if (!this.#abort?.signal.aborted) result = failed(failureText(tool, error));
      else if (entered) result = failed("The call was cancelled while it ran. It may have done part of its work.");
    }
    // A tool that throws a denial has done nothing, unless it called `began`. One that the gate stopped may have.
    const ran = this.#began || (entered && !denial);
    // A cancelled call is an error, also if the tool returned normally and left its work running.
    if (this.pending && this.#abort?.signal.aborted) result = { ...result, isError: true };
    // Detach from the caller's signal, so that a late cancel cannot end a job that outlives the call.
    if (this.#abort) this.#callerSignal?.removeEventListener("abort", this.#cancel);
    this.#callerSignal = undefined;
    denial = this.#stopReason ?? denial;
    const { journal } = this.#gate;
    const { name: caller, on } = this.caller;
    if (denial) {
      const effects = this.#lastDenied?.code === denial.code ? [this.#lastDenied.effect] : this.facts;
      journal.note({
        kind: "effect",
        id,
        caller,
        tool: this.tool.name,
        denial: this.#scrubber().denial(denial, effects),
      });
    }
    const status = this.#abort?.signal.aborted ? "cancelled" : result.isError ? "error" : "ok";
    journal.note({
      kind: "outcome",
      id,
      caller,
      status: denial ? (ran ? "stopped" : "denied") : status,
      bytes: denial ? 0 : sizeOf(result),
      ms: Math.round(performance.now() - started),
      notes: Object.keys(notes).length > 0 ? notes : undefined,
    });
    if (denial) return ran ? stopped(verdict, denial, explanation, on) : refused(id, verdict.risk, denial, on);
    // A tool that returns a dispatched call's result unchanged passes on that call's verdict too.
    if (result === this.#lastDispatched?.result) return { ...this.#lastDispatched, forwarded: true };
    // Programs parse the results of unlisted tools.
    if (this.#closed && !tool.unlisted)
      result = { ...result, content: [...result.content, ...text(this.#closed).content] };
    return outcomeOf(verdict, result, this.label, this.pending);
  }

  // The methods from here on are documented in `CallContext` (trust/effects.ts) and `Call` (tool.ts).

  callerState(): CallerState {
    return callerStateOf(this.#gate.deps, this.caller, this.#gate.scopeOf(this.caller));
  }

  peek(effect: Effect): EffectVerdict {
    const { deps } = this.#gate;
    const fact = factOf(deps, effect, this.caller.root);
    const input = decisionInputOf(deps, this.caller, this.#gate.scopeOf(this.caller), this.tool, [fact]);
    const { objection } = decide(input);
    // A running call cannot wait for approval, so "ask" counts as a denial here. The exceptions are an effect that only
    // reads, and one that the call's verdict already covered.
    const needsNoApproval = (): boolean =>
      (fact.kind !== "write" && fact.kind !== "peer" && fact.kind !== "act" && (fact.risk ?? "R0") === "R0") ||
      this.#covers(fact);
    const denied = objection && (objection.decision === "deny" || !needsNoApproval());
    if (denied) this.#lastDenied = { effect, code: objection.code };
    return effectVerdictOf(input, fact, denied ? { ...objection, decision: "deny" } : undefined);
  }

  async judge(given: Effect): Promise<EffectVerdict> {
    const { deps, journal } = this.#gate;
    if ("path" in given && !this.#labelsFresh) await deps.labels.prepare(this.caller.root);
    this.#labelsFresh ||= "path" in given;
    const effect = withRealPath(deps, given, this.#gate.scopeOf(this.caller), this.caller, this.tool);
    const verdict = this.peek(effect);
    const entry = { kind: "effect", id: this.id, caller: this.caller.name } as const;
    if (verdict.denial) {
      if (this.#denials++ < MAX_DENIALS_JOURNALED) {
        const scrubber = this.#scrubber();
        journal.note({
          ...entry,
          tool: this.tool.name,
          effect: scrubber.effect(effect),
          denial: scrubber.denial(verdict.denial, [effect]),
        });
      }
      this.#onRefused?.(verdict.denial);
      return verdict;
    }
    if (effect.kind === "connect" || effect.kind === "model") this.began();
    this.connected ||= effect.kind === "connect";
    // Connections are journaled before they are made. So is a model that the verdict did not name, such as a fallback.
    const newModel = effect.kind === "model" && !this.#journaledModels.includes(effect.name);
    if (effect.kind !== "connect" && !newModel) return verdict;
    if (newModel) this.#journaledModels.push(effect.name);
    deps.usage.used(this.caller.root, deps.grantOf(this.caller.root), [], [effect]);
    await journal.append({ ...entry, effect: this.#scrubber().effect(effect) });
    // The caller may have become tainted while the record was written.
    return this.peek(effect);
  }

  async saw(source: Source): Promise<void> {
    this.#addLabel(source.label);
    const before = this.callerState();
    const raised = this.#gate.raisePosture(this, source);
    (this.original ?? this).#closed =
      whatClosed(this.caller, before, this.callerState()) ?? (this.original ?? this).#closed;
    await raised;
  }

  async dispatch(tool: string, args: unknown, options: CallOptions = {}): Promise<Outcome> {
    // The arguments may hold anything that this call has read, so they carry its label. A tainted caller's posture
    // already covers that.
    const [caller, label] = [this.#dispatchAs, this.label];
    const sender =
      covers(PUBLIC, label) || this.callerState().tainted
        ? caller
        : { ...caller, label: join(label, caller.label ?? PUBLIC) };
    const inherited = { signal: this.signal, refused: this.#onRefused };
    const outcome = await this.#gate.call(sender, tool, args, { ...inherited, ...options }, this);
    if (outcome.verdict.decision === "allow") this.began();
    this.#addLabel(outcome.label);
    this.#lastDispatched = outcome;
    return outcome;
  }

  narrow(permissions: Partial<Permissions>): Call {
    const { caller, verdict, tool, facts, signal, emit } = this;
    const narrowedBy = (link: Partial<Permissions>): Caller => ({
      ...caller,
      id: `${caller.id}>${this.id}`,
      narrowed: [...caller.narrowed, link],
    });
    // The view's own effects are judged under this tool's name, but it must not be able to dispatch this tool again.
    const tools = permissions.tools && [...permissions.tools, ...namesOf(tool)];
    const options = { signal, emit, refused: this.#onRefused };
    const narrowed = narrowedBy({ ...permissions, tools });
    const view = new RunningCall(this.#gate, verdict, narrowed, tool, facts, options, this);
    view.#dispatchAs = narrowedBy(permissions);
    view.label = this.label;
    return view;
  }

  #covers(fact: Fact): boolean {
    const keyOf = (each: Fact): string => `${each.kind} ${subjectOf(each)}`;
    this.#covered ??= new Set(this.facts.map(keyOf));
    return this.#covered.has(keyOf(fact));
  }

  #scrubber(): Scrubber {
    return new Scrubber(this.#gate.deps, this.caller, this.#gate.scopeOf(this.caller), this.tool);
  }

  #addLabel(label: Label): void {
    this.label = join(this.label, label);
    if (this.original) this.original.#addLabel(label);
  }
}

function failureText(tool: Tool, error: unknown): string {
  if (error instanceof Failure) return error.message;
  if (!codeOf(error)) log("error", `${tool.name} failed: ${stackOf(error)}`);
  return `${tool.name} failed: ${messageOf(error)}`;
}

const sizeOf = ({ content }: ToolResult): number =>
  content.reduce((sum, part) => sum + Buffer.byteLength(part.type === "text" ? part.text : JSON.stringify(part)), 0);
