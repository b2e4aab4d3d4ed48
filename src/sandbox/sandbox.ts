import type { Home } from "../home/home.ts";
import type { Acting } from "../trust/effects.ts";
import { Failure } from "../trust/errors.ts";
import type { LabelSource, Level } from "../trust/labels.ts";
import type { Caller } from "../trust/scope.ts";
import { probe } from "./bubblewrap.ts";
import { type Command, type Program, SERVICE_STOPPED } from "./command.ts";
import type { Broker } from "./network.ts";
import { Quotas } from "./quotas.ts";
import { Scratch } from "./scratch.ts";
import { type Landlord, Tenant } from "./tenant.ts";

const MOST_TENANTS = 64;
/** One pinned key can make any number of sub-grants. */
const MOST_TENANTS_FOR_A_KEY = 16;
/** After a failed probe, the operator may apply the remedy without a restart. */
const REPROBE_MS = 5000;

const keyOf = (call: Acting, folder?: Program["folder"]): string => JSON.stringify([call.caller.id, folder]);

/** Runs programs for callers, each in its caller's lease. */
export class Sandbox {
  readonly quotas: Quotas;
  readonly #tenants = new Map<string, Tenant>();
  readonly #landlord: Landlord;
  readonly #home: Home;
  #scratchMade: Scratch | undefined;
  #probed: ReturnType<typeof probe> | undefined;
  #closed = false;

  constructor(home: Home, labels: LabelSource, taintAt: () => Level, broker: Broker) {
    this.#home = home;
    const callers = () => [...this.#tenants.values()].map(({ caller }) => caller);
    this.quotas = new Quotas(home.dir, () => this.#scratch);
    this.#landlord = {
      quotas: this.quotas,
      hidden: home.dir,
      broker,
      labels,
      taintAt,
      ownMounts: (caller) => this.#scratch.mountsFor(caller, callers()),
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

  /** Starts a program with the folders, hosts and variables of `call.standing()`, in the lease of `call.caller.id`. */
  async start(call: Acting, program: Program): Promise<Command> {
    const probed = await this.#probe();
    if (probed.fault !== undefined) throw new Failure("sandbox_unavailable", probed.fault);
    if (this.#closed) throw new Failure("sandbox_unavailable", "The service is stopping. Try again once it is back.");
    if (
      [...program.argv, ...Object.entries({ ...call.standing().scope.env, ...program.env }).flat()]
        .join()
        .includes("\0")
    ) {
      throw new Failure("command_invalid", "A command or a variable cannot hold a NUL character. Take it out.");
    }
    this.quotas.spare.adjust();
    const key = keyOf(call, program.folder);
    const tenant = this.#tenants.get(key) ?? new Tenant(this.#landlord, probed.bubblewrap, call);
    // The map is kept in the order of use.
    this.#tenants.delete(key);
    this.#makeRoom(call.caller.root);
    this.#tenants.set(key, tenant);
    return tenant.start(call, program);
  }

  /** Gives a long-lived command the masks that a new one would get, if it can. Only for one started without `folder`. */
  async masksHold(command: Command): Promise<boolean> {
    return this.#tenants.get(keyOf(command.call))?.masksHold(command) ?? false;
  }

  /** Resolves once the leases that are no longer allowed are gone. Idle ones end here too. */
  async review(): Promise<void> {
    for (const [key, tenant] of this.#tenants) if (tenant.idle) this.#evict(key, tenant);
    await Promise.all([...this.#tenants.values()].map((tenant) => tenant.review()));
  }

  /** Ends the leases of a pinned key and its sub-grants, and empties their homes and temp folders at once. */
  reset(root: string): Promise<void> {
    const theirs = [...this.#tenants.values()].filter(({ caller }) => caller.root === root);
    const ended = Promise.all(theirs.map((tenant) => tenant.end("your posture was reset")));
    return this.#scratch.empty(root, ended);
  }

  /** Ends the leases of a caller that will not come again, and removes its home and temp folder. */
  async release(caller: Caller): Promise<void> {
    const theirs = [...this.#tenants].filter(([, tenant]) => tenant.caller.id === caller.id);
    for (const [key] of theirs) this.#tenants.delete(key);
    await Promise.all(theirs.map(([, tenant]) => tenant.end("its call is over")));
    this.#scratch.forget(caller);
  }

  /** The labels at and below a path may have changed. */
  relabelled(path: string): void {
    for (const tenant of this.#tenants.values()) tenant.relabelled(path);
  }

  async close(): Promise<void> {
    this.#closed = true;
    await Promise.all([...this.#tenants.values()].map((tenant) => tenant.end(SERVICE_STOPPED)));
  }

  #makeRoom(root: string): void {
    const theirs = [...this.#tenants].filter(([, { caller }]) => caller.root === root);
    const atShare = theirs.length >= MOST_TENANTS_FOR_A_KEY;
    if (!atShare && this.#tenants.size < MOST_TENANTS) return;
    // Only a key that has more sandboxes gives one up to another, and a key that has none always gets one.
    const all = [...this.#tenants];
    const held = ({ caller }: Tenant): number => all.filter(([, other]) => other.caller.root === caller.root).length;
    const larger = all.filter(([, tenant]) => held(tenant) > theirs.length).sort(([, a], [, b]) => held(b) - held(a));
    const spare = [...(atShare ? [] : larger), ...theirs].find(([, { busy }]) => !busy);
    if (!spare && theirs.length === 0) return;
    const who = atShare
      ? `Your key and its sub-grants have commands running in ${MOST_TENANTS_FOR_A_KEY} sandboxes`
      : `All ${MOST_TENANTS} sandboxes are in use`;
    if (!spare) throw new Failure("leases_too_many", `${who}. Try again later.`);
    this.#evict(...spare);
  }

  #evict(key: string, tenant: Tenant): void {
    this.#tenants.delete(key);
    void tenant.end("it was idle");
  }
}
