import type { Home } from "../home/home.ts";
import type { SecretFiles } from "../home/secret-files.ts";
import { Failure } from "../lib/errors.ts";
import type { CallContext, Effect, Targets, TargetVerdict } from "../trust/effects.ts";
import type { LabelSource, Level } from "../trust/labels/labels.ts";
import type { Caller, Scope } from "../trust/scope.ts";
import { probe } from "./bubblewrap/bubblewrap.ts";
import { type Command, type Program, SERVICE_STOPPED } from "./command.ts";
import { Guard } from "./guard/guard.ts";
import type { Broker, Network } from "./lease/network.ts";
import { LeasePool, type SandboxDeps } from "./lease/pool.ts";
import { Quotas } from "./limits/quotas.ts";
import { Scratch } from "./scratch.ts";

const MAX_POOLS = 64;
/** One pinned key can make any number of sub-grants. */
const MAX_POOLS_PER_KEY = 16;
/** After a failed probe, the operator may apply the remedy without a restart. */
const REPROBE_MS = 5000;

const keyOf = ({ caller }: { caller: Caller }, folder?: Program["folder"]): string =>
  JSON.stringify([caller.id, folder]);

/** Keeps what commands replace, so that it can be put back. */
export interface ChangeTracker {
  command(call: CallContext, effect: Effect, start: () => Promise<Command>, onHost?: boolean): Promise<Command>;
  during<T>(
    call: CallContext,
    foreign: string[] | undefined,
    work: () => Promise<T>,
  ): Promise<{ result: T; changes?: string }>;
  assess(targets: Targets, scope: Scope): Promise<TargetVerdict>;
}

/** Runs programs for callers. A caller's commands share a lease: one sandbox that lasts from command to command. */
export class Sandbox {
  readonly quotas: Quotas;
  readonly guard: Guard;
  readonly #pools = new Map<string, LeasePool>();
  readonly #deps: SandboxDeps;
  readonly #home: Home;
  #scratchMade: Scratch | undefined;
  #probed: ReturnType<typeof probe> | undefined;
  #closed = false;

  constructor(
    home: Home,
    labels: LabelSource,
    taintAt: () => Level,
    broker: Broker,
    readonly changes: ChangeTracker,
    secretFiles?: SecretFiles,
    grantedSockets: () => readonly string[] = () => [],
  ) {
    this.#home = home;
    const callers = () => [...this.#pools.values()].map(({ caller }) => caller);
    this.quotas = new Quotas(home.dir, () => this.#scratch);
    this.guard = new Guard(home);
    this.#deps = {
      guard: this.guard,
      copiesFolder: (caller) => this.#scratch.copiesFor(caller),
      quotas: this.quotas,
      hidden: home.dir,
      broker,
      secretFiles,
      grantedSockets,
      labels,
      taintAt,
      ownMounts: (caller) => this.#scratch.mountsFor(caller, callers()),
      etc: () => this.#scratch.etc.current(),
      leaseFolder: () => this.#scratch.forLease(),
    };
  }

  get #scratch(): Scratch {
    this.#scratchMade ??= new Scratch(this.#home.state("sandbox"));
    return this.#scratchMade;
  }

  #probe(): ReturnType<typeof probe> {
    this.#probed ??= probe().then((result) => {
      if (result.fault) setTimeout(() => (this.#probed = undefined), REPROBE_MS).unref();
      return result;
    });
    return this.#probed;
  }

  /** Why no command can run on this machine, with the remedy. */
  async unavailable(): Promise<string | undefined> {
    return (await this.#probe()).fault;
  }

  /** Starts a program with the folders, hosts and variables of `call.callerState()`, in the lease of `call.caller.id`. */
  start(call: CallContext, program: Program): Promise<Command> {
    if (program.isServer) return this.#start(call, program);
    return this.changes.command(call, program.effect, () => this.#start(call, program));
  }

  async #start(call: CallContext, program: Program): Promise<Command> {
    const probed = await this.#probe();
    if (probed.fault !== undefined) throw new Failure("sandbox_unavailable", probed.fault);
    if (this.#closed) throw new Failure("sandbox_unavailable", "The service is stopping. Try again once it is back.");
    const variables = Object.entries({ ...call.callerState().scope.env, ...program.env }).flat();
    if ([...program.argv, ...variables].some((word) => word.includes("\0"))) {
      throw new Failure("command_invalid", "A command or a variable cannot hold a NUL character. Take it out.");
    }
    this.quotas.spare.adjust();
    const key = keyOf(call, program.folder);
    const pool = this.#pools.get(key) ?? new LeasePool(this.#deps, probed.backend, call);
    // The map is kept in the order of use.
    this.#pools.delete(key);
    this.#makeRoom(call.caller.root);
    this.#pools.set(key, pool);
    return pool.start(call, program);
  }

  /** Hides from a long-lived command what a new one could not read. False if it cannot, or if it has a `folder`. */
  async masksHold(command: Command): Promise<boolean> {
    return this.#pools.get(keyOf(command.call))?.masksHold(command) ?? false;
  }

  /** The network in which a program listens on this port: that of the caller's own commands, or else of a sub-grant's. */
  async serving({ id }: Caller, port: number): Promise<Network | undefined> {
    // A pack's command has a folder, and may hold a secret.
    const pools = [...this.#pools].flatMap(([key, pool]) => (key === keyOf(pool) ? [pool] : [])).reverse();
    const own = pools.filter(({ caller }) => caller.id === id);
    const below = pools.filter(({ caller }) => caller.id.startsWith(`${id}>`));
    for (const network of [...own, ...below].flatMap(({ networks }) => networks)) {
      if (await network.serves(port)) return network;
    }
    return undefined;
  }

  /** Resolves once the leases that are no longer allowed are gone. Idle ones end here too. */
  async review(): Promise<void> {
    for (const [key, pool] of this.#pools) if (pool.idle) this.#evict(key, pool);
    await Promise.all([...this.#pools.values()].map((pool) => pool.review()));
  }

  /** Ends the leases of a pinned key and its sub-grants, and empties their homes and temp folders at once. */
  reset(root: string): Promise<void> {
    const theirs = [...this.#pools.values()].filter(({ caller }) => caller.root === root);
    const ended = Promise.all(theirs.map((pool) => pool.end("your posture was reset")));
    return this.#scratch.empty(root, ended);
  }

  /** Ends the leases of a caller that will not come again, and removes its home and temp folder. */
  async release(caller: Caller): Promise<void> {
    const theirs = [...this.#pools].filter(([, pool]) => pool.caller.id === caller.id);
    for (const [key] of theirs) this.#pools.delete(key);
    await Promise.all(theirs.map(([, pool]) => pool.end("its call is over")));
    this.#scratch.forget(caller);
  }

  /** Where a caller's home and temp folders are on the host. */
  foldersOf({ root, id }: Caller): ReturnType<Scratch["foldersOf"]> {
    return this.#scratch.foldersOf(root, id);
  }

  /** The labels at and below a path may have changed. */
  relabelled(path: string): void {
    for (const pool of this.#pools.values()) pool.relabelled(path);
  }

  async close(): Promise<void> {
    this.#closed = true;
    await Promise.all([...this.#pools.values()].map((pool) => pool.end(SERVICE_STOPPED)));
  }

  #makeRoom(root: string): void {
    const theirs = [...this.#pools].filter(([, { caller }]) => caller.root === root);
    const atShare = theirs.length >= MAX_POOLS_PER_KEY;
    if (!atShare && this.#pools.size < MAX_POOLS) return;
    // Only a key that has more sandboxes gives one up to another, and a key that has none always gets one.
    const all = [...this.#pools];
    const held = ({ caller }: LeasePool): number => all.filter(([, other]) => other.caller.root === caller.root).length;
    const larger = all.filter(([, pool]) => held(pool) > theirs.length).sort(([, a], [, b]) => held(b) - held(a));
    const spare = [...(atShare ? [] : larger), ...theirs].find(([, { busy }]) => !busy);
    if (!spare && theirs.length === 0) return;
    const who = atShare
      ? `Your key and its sub-grants have commands running in ${MAX_POOLS_PER_KEY} sandboxes`
      : `All ${MAX_POOLS} sandboxes are in use`;
    if (!spare) throw new Failure("leases_too_many", `${who}. Try again later.`);
    this.#evict(...spare);
  }

  #evict(key: string, pool: LeasePool): void {
    this.#pools.delete(key);
    void pool.end("it was idle");
  }
}
