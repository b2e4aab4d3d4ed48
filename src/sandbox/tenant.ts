import { caughtUp } from "../home/watch.ts";
import { type Acting, allowed, Denied } from "../trust/effects.ts";
import { codeOf, Failure, messageOf } from "../trust/errors.ts";
import { cappedAt, join, type LabelSource, type Level } from "../trust/labels.ts";
import { outermost } from "../trust/paths.ts";
import type { Caller } from "../trust/scope.ts";
import type { Bubblewrap } from "./bubblewrap.ts";
import type { Command, Program, Setting } from "./command.ts";
import { layoutOf } from "./layout.ts";
import { Lease } from "./lease.ts";
import type { Mount } from "./mounts.ts";
import type { Broker } from "./network.ts";
import { Quota, type Quotas } from "./quotas.ts";
import { type Found, Survey } from "./survey.ts";
import { isInSystem } from "./system.ts";
import { type View, viewOf, withdrawn } from "./view.ts";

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
  labels: LabelSource;
  taintAt(): Level;
  ownMounts(caller: Caller): Mount[];
  leaseFolder(): string;
}

/** Whether a lease can take another command, once it has the masks that are new. */
async function isFit(lease: Lease): Promise<boolean> {
  try {
    return lease.intact && (await lease.masks.update());
  } catch (error) {
    await lease.end(`a labelled file could not be masked (${messageOf(error)})`);
    throw error;
  }
}

/** One caller's leases: the present one, and earlier ones in which commands still run. */
export class Tenant {
  readonly #leases = new Set<Lease>();
  #present: { lease: Lease; key: string; intactAt?: Found[] } | undefined;
  #survey: { survey: Survey; key: string } | undefined;
  /** The latest call, which answers for a lease that has no command yet. */
  #call: Acting;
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
    allowed(call.peek(program.effect));
    const standing = call.standing();
    const view = viewOf(standing);
    await this.#prepareLabels(view, true);
    const survey = this.#surveyOf(view);
    const lease = await this.#leaseFor(view, survey, program);
    // A sub-grant shares a posture that may lie above its clearance. Its commands see nothing of that part.
    const label = join(survey.visible, cappedAt(view.clearance, standing.seen));
    const setting: Setting = { view, label, masks: () => lease.masks.current, advice: survey.sight.labels.advice };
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

  /** Brings the masks of a long-lived command up to date. Returns false if it needs a new sandbox for that. */
  async masksHold(command: Command): Promise<boolean> {
    // Callers that arrive before the next check starts share its result.
    if (!this.#looking) {
      this.#looking = this.#queue.then(async () => {
        await caughtUp();
        this.#looking = undefined;
        const view = viewOf(this.#call.standing());
        await this.#prepareLabels(view, true);
        const [present, survey] = [this.#present, this.#surveyOf(view)];
        if (present?.key !== JSON.stringify(view) || present.lease.plan.survey !== survey) return undefined;
        const found = await survey.look();
        // A mask falls off only when a name changes, and reading the mounts costs as much as a call.
        const holds = present.intactAt === found ? !present.lease.ending : await isFit(present.lease);
        present.intactAt = holds ? found : undefined;
        return holds ? present.lease : undefined;
      });
      this.#queue = this.#looking.catch(() => {});
    }
    const lease = await this.#looking.catch(() => undefined);
    return lease !== undefined && [...lease.commands.values()].includes(command);
  }

  /** The labels at and below a path may have changed. */
  relabelled(path: string): void {
    for (const survey of this.#surveys()) survey.relabelled(path);
  }

  #surveys(): Set<Survey> {
    return new Set([
      ...[...this.#leases].map(({ plan }) => plan.survey),
      ...(this.#survey ? [this.#survey.survey] : []),
    ]);
  }

  #closeIfUnused(survey: Survey | undefined): void {
    if (survey && !this.#surveys().has(survey)) survey.close();
  }

  #prepareLabels({ read }: View, poll: boolean): Promise<void> {
    return this.landlord.labels.prepare(this.caller.root, read, { poll });
  }

  #surveyOf({ read, toolFolders, clearance, taint }: View): Survey {
    const labels = this.landlord.labels.for(this.caller.root, read);
    // The system folders are too large to search, except where one of the operator's rules points into them.
    const ruled = labels.rules.map(({ base }) => base).filter(isInSystem);
    const key = JSON.stringify([read, toolFolders, clearance, taint, ruled, this.landlord.taintAt()]);
    if (this.#survey?.key === key) return this.#survey.survey;
    const before = this.#survey?.survey;
    const survey = new Survey(outermost([...read, ...toolFolders, ...ruled]), {
      labels,
      hides: (label) => {
        const { denial, taints } = this.#call.peek({ kind: "see", what: "a file", label });
        if (denial && denial.code !== "not_cleared") throw new Denied(denial);
        return taints || denial !== undefined;
      },
    });
    this.#survey = { survey, key };
    this.#closeIfUnused(before);
    return survey;
  }

  async #leaseFor(view: View, survey: Survey, { folder }: Program): Promise<Lease> {
    // Protected files are left out: a repository that a command has just made is its own to configure or remove.
    const key = JSON.stringify(view);
    const present =
      this.#present?.key === key && this.#present.lease.plan.survey === survey ? this.#present.lease : undefined;
    if (present && (await isFit(present))) return present;
    this.#parted ||= this.#present?.lease.inhabited === true;
    this.#present = undefined;
    await this.#drain();
    const { landlord, bubblewrap, caller } = this;
    const own = landlord.ownMounts(caller);
    if (folder) own.push({ kind: "read", ...folder });
    const layout = layoutOf(view, await survey.look(), own, landlord.hidden);
    const { broker } = landlord;
    const lease = new Lease({
      view,
      survey,
      prepareLabels: () => this.#prepareLabels(view, false),
      bubblewrap,
      broker,
      layout,
      folder: landlord.leaseFolder(),
      author: caller.name,
      quota: new Quota(landlord.quotas, bubblewrap, this.#call),
    });
    this.#leases.add(lease);
    this.#present = { lease, key };
    void lease.gone.then(() => {
      this.#leases.delete(lease);
      this.#closeIfUnused(survey);
    });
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
      return why ? lease.end(why) : lease.masks.review();
    });
    await Promise.all(reviews);
  }

  async end(why: string): Promise<void> {
    this.#queue = this.#queue.then(() => this.#survey?.survey.close());
    await Promise.all([...this.#leases].map((lease) => lease.end(why)));
  }
}
