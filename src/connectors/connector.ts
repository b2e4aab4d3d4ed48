// One connector's life: it starts on first use, stops when idle, and comes back with back-off.
import { setTimeout as sleep } from "node:timers/promises";
import { milliseconds } from "../lib/duration.ts";
import { Failure, messageOf } from "../lib/errors.ts";
import { log } from "../lib/log.ts";
import { Denied } from "../trust/effects.ts";
import { sourceOf } from "./context.ts";
import { type ConnectorDeps, valuesOf } from "./deps.ts";
import { compared, type Saved } from "./pins.ts";
import { labelOf, writesDown } from "./settings.ts";
import type { Health } from "./setup/report.ts";
import { Output } from "./transport/output.ts";
import type { Session } from "./transport/session.ts";

/** A server need not say that its definitions have changed, so a call trusts the last look only for this long. */
const LOOK_MS = 30_000;
const LONGEST_BACKOFF_MS = 60_000;
/** A call sits out a back-off up to this long, and else fails at once. */
const LONGEST_WAIT_MS = 2000;
const MAX_CALLS = 256;

export class Connector {
  /** It has reached a host in policy.untrustedHosts. */
  untrusted = false;
  readonly #output: Output;
  #session: Session | undefined;
  /** The calls under way in each session. One that has been replaced closes after its last. */
  readonly #calls = new Map<Session, number>();
  #preparing: Promise<Session> | undefined;
  #stopping = new AbortController();
  #ended = false;
  #waiting = 0;
  #used = 0;
  #looked: number | undefined;
  #failures = 0;
  #retryAt = 0;
  #fault: string | undefined;

  constructor(
    private readonly deps: ConnectorDeps,
    readonly name: string,
    public saved: Saved,
    /** Keeps what a look has found. A connector on trial has none. */
    private readonly keep?: (saved: Saved) => void,
  ) {
    this.#output = new Output(name, deps.secrets, labelOf(saved.settings));
  }

  get health(): Health {
    const state = this.#session ? "running" : this.#preparing ? "starting" : this.#fault ? "failing" : "idle";
    return { state, fault: this.#fault, output: [...this.#output.lines] };
  }

  /** Lends a running session whose definitions have been compared. One that the server has forgotten is made anew. */
  async use<T>(work: (session: Session) => Promise<T>, signal: AbortSignal, again = true): Promise<T> {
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
      const { words } = session.explain(error);
      const forgot = session.forgot(error);
      if (!forgot && !session.survives(error) && session === this.#session) this.#failed(`It ${words}.`);
      if (forgot || !session.survives(error)) this.#retire(session);
      const doubt = session.mayHaveRun(error) ? " The call may have run, in whole or in part." : "";
      if (!forgot || !again) throw new Failure("connector_failed", `It ${words}.${doubt}`);
    } finally {
      this.#waiting--;
      this.#used = performance.now();
      if (session) this.#release(session);
    }
    return this.use(work, signal, false);
  }

  /** Compares its definitions now, whatever the back-off. */
  async check(signal: AbortSignal): Promise<void> {
    [this.#retryAt, this.#looked] = [0, undefined];
    await this.use(async () => {}, signal);
  }

  /** Stops it if it is idle or switched off, or if the labels or its secrets have changed under it. */
  async review(): Promise<void> {
    if (!this.#session && !this.#preparing && this.#calls.size === 0) return;
    const { off } = this.deps.gate.deps.switches;
    if ((this.keep && (off.has("all") || off.has(sourceOf(this.name)))) || this.#writesDown()) return this.stop();
    const session = this.#session;
    const idle = this.#waiting === 0 && performance.now() - this.#used > milliseconds(this.saved.settings.idle);
    if (session && (idle || !this.#holdsItsSecrets(session))) await this.#retire(session);
    else if (session && this.#looked === undefined) this.#prepared().catch(() => {});
  }

  /** Ends it and its calls. The next use starts it again, unless this is for good. */
  async stop(forGood = false): Promise<void> {
    this.#ended ||= forGood;
    this.#stopping.abort();
    const closing = [this.#session, ...this.#calls.keys()].map((session) => session?.close());
    this.#session = undefined;
    await Promise.allSettled([this.#preparing, ...closing]);
    if (!this.#ended) this.#stopping = new AbortController();
  }

  async #ready(signal: AbortSignal): Promise<Session> {
    const present = this.#session;
    // A labelled file may have appeared in its folders, and only a new sandbox would mask it.
    if (present?.command && !(await this.deps.sandbox.masksHold(present.command))) await this.#retire(present);
    if (this.#session && !this.#preparing && !this.#lookIsDue()) return this.#session;
    const cancelled = new Promise<never>((_, reject) => signal.addEventListener("abort", () => reject(signal.reason)));
    return Promise.race([this.#prepared(), cancelled]);
  }

  #prepared(): Promise<Session> {
    this.#preparing ??= this.#prepare().finally(() => (this.#preparing = undefined));
    return this.#preparing;
  }

  #lookIsDue(): boolean {
    return this.#looked === undefined || performance.now() - this.#looked > LOOK_MS;
  }

  async #prepare(): Promise<Session> {
    const { signal } = this.#stopping;
    const present = this.#session;
    // A session that has gone stale, or that the server has forgotten, is no failure yet.
    if (
      present &&
      (await this.#look(present).then(
        () => true,
        () => false,
      ))
    )
      return present;
    if (present) await this.#retire(present);
    const wait = this.#retryAt - performance.now();
    if (wait > LONGEST_WAIT_MS)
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
    const refusal = this.#writesDown();
    if (refusal) throw new Error(refusal);
    const { Session } = await import("./transport/session.ts");
    signal.throwIfAborted();
    const { settings, era } = this.saved;
    const plan = { name: this.name, settings, era, trial: !this.keep, output: this.#output, signal };
    this.#output.lines.length = 0;
    const session = await Session.open(this.deps, plan);
    this.#session = session;
    session.onListChanged = () => (this.#looked = undefined);
    session.onEnd = () => {
      if (this.#session === session) this.#failed(`It ${session.ending}.`);
      this.#retire(session);
    };
    try {
      signal.throwIfAborted();
      await this.#look(session);
      return session;
    } catch (error) {
      await this.#retire(session);
      if (error instanceof Failure) throw error;
      const { words, foreign } = session.explain(error);
      if (foreign) this.#output.lines.push(`It ${words}`);
      throw new Error(`It ${foreign ? "did not list what it offers" : words}.`);
    }
  }

  async #look(session: Session): Promise<void> {
    const { lookAt } = await import("./transport/session.ts");
    this.#looked = performance.now();
    const { offers, ...found } = this.deps.secrets.redactJson(await lookAt(session.client, session.patience));
    const saved = { ...this.saved, ...found, pins: compared(this.name, this.saved.pins, offers) };
    if (JSON.stringify(saved) === JSON.stringify(this.saved)) return;
    if (this.keep) this.keep(saved);
    else this.saved = saved;
  }

  #failed(fault: string): void {
    this.#retryAt = performance.now() + Math.min(LONGEST_BACKOFF_MS, (2 ** this.#failures++ - 1) * 500);
    if (this.keep && fault !== this.#fault) log("warn", `The connector ${this.name} is failing. ${fault}`);
    this.#fault = fault;
  }

  /** Gives it no more calls, and closes it unless it still has some. */
  #retire(session: Session): Promise<void> | undefined {
    if (this.#session === session) this.#session = undefined;
    return this.#calls.has(session) ? undefined : session.close();
  }

  #release(session: Session): void {
    const left = (this.#calls.get(session) ?? 1) - 1;
    if (left > 0) this.#calls.set(session, left);
    else if (this.#calls.delete(session) && session !== this.#session) void session.close();
  }

  #writesDown(): string | undefined {
    const { config } = this.deps.gate.deps;
    return writesDown(this.saved.settings, this.deps.gate.deps.labels.for(undefined), config.current.policy.taintAt);
  }

  #holdsItsSecrets({ values }: Session): boolean {
    try {
      return JSON.stringify(valuesOf(this.saved.settings, this.deps.secrets)) === JSON.stringify(values);
    } catch {
      return false;
    }
  }
}
