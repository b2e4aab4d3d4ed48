import { setImmediate as turn } from "node:timers/promises";
import { type Acting, allowed, Denied } from "../trust/effects.ts";
import { codeOf, Failure } from "../trust/errors.ts";
import { cappedAt, join, type Labels } from "../trust/labels.ts";
import { withinAny } from "../trust/paths.ts";
import type { Caller } from "../trust/scope.ts";
import type { Bubblewrap } from "./bubblewrap.ts";
import type { Command, Program, Setting } from "./command.ts";
import { refuseTracked } from "./git.ts";
import { layoutOf, masksOf } from "./layout.ts";
import { Lease } from "./lease.ts";
import type { Mount } from "./mounts.ts";
import type { Broker } from "./network.ts";
import { Quota, type Quotas } from "./quotas.ts";
import { type Found, Survey } from "./survey.ts";
import { systemMounts } from "./system.ts";
import { outermost, type View, viewOf, withdrawn } from "./view.ts";
import { caughtUp } from "./watch.ts";

const MOST_RUNNING = 16;
/** A start is given up when folders or the caller's standing keep changing under it. */
const MOST_TRIES = 4;
/** A lease ends when nothing has run in it for this long. */
const IDLE_MS = 15 * 60_000;

/** What a tenant needs of the sandbox as a whole. */
export interface Landlord {
  /** postern's home. */
  hidden: string;
  broker: Broker;
  quotas: Quotas;
  labels(): Labels;
  ownMounts(caller: Caller, shown: readonly string[]): Mount[];
  leaseFolder(): string;
}

/** One caller's leases: the present one, and earlier ones in which commands still run. */
export class Tenant {
  readonly #leases = new Set<Lease>();
  #present: { lease: Lease; key: string; intactAt?: Found[] } | undefined;
  #survey: { survey: Survey; key: string } | undefined;
  /** The latest call, which answers for a lease that has no command yet. */
  #call: Acting;
  #untracked: string | undefined;
  #queue: Promise<unknown> = Promise.resolve();
  #looking: Promise<Lease | undefined> | undefined;
  #waiting = 0;
  #parted = false;
  #used = performance.now();

  constructor(
    readonly landlord: Landlord,
    readonly bubblewrap: Bubblewrap,
    call: Acting,
  ) {
    this.#call = call;
  }

  get caller(): Caller {
    return this.#call.caller;
  }

  get busy(): boolean {
    return this.#waiting > 0 || [...this.#leases].some(({ running }) => running > 0);
  }

  get idle(): boolean {
    const unused = performance.now() - this.#used;
    if (this.busy || unused < IDLE_MS) return false;
    // What a command left in the background gets as long as the command itself could have taken.
    return !this.#present?.lease.inhabited || unused > this.#call.standing().scope.limits.time_s * 1000;
  }

  /** Starts go one at a time, so that calls which come together share a lease. */
  start(call: Acting, program: Program): Promise<Command> {
    this.#waiting++;
    const started = this.#queue.then(() => this.#start(call, program)).finally(() => this.#waiting--);
    this.#queue = started.catch(() => {});
    return started;
  }

  async #start(call: Acting, program: Program): Promise<Command> {
    this.#call = call;
    if ([...this.#leases].reduce((sum, { running }) => sum + running, 0) >= MOST_RUNNING) {
      const next = "Wait for one with job_read, or end one with job_cancel.";
      throw new Failure("commands_too_many", `You have ${MOST_RUNNING} commands running. ${next}`);
    }
    for (let tries = 1; ; tries++) {
      try {
        return await this.#try(call, program);
      } catch (error) {
        if (codeOf(error) !== "sandbox_failed" || tries === MOST_TRIES) throw error;
        this.#survey?.survey.close();
      }
    }
  }

  async #try(call: Acting, program: Program): Promise<Command> {
    await caughtUp();
    allowed(call.peek(program.effect));
    const standing = call.standing();
    const view = viewOf(standing);
    const survey = this.#surveyOf(view);
    const found = await survey.look();
    const masks = masksOf(view, found);
    this.#untracked = await refuseTracked(this.bubblewrap, outermost(view.read), masks, this.#untracked);
    // A sub-grant shares a posture that may lie above its clearance. Its commands see nothing of that part.
    const label = join(survey.visible, cappedAt(view.clearance, standing.seen));
    const setting = { view, masks, label };
    const lease = await this.#leaseFor(setting, found, program);
    const intact = await lease.prepare(program);
    // Nothing waits from here on, so a taint comes either before these checks or after the command can be ended.
    allowed(call.peek(program.effect));
    call.signal.throwIfAborted();
    if (withdrawn(view, call.standing()) || !intact || lease.ending) {
      throw new Failure(
        "sandbox_failed",
        "Your folders or your grant changed while the sandbox was starting. Try again.",
      );
    }
    const command = lease.run(call, program, { ...setting, parted: this.#parted });
    this.#parted = false;
    this.#used = performance.now();
    void command.ended.then(() => {
      this.#used = performance.now();
      this.#drain();
    });
    return command;
  }

  /** Those who ask before a look begins share it. Each has waited for its record, so one more turn catches up. */
  async masksHold(command: Command): Promise<boolean> {
    if (!this.#looking) {
      this.#looking = this.#queue.then(async () => {
        await turn();
        this.#looking = undefined;
        const view = viewOf(this.#call.standing());
        const found = await this.#surveyOf(view).look();
        const present = this.#present;
        if (present?.key !== JSON.stringify([view, masksOf(view, found)])) return undefined;
        // A mask falls off only when a name changes, and reading the mounts costs as much as a call.
        if (present.intactAt === found ? present.lease.ending : !present.lease.intact) return undefined;
        present.intactAt = found;
        return present.lease;
      });
      this.#queue = this.#looking.catch(() => {});
    }
    const lease = await this.#looking.catch(() => undefined);
    return lease !== undefined && [...lease.commands.values()].includes(command);
  }

  #surveyOf({ read, toolFolders, clearance, taint }: View): Survey {
    const labels = this.landlord.labels();
    const key = JSON.stringify([read, toolFolders, clearance, taint]);
    if (this.#survey?.key === key && this.#survey.survey.sight.labels === labels) return this.#survey.survey;
    this.#survey?.survey.close();
    // The system folders are too large to search, except where one of the operator's rules points into them.
    const system = systemMounts().flatMap(({ kind, at }) => (kind === "read" ? [at] : []));
    const ruled = labels.bases.filter((base) => withinAny(system, base));
    const survey = new Survey(outermost([...read, ...toolFolders, ...ruled]), {
      labels,
      hides: (label) => {
        const { denial, taints } = this.#call.peek({ kind: "see", what: "a file", label });
        if (denial && denial.code !== "not_cleared") throw new Denied(denial);
        return taints || denial !== undefined;
      },
    });
    this.#survey = { survey, key };
    return survey;
  }

  async #leaseFor(setting: Setting, found: readonly Found[], { folder }: Program): Promise<Lease> {
    const { view, masks } = setting;
    // Protected files are left out: a repository that a command has just made is its own to configure or remove.
    const key = JSON.stringify([view, masks]);
    if (this.#present?.key === key && this.#present.lease.intact) return this.#present.lease;
    this.#parted ||= this.#present?.lease.inhabited === true;
    this.#present = undefined;
    await this.#drain();
    const { landlord, bubblewrap, caller } = this;
    const own = landlord.ownMounts(caller, [...view.read, ...view.toolFolders]);
    if (folder) own.push({ kind: "read", ...folder });
    const layout = layoutOf(view, found, own, landlord.hidden);
    const { broker } = landlord;
    const lease = new Lease({
      ...setting,
      bubblewrap,
      broker,
      layout,
      folder: landlord.leaseFolder(),
      author: caller.name,
      quota: new Quota(landlord.quotas, bubblewrap, this.#call),
    });
    this.#leases.add(lease);
    this.#present = { lease, key };
    void lease.gone.then(() => this.#leases.delete(lease));
    try {
      await lease.start();
    } catch (error) {
      await lease.end("it did not start");
      throw error;
    }
    return lease;
  }

  #drain(): Promise<unknown> {
    const drained = [...this.#leases].filter((lease) => lease !== this.#present?.lease && lease.running === 0);
    return Promise.all(drained.map((lease) => lease.end("it was replaced")));
  }

  /** Resolves once the leases that are no longer allowed are gone. */
  async review(): Promise<void> {
    const reviews = [...this.#leases].map((lease) => {
      const denials = [...lease.commands.values()].map(({ call, effect }) => call.peek(effect).denial);
      const denied = denials.find((denial) => denial)?.reason.replace(/\.$/, "");
      const why = lease.ending ?? denied ?? withdrawn(lease.plan.view, this.#call.standing());
      return why && lease.end(why);
    });
    await Promise.all(reviews);
  }

  async end(why: string): Promise<void> {
    // A survey that is closed in the middle of a look would report too little.
    this.#queue = this.#queue.then(() => this.#survey?.survey.close());
    await Promise.all([...this.#leases].map((lease) => lease.end(why)));
  }
}
