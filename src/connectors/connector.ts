// The life cycle of one connector: it starts on first use, stops when idle, and restarts with exponential backoff.
import { setTimeout as sleep } from "node:timers/promises";
import type { Egress } from "../egress/egress.ts";
import type { Gate } from "../gate/gate.ts";
import type { Call } from "../gate/tool.ts";
import type { Home } from "../home/home.ts";
import type { Secrets } from "../home/secrets.ts";
import { milliseconds } from "../lib/duration.ts";
import { attempt, Failure, messageOf } from "../lib/errors.ts";
import { log } from "../lib/log.ts";
import type { Sandbox } from "../sandbox/sandbox.ts";
import { Denied } from "../trust/effects.ts";
import { sourceOf, trialRootOf } from "./context.ts";
import { Login } from "./login/login.ts";
import { MAX_INSTANCES, MAX_INSTANCES_PER_KEY, Owner } from "./per-caller.ts";
import { type Saved, updatedPins } from "./pins.ts";
import { labelOf, valuesOf, writesDown } from "./settings.ts";
import type { Health } from "./setup/report.ts";
import { Output } from "./transport/output.ts";
import type { Session } from "./transport/session.ts";

/** A server need not announce that its definitions changed, so a call lists them again if this much time has passed. */
const RELIST_MS = 30_000;
const MAX_BACKOFF_MS = 60_000;
/** A call waits out a backoff up to this long, and else fails at once. */
const MAX_WAIT_MS = 2000;
const MAX_CALLS = 256;

export interface ConnectorDeps {
  home: Home;
  gate: Gate;
  secrets: Secrets;
  sandbox: Sandbox;
  egress: Egress;
  /** Why all that a pack has brought is off. */
  whyPackOff(pack: string): string | undefined;
  /** For the URLs that the operator configured. It follows no redirect. */
  fetch: typeof fetch;
}

export class Connector {
  /** It has reached a host in policy.untrustedHosts. */
  untrusted = false;
  readonly login: Login;
  readonly #output: Output;
  /** Of a connector that runs once for each caller, by the caller's id. */
  readonly #instances = new Map<string, Connector>();
  #session: Session | undefined;
  /** How many calls are running in each session. A session that was replaced closes after its last call. */
  readonly #calls = new Map<Session, number>();
  #preparing: Promise<Session> | undefined;
  #stopping = new AbortController();
  #ended = false;
  #waiting = 0;
  #lastUsed = performance.now();
  #listedAt: number | undefined;
  #failures = 0;
  #retryAt = 0;
  #fault: string | undefined;

  constructor(
    private readonly deps: ConnectorDeps,
    readonly name: string,
    public saved: Saved,
    /** Stores changed pins. Absent for a trial run, whose results are not stored. */
    private readonly save?: (saved: Saved) => void,
    /** Set if it is one caller's instance of another connector, which holds the pins. */
    readonly instance?: { of: Connector; owner: Owner },
  ) {
    this.#output = new Output(name, deps.secrets, labelOf(saved.settings));
    this.login = new Login(deps, name, saved.settings, !save);
  }

  /** Why it is off with the pack that brought it. */
  get whyPackOff(): string | undefined {
    return this.saved.pack && this.deps.whyPackOff(this.saved.pack);
  }

  get health(): Health {
    const active = [...this.#instances.values()].map(({ health }) => health);
    if (active.length > 0) return active.find(({ fault }) => fault) ?? (active[0] as Health);
    const { status: login, problem } = this.login;
    const fault = problem ? `It ${problem}.` : this.#fault;
    const isSignedOut = login?.state === "signed out" || login?.state === "expired";
    const state = this.#session ? "running" : this.#preparing ? "starting" : this.#fault ? "failing" : "idle";
    return { state: isSignedOut ? "failing" : state, fault, login, output: [...this.#output.lines] };
  }

  /** Names its sandbox and home. */
  get #root(): string {
    if (this.instance) return `${sourceOf(this.name)} for ${this.instance.owner.call.caller.id}`;
    return this.save ? sourceOf(this.name) : trialRootOf(this.name);
  }

  /** Whether this caller's own instance has been let through to anything but the caller's sandbox. */
  hasLeftSandbox({ caller }: Pick<Call, "caller">): boolean {
    return this.#instances.get(caller.id)?.instance?.owner.hasLeftSandbox === true;
  }

  /** What serves a call: this connector, or the caller's own instance of it. */
  serving(call: Call): Connector {
    if (!this.saved.settings.perCaller) return this;
    const { id, root } = call.caller;
    const known = this.#instances.get(id);
    if (known?.instance) {
      known.instance.owner.call = call;
      return known;
    }
    const theirs = [...this.#instances.values()].filter(({ instance }) => instance?.owner.call.caller.root === root);
    if (theirs.length >= MAX_INSTANCES_PER_KEY || this.#instances.size >= MAX_INSTANCES) {
      const whose =
        theirs.length >= MAX_INSTANCES_PER_KEY ? `${theirs.length} callers under your key` : `${MAX_INSTANCES} callers`;
      throw new Failure(
        "connector_busy",
        `It runs for ${whose}. One ends after ${this.saved.settings.idle} without use.`,
      );
    }
    const owner = new Owner(this.deps, call, this.saved.settings.perCaller.neverHosts);
    const instance = new Connector(this.deps, this.name, this.saved, this.save, { of: this, owner });
    this.#instances.set(id, instance);
    return instance;
  }

  /** Runs `work` in a session whose definitions were compared with the pins. Retries once if the session expired. */
  async use<T>(work: (session: Session) => Promise<T>, signal: AbortSignal, retry = true): Promise<T> {
    if (this.#waiting >= MAX_CALLS)
      throw new Failure("connector_busy", `It has ${MAX_CALLS} calls under way. Try again when some have ended.`);
    let session: Session | undefined;
    this.#waiting++;
    try {
      session = await this.#ready(signal);
      this.#calls.set(session, (this.#calls.get(session) ?? 0) + 1);
      const result = await work(session);
      if (session === this.#session) [this.#failures, this.#fault] = [0, undefined];
      return result;
    } catch (error) {
      if (!session || signal.aborted || error instanceof Denied) throw error;
      const text = session.explain(error);
      const wasExpired = session.wasExpired(error);
      if (!wasExpired && !session.survives(error) && session === this.#session) this.#failed(`It ${text}.`);
      if (wasExpired || !session.survives(error)) this.#retire(session);
      const caveat = session.mayHaveRun(error) ? " The call may have run, in whole or in part." : "";
      if (!wasExpired || !retry) throw new Failure("connector_failed", `It ${text}.${caveat}`);
    } finally {
      this.#waiting--;
      this.#lastUsed = performance.now();
      if (session) this.#release(session);
    }
    return this.use(work, signal, false);
  }

  /** Compares its definitions with the pins now, ignoring the backoff. */
  async check(signal: AbortSignal): Promise<void> {
    [this.#retryAt, this.#listedAt] = [0, undefined];
    // A REST API's definitions are local, so only a request shows its health. It can be added while it is down.
    await this.use(async ({ client }) => this.saved.settings.api && this.save && client.ping({ signal }), signal);
  }

  /** Stops it if it is idle or switched off, or if the labels or its secrets have changed since it started. */
  async review(): Promise<void> {
    await Promise.all([...this.#instances].map(([id, instance]) => this.#reviewInstance(id, instance)));
    if (!this.#session && !this.#preparing && this.#calls.size === 0) return;
    const { off } = this.deps.gate.deps.switches;
    if ((this.save && (off.has("all") || off.has(sourceOf(this.name)))) || this.#refusal()) return this.stop();
    const session = this.#session;
    const idle = this.#waiting === 0 && performance.now() - this.#lastUsed > milliseconds(this.saved.settings.idle);
    if (session && (idle || !this.#hasCurrentSecrets(session))) await this.#retire(session);
    else if (session && this.#listedAt === undefined) this.#prepareOnce().catch(() => {});
  }

  /** An instance is not started again: the next call gets a new one, with an empty home. */
  async #reviewInstance(id: string, instance: Connector): Promise<void> {
    const idle =
      instance.#waiting === 0 && performance.now() - instance.#lastUsed > milliseconds(this.saved.settings.idle);
    if (!idle && instance.instance?.owner.mayKeep()) return instance.review();
    this.#instances.delete(id);
    await instance.stop(true);
  }

  /** Stops it and its calls. The next use starts it again, unless it is stopped permanently. */
  async stop(permanently = false): Promise<void> {
    this.#ended ||= permanently;
    this.#stopping.abort();
    const closing = [this.#session, ...this.#calls.keys()].map((session) => session?.close());
    if (this.instance) closing.push(this.deps.sandbox.reset(this.#root));
    for (const instance of this.#instances.values()) closing.push(instance.stop(true));
    this.#instances.clear();
    this.#session = undefined;
    await Promise.allSettled([this.#preparing, ...closing]);
    if (!this.#ended) this.#stopping = new AbortController();
  }

  async #ready(signal: AbortSignal): Promise<Session> {
    const current = this.#session;
    // A labelled file may have appeared in its folders, and only a new sandbox would mask it.
    if (current?.command && !(await this.deps.sandbox.masksHold(current.command))) await this.#retire(current);
    if (this.#session && !this.#preparing && !this.#listIsStale()) return this.#session;
    const cancelled = new Promise<never>((_, reject) => signal.addEventListener("abort", () => reject(signal.reason)));
    return Promise.race([this.#prepareOnce(), cancelled]);
  }

  #prepareOnce(): Promise<Session> {
    this.#preparing ??= this.#prepare().finally(() => (this.#preparing = undefined));
    return this.#preparing;
  }

  #listIsStale(): boolean {
    return this.#listedAt === undefined || performance.now() - this.#listedAt > RELIST_MS;
  }

  async #prepare(): Promise<Session> {
    const { signal } = this.#stopping;
    const current = this.#session;
    if (current) {
      try {
        await this.#refreshPins(current);
        return current;
      } catch {
        // A stale or expired session does not count as a failure. A new one is started.
        await this.#retire(current);
      }
    }
    const wait = this.#retryAt - performance.now();
    if (wait > MAX_WAIT_MS)
      throw new Failure("connector_failed", `${this.#fault} Try again in ${Math.ceil(wait / 1000)} s.`);
    if (wait > 0) await sleep(wait);
    try {
      return await this.#start(signal);
    } catch (error) {
      if (signal.aborted) throw new Failure("connector_failed", "It was stopped. Try again.");
      this.#failed(messageOf(error));
      throw new Failure("connector_failed", messageOf(error));
    }
  }

  async #start(signal: AbortSignal): Promise<Session> {
    const refusal = this.#refusal();
    if (refusal) throw new Error(refusal);
    const { Session } = await import("./transport/session.ts");
    signal.throwIfAborted();
    const { settings, era } = this.saved;
    const plan = {
      name: this.name,
      settings,
      era,
      root: this.#root,
      owner: this.instance?.owner,
      output: this.#output,
      login: this.login,
      signal,
    };
    if (this.instance) await this.deps.sandbox.reset(this.#root);
    this.#output.lines.length = 0;
    const session = await Session.open(this.deps, plan);
    this.#session = session;
    session.onListChanged = () => (this.#listedAt = undefined);
    session.onEnd = () => {
      if (this.#session === session) this.#failed(`It ${session.ending}.`);
      this.#retire(session);
    };
    try {
      signal.throwIfAborted();
      await this.#refreshPins(session);
      return session;
    } catch (error) {
      await this.#retire(session);
      if (error instanceof Failure) throw error;
      const cause = session.diagnose(error);
      if (!cause) this.#output.lines.push(`It ${session.explain(error)}`);
      throw new Error(`It ${cause ?? "did not list what it offers"}.`);
    }
  }

  async #refreshPins(session: Session): Promise<void> {
    this.#listedAt = performance.now();
    const { offers, leftOut, ...found } = this.deps.secrets.redactJson(await session.discover());
    const before = (this.instance?.of ?? this).saved;
    const saved = { ...before, ...found, leftOut, pins: updatedPins(this.name, before.pins, offers) };
    if (JSON.stringify(saved) === JSON.stringify(before)) return;
    if (this.save) this.save(saved);
    else this.saved = saved;
  }

  #failed(fault: string): void {
    this.#retryAt = performance.now() + Math.min(MAX_BACKOFF_MS, (2 ** this.#failures++ - 1) * 500);
    if (this.save && fault !== this.#fault && this.login.status?.state !== "signed out")
      log("warn", `The connector ${this.name} is failing. ${fault}`);
    this.#fault = fault;
  }

  /** Sends a session no more calls, and closes it unless some are still running. */
  #retire(session: Session): Promise<void> | undefined {
    if (this.#session === session) this.#session = undefined;
    return this.#calls.has(session) ? undefined : session.close();
  }

  #release(session: Session): void {
    const left = (this.#calls.get(session) ?? 1) - 1;
    if (left > 0) this.#calls.set(session, left);
    else if (this.#calls.delete(session) && session !== this.#session) void session.close();
  }

  /** Why it may not run. */
  #refusal(): string | undefined {
    if (this.whyPackOff) return this.whyPackOff;
    const { config } = this.deps.gate.deps;
    return writesDown(this.saved.settings, this.deps.gate.deps.labels.for(undefined), config.current.policy.taintAt);
  }

  #hasCurrentSecrets({ values }: Session): boolean {
    const current = attempt(() => valuesOf(this.saved.settings, this.deps.secrets));
    return JSON.stringify(current) === JSON.stringify(values);
  }
}
