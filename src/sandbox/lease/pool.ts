import type { SecretFiles } from "../../home/secret-files.ts";
import { codeOf, Failure, messageOf } from "../../lib/errors.ts";
import { caughtUp } from "../../lib/fs/watch.ts";
import { Mutex } from "../../lib/mutex.ts";
import { outermost } from "../../lib/paths.ts";
import { allowed, type CallContext, Denied } from "../../trust/effects.ts";
import { cappedAt, join, type LabelSource, type Level } from "../../trust/labels/labels.ts";
import type { Caller } from "../../trust/scope.ts";
import type { Backend } from "../backend.ts";
import type { Command, Program, Setting } from "../command.ts";
import { ConfigCopy } from "../guard/config-copy.ts";
import type { Guard } from "../guard/guard.ts";
import { layoutOf } from "../layout.ts";
import { LeaseQuota, type Quotas } from "../limits/quotas.ts";
import { gitConfigFor } from "../masks/git.ts";
import { type Found, MaskScanner } from "../masks/scanner.ts";
import type { Mount } from "../mounts.ts";
import { isInSystem } from "../system.ts";
import type { EtcCopy } from "../toolchains/etc.ts";
import { type View, viewOf, withdrawn } from "../view.ts";
import { Lease } from "./lease.ts";
import type { Broker, Network } from "./network.ts";

const MAX_RUNNING = 16;
/** A start is given up when folders or the caller's grant or posture keep changing under it. */
const MAX_TRIES = 4;
/** A lease ends when nothing has run in it for this long. */
const IDLE_MS = 15 * 60_000;

/** What a pool needs of the sandbox as a whole. */
export interface SandboxDeps {
  /** postern's home. */
  hidden: string;
  broker: Broker;
  quotas: Quotas;
  secretFiles?: SecretFiles;
  guard: Guard;
  /** The sockets in all grants of the device. */
  grantedSockets(): readonly string[];
  labels: LabelSource;
  taintAt(): Level;
  ownMounts(caller: Caller): Mount[];
  etc(): Promise<EtcCopy | undefined>;
  leaseFolder(): string;
  copiesFolder(caller: Caller): string;
}

/** Whether a lease can take another command. It first adds any missing masks: mounts that hide labelled files. */
async function isReusable(lease: Lease): Promise<boolean> {
  try {
    return lease.intact && (await lease.masks.update());
  } catch (error) {
    await lease.end(`a labelled file could not be masked (${messageOf(error)})`);
    throw error;
  }
}

/** One caller's leases (long-lived sandboxes): the current one, and earlier ones in which commands still run. */
export class LeasePool {
  readonly #leases = new Set<Lease>();
  #current: { lease: Lease; key: string; intactAt?: Found[] } | undefined;
  #scanner: { scanner: MaskScanner; key: string } | undefined;
  /** The latest call. The gate is asked in its name about a lease that has no command yet. */
  #call: CallContext;
  readonly #mutex = new Mutex();
  #checking: Promise<Lease | undefined> | undefined;
  #waiting = 0;
  /** The last lease was replaced while processes were in it, which the next command is told. */
  #leftProcesses = false;
  #used = performance.now();

  constructor(
    readonly deps: SandboxDeps,
    readonly backend: Backend,
    call: CallContext,
  ) {
    this.#call = call;
  }

  get caller(): Caller {
    return this.#call.caller;
  }

  /** The networks of its leases, newest first. */
  get networks(): Network[] {
    return [...this.#leases].flatMap(({ network }) => network ?? []).reverse();
  }

  get busy(): boolean {
    return this.#waiting > 0 || [...this.#leases].some(({ running }) => running > 0);
  }

  get idle(): boolean {
    const unused = performance.now() - this.#used;
    if (this.busy || unused < IDLE_MS) return false;
    // What a command left in the background gets as long as the command itself could have taken.
    return !this.#current?.lease.hasProcesses || unused > this.#call.callerState().scope.limits.time_s * 1000;
  }

  /** Starts go one at a time, so that calls which come together share a lease. */
  start(call: CallContext, program: Program): Promise<Command> {
    this.#waiting++;
    return this.#mutex.run(() => this.#start(call, program)).finally(() => this.#waiting--);
  }

  async #start(call: CallContext, program: Program): Promise<Command> {
    this.#call = call;
    if ([...this.#leases].reduce((sum, { running }) => sum + running, 0) >= MAX_RUNNING) {
      const next = "Wait for one with job_read, or end one with job_cancel.";
      throw new Failure("commands_too_many", `You have ${MAX_RUNNING} commands running. ${next}`);
    }
    for (let tries = 1; ; tries++) {
      try {
        return await this.#try(call, program);
      } catch (error) {
        if (codeOf(error) !== "sandbox_failed" || tries === MAX_TRIES) throw error;
        this.#scanner?.scanner.close();
      }
    }
  }

  async #try(call: CallContext, program: Program): Promise<Command> {
    allowed(call.peek(program.effect));
    const callerState = call.callerState();
    const view = viewOf(callerState);
    await this.#prepareLabels(view, true);
    const scanner = this.#scannerFor(view);
    const lease = await this.#leaseFor(view, scanner, program);
    // The output may hold anything that the caller has read. A sub-grant shares its parent's posture, but has
    // itself read nothing above its own clearance.
    const label = join(scanner.visible, cappedAt(view.clearance, callerState.seen));
    const setting: Setting = { view, label, masks: () => lease.masks.current, advice: scanner.sight.labels.advice };
    const earlier = this.networks.filter((network) => network !== lease.network);
    await lease.network?.relay(earlier);
    const prepared = await lease.prepare(program, callerState.scope.hosts[0] ?? []);
    const intact = prepared && (earlier.length === 0 || lease.intact);
    // Nothing awaits from here on, so a taint either fails these checks, or finds the command running and ends it.
    allowed(call.peek(program.effect));
    call.signal.throwIfAborted();
    if (withdrawn(view, call.callerState()) || !intact || lease.ending) {
      throw new Failure(
        "sandbox_failed",
        "Your folders or your grant changed while the sandbox was starting. Try again.",
      );
    }
    lease.addFiles(program.files);
    const redactor = this.deps.secretFiles?.redactorOf(call.caller.root);
    const command = lease.run(call, program, { ...setting, redactor, isInNewLease: this.#leftProcesses });
    command.lingers = () => [...this.#leases].some(({ hasCommandProcesses }) => hasCommandProcesses);
    this.#leftProcesses = false;
    this.#used = performance.now();
    void command.ended.then(() => {
      this.#used = performance.now();
      this.#endUnused();
    });
    return command;
  }

  /** Brings the masks of a long-lived command up to date. Returns false if it needs a new sandbox for that. */
  async masksHold(command: Command): Promise<boolean> {
    // Callers that arrive before the next check starts share its result.
    this.#checking ??= this.#mutex.run(async () => {
      await caughtUp();
      this.#checking = undefined;
      const view = viewOf(this.#call.callerState());
      await this.#prepareLabels(view, true);
      const [current, scanner] = [this.#current, this.#scannerFor(view)];
      if (current?.key !== JSON.stringify(view) || current.lease.plan.scanner !== scanner) return undefined;
      const found = await scanner.look();
      // A mount is lost only when a file is renamed or removed, so the costly check is skipped if none was.
      const holds = current.intactAt === found ? !current.lease.ending : await isReusable(current.lease);
      current.intactAt = holds ? found : undefined;
      return holds ? current.lease : undefined;
    });
    const lease = await this.#checking.catch(() => undefined);
    return lease !== undefined && [...lease.commands.values()].includes(command);
  }

  /** The labels at and below a path may have changed. */
  relabelled(path: string): void {
    for (const scanner of this.#scanners()) scanner.relabelled(path);
  }

  #scanners(): Set<MaskScanner> {
    return new Set([
      ...[...this.#leases].map(({ plan }) => plan.scanner),
      ...(this.#scanner ? [this.#scanner.scanner] : []),
    ]);
  }

  #closeIfUnused(scanner: MaskScanner | undefined): void {
    if (scanner && !this.#scanners().has(scanner)) scanner.close();
  }

  #prepareLabels({ read }: View, poll: boolean): Promise<void> {
    return this.deps.labels.prepare(this.caller.root, read, { poll });
  }

  #scannerFor({ read, toolFolders, clearance, taint, secretFiles }: View): MaskScanner {
    const labels = this.deps.labels.for(this.caller.root, read);
    // The system folders are too large to search, except where one of the operator's rules points into them.
    const ruled = labels.rules.map(({ base }) => base).filter(isInSystem);
    const key = JSON.stringify([read, toolFolders, clearance, taint, secretFiles, ruled, this.deps.taintAt()]);
    if (this.#scanner?.key === key) return this.#scanner.scanner;
    const before = this.#scanner?.scanner;
    const scanner = new MaskScanner(outermost([...read, ...toolFolders, ...ruled]), {
      labels: this.deps.secretFiles?.opened(labels, this.caller.root, secretFiles) ?? labels,
      hides: (label) => {
        const { denial, taints } = this.#call.peek({ kind: "see", what: "a file", label });
        if (denial && denial.code !== "not_cleared") throw new Denied(denial);
        return taints || denial !== undefined;
      },
    });
    this.#scanner = { scanner, key };
    this.#closeIfUnused(before);
    return scanner;
  }

  async #leaseFor(view: View, scanner: MaskScanner, { folder }: Program): Promise<Lease> {
    // The key omits read-only files such as git hooks, so a caller can configure or remove a repository it just made.
    const key = JSON.stringify(view);
    const current =
      this.#current?.key === key && this.#current.lease.plan.scanner === scanner ? this.#current.lease : undefined;
    if (current && (await isReusable(current))) return current;
    this.#leftProcesses ||= this.#current?.lease.hasProcesses === true;
    this.#current = undefined;
    await this.#endUnused();
    const { deps, backend, caller } = this;
    const etc = await deps.etc();
    const own = deps.ownMounts(caller);
    if (folder) own.push({ kind: "read", ...folder });
    const [found, gitConfig] = await Promise.all([scanner.look(), gitConfigFor(caller.name, view.start ?? "/")]);
    const copyOf = (gitDir: string) => new ConfigCopy(gitDir, deps.copiesFolder(caller), scanner.sight);
    const layout = layoutOf(view, found, own, deps.hidden, copyOf);
    const { broker, guard } = deps;
    const lease = new Lease({
      view,
      scanner,
      prepareLabels: () => this.#prepareLabels(view, false),
      backend,
      broker,
      layout,
      etc,
      folder: deps.leaseFolder(),
      caller,
      guard,
      gitConfig,
      grantedSockets: deps.grantedSockets,
      quota: new LeaseQuota(deps.quotas, backend, this.#call),
    });
    this.#leases.add(lease);
    for (const copy of layout.copies) guard.copies.add(copy);
    this.#current = { lease, key };
    void lease.gone.then(() => {
      this.#leases.delete(lease);
      guard.release(layout.copies);
      this.#closeIfUnused(scanner);
    });
    try {
      await lease.start();
    } catch (error) {
      await lease.end("it did not start");
      throw error;
    }
    return lease;
  }

  #endUnused(): Promise<unknown> {
    const unused = [...this.#leases].filter((lease) => lease !== this.#current?.lease && lease.running === 0);
    return Promise.all(unused.map((lease) => lease.end("it was replaced")));
  }

  /** Resolves once the leases that are no longer allowed are gone. */
  async review(): Promise<void> {
    const reviews = [...this.#leases].map((lease) => {
      const denials = [...lease.commands.values()].map(({ call, effect }) => call.peek(effect).denial);
      const denied = denials.find((denial) => denial)?.reason.replace(/\.$/, "");
      const why = lease.ending ?? denied ?? withdrawn(lease.plan.view, this.#call.callerState());
      if (why) return lease.end(why);
      return Promise.all([
        lease.masks.review(),
        lease.network?.intercept(this.#call.callerState().scope.hosts[0] ?? []),
      ]);
    });
    await Promise.all(reviews);
  }

  async end(why: string): Promise<void> {
    await Promise.all([...this.#leases].map((lease) => lease.end(why)));
    void this.#mutex.run(() => this.#scanner?.scanner.close());
  }
}
