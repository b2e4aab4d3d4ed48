import fs from "node:fs";
import os from "node:os";
import { PassThrough } from "node:stream";
import { setTimeout as sleep } from "node:timers/promises";
import { attempt, Failure } from "../../lib/errors.ts";
import { makeFolder } from "../../lib/fs/files.ts";
import { caughtUp } from "../../lib/fs/watch.ts";
import { MIB } from "../../lib/machine.ts";
import { within } from "../../lib/paths.ts";
import type { CallContext } from "../../trust/effects.ts";
import type { Caller } from "../../trust/scope.ts";
import type { Backend, RunningSandbox } from "../backend.ts";
import { Command, type Ending, type Program, SERVICE_STOPPED, type Setting } from "../command.ts";
import type { Guard } from "../guard/guard.ts";
import { RM } from "../guard/removals.ts";
import { LeaseWatch } from "../guard/watch.ts";
import type { Layout } from "../layout.ts";
import type { LeaseQuota } from "../limits/quotas.ts";
import { linkedIn, Masks, masksIn } from "../masks/masks.ts";
import type { MaskScanner } from "../masks/scanner.ts";
import { type Mount, misplaced, mountTable, rowsOf } from "../mounts.ts";
import { INSIDE, variablesOf } from "../system.ts";
import { type EtcCopy, etcMounts, passwdFile } from "../toolchains/etc.ts";
import type { View } from "../view.ts";
import { type Broker, Network } from "./network.ts";
import { Pipes } from "./pipes.ts";
import { processesOf, readsTerminal } from "./processes.ts";
import { NAME_SERVER } from "./resolver.ts";
import { Shell } from "./shell.ts";
import { FIRST_ID, order } from "./supervisor.ts";

/** Finished commands are kept, because the connections of their background processes are journaled under them. */
const MAX_REMEMBERED = 64;
/** If a command's processes are not gone by then, the whole lease goes. */
const KILL_MS = 10_000;
/** How often a lasting command that has gone into the background is looked for. */
const DAEMON_POLL_MS = 500;
/** Before Linux 5.14, RLIMIT_NPROC counts all of a user's processes, and not those of one sandbox. */
const [KERNEL_MAJOR = 0, KERNEL_MINOR = 0] = os.release().split(/\D/, 2).map(Number);
const NPROC_IS_PER_SANDBOX = KERNEL_MAJOR > 5 || (KERNEL_MAJOR === 5 && KERNEL_MINOR >= 14);

export interface LeasePlan {
  view: View;
  scanner: MaskScanner;
  /** Brings the labels of files up to date. */
  prepareLabels(): Promise<void>;
  backend: Backend;
  broker: Broker;
  layout: Layout;
  etc: EtcCopy | undefined;
  /** A folder that does not exist yet, for the lease's own files. */
  folder: string;
  caller: Caller;
  guard: Guard;
  /** The part of git's system-wide config that does not change. */
  gitConfig: string;
  grantedSockets(): readonly string[];
  quota: LeaseQuota;
}

/** One running sandbox. Its commands share their files, processes and loopback. */
export class Lease {
  readonly commands = new Map<number, Command>();
  /** Resolves when its processes and files are gone. */
  readonly gone: Promise<void>;
  /** Why it is ending. */
  ending: string | undefined;
  readonly masks: Masks;
  /** Absent if its commands may have no network. */
  readonly network: Network | undefined;
  readonly #shell: Shell;
  readonly #pipes: Pipes;
  /** What to do on each answer, other than an exit code, from the supervisor: the shell that starts the commands. */
  readonly #expected = new Map<string, () => void>();
  /** Commands that have exited, and whose use of resources is still being checked. */
  readonly #exiting = new Set<number>();
  /** Commands that run until the last of their processes has ended. */
  readonly #lasting = new Set<number>();
  /** Absent until it has started, and if it can write no granted folder. */
  #watch: LeaseWatch | undefined;
  #next = FIRST_ID;
  #pid = 0;
  /** Its mounts at the start, without the masks (the mounts that hide labelled files). */
  #base = "";

  constructor(readonly plan: LeasePlan) {
    const { folder, view, layout } = plan;
    makeFolder(folder);
    fs.writeFileSync(`${folder}/hosts`, `127.0.0.1 localhost ${os.hostname()}\n::1 localhost\n`);
    fs.writeFileSync(`${folder}/resolv.conf`, `nameserver ${NAME_SERVER}\nsearch .\n`);
    fs.writeFileSync(`${folder}/rm`, RM, { mode: 0o755 });
    fs.writeFileSync(`${folder}/passwd`, passwdFile(attempt(() => fs.readFileSync("/etc/passwd", "utf8")) ?? ""));
    const mounts: Mount[] = [
      { kind: "read", at: INSIDE.lease, from: folder },
      { kind: "read", at: INSIDE.null, from: "/dev/null" },
      ...["hosts", "resolv.conf", "passwd", "gitconfig"].map(
        (name): Mount => ({ kind: "link", at: `/etc/${name}`, to: `${INSIDE.lease}/${name}` }),
      ),
      { kind: "link", at: `${INSIDE.bin}/rm`, to: `${INSIDE.lease}/rm` },
      { kind: "link", at: "/etc/mtab", to: "/proc/self/mounts" },
      ...layout.mounts,
    ];
    mounts.unshift(...etcMounts(plan.etc, mounts));
    const sharedMemoryBytes = Math.ceil(Math.min(plan.quota.limits.memory_mb * MIB, os.totalmem()));
    this.masks = new Masks({
      ...{ folder, layout, gitConfig: plan.gitConfig, scanner: plan.scanner, prepare: plan.prepareLabels },
      grantedSockets: plan.grantedSockets,
      table: () => this.#mountsNow(),
      isActive: () => this.#base !== "" && !this.ending && (this.running > 0 || this.hasProcesses),
      signal: (name, pids) => this.#shell.send(order("kill", `-${name}`, ...pids)),
      note: (text) => this.commands.forEach((command) => void (command.running && command.notes.add(text))),
      end: (why) => void this.end(why),
    });
    this.#pipes = new Pipes(folder);
    this.network = view.shut ? undefined : new Network(plan.broker, this.commands, view.loopback);
    this.#shell = new Shell(
      plan.backend,
      { mounts, sharedMemoryBytes },
      view,
      async (sandbox) => void (await Promise.all([this.network?.start(sandbox), this.#finishMounts(sandbox)])),
      (id, status) => {
        if (/^\d+$/.test(status)) return void this.#exited(id, { code: Number(status) });
        const command = this.commands.get(id);
        if (command && status.startsWith("pid="))
          command.ancestor ??= { sandbox: this.#pid, pid: Number(status.slice(4)) };
        this.#expected.get(`${id} ${status}`)?.();
        this.#expected.delete(`${id} ${status}`);
      },
    );
    this.gone = this.#shell.gone.then(() => this.#release());
  }

  /** Waits until it takes commands. */
  async start(): Promise<void> {
    await this.#shell.ready;
    await this.plan.quota.start(this, this.#pid);
    const { guard, caller, layout, scanner } = this.plan;
    if (layout.write.length === 0 || this.ending) return;
    this.#watch = new LeaseWatch(guard, {
      ...{ caller, layout, scanner, masks: this.masks, pid: this.#pid },
      table: () => this.#mountsNow(),
      commands: () => [...this.commands.values()],
    });
  }

  /** Completes the file system, checks it against the plan, and adds the masks. */
  async #finishMounts(sandbox: RunningSandbox): Promise<void> {
    this.#pid = sandbox.pid;
    const { checked, folders } = this.plan.layout;
    const error = await sandbox.finishMounts();
    const path = misplaced(
      [...checked, { kind: "empty", at: INSIDE.hidden }],
      folders,
      this.#mountsNow(),
      mountTable("self"),
    );
    if (path)
      throw new Failure("sandbox_failed", `${path} changed while the sandbox was starting. Try again. ${error}`.trim());
    this.masks.attach(sandbox);
    await this.masks.update();
    this.#base = this.#baseNow();
  }

  systemV(): Promise<number> {
    return this.#shell.systemV();
  }

  /** Whether it still has the mounts that it started with, masks aside. The kernel drops one whose file is replaced. */
  get intact(): boolean {
    return !this.ending && this.#baseNow() === this.#base;
  }

  #baseNow(): string {
    const rows = rowsOf(this.#mountsNow());
    const added = new Set([...masksIn(rows).keys(), ...linkedIn(rows)]);
    return JSON.stringify(rows.filter(({ at }) => !added.has(at) && !within(INSIDE.hidden, at)));
  }

  #mountsNow(): string {
    try {
      return mountTable(this.#pid);
    } catch {
      this.ending ??= "its sandbox ended";
      return "";
    }
  }

  /** Whether any process is in it other than the supervisor. */
  get hasProcesses(): boolean {
    return attempt(() => fs.readdirSync(`/proc/${this.#pid}/root/proc`).filter(Number).length > 1) ?? false;
  }

  /** As `hasProcesses`, without the supervisor's own children. Only a command's processes have a limit on locks. */
  get hasCommandProcesses(): boolean {
    const proc = `/proc/${this.#pid}/root/proc`;
    const isCommand = (pid: string) =>
      attempt(() => /locks +\d/.test(fs.readFileSync(`${proc}/${pid}/limits`, "utf8")));
    return attempt(() => fs.readdirSync(proc).some((pid) => Number(pid) > 1 && isCommand(pid))) ?? false;
  }

  get running(): number {
    return [...this.commands.values()].filter(({ running }) => running).length;
  }

  /** Does all the waiting that `run` would need, and says whether the lease stayed intact meanwhile. */
  async prepare({ piped, terminal }: Program, hosts: string[]): Promise<boolean> {
    await this.#watch?.settle();
    const waited = (await Promise.all([this.plan.quota.prepare(), this.network?.intercept(hosts)])).includes(true);
    if (this.#pipes.free >= (piped || terminal ? 3 : 1)) return !waited || this.intact;
    await this.#pipes.makeMore().catch((error) => this.ending ?? Promise.reject(error));
    return this.intact;
  }

  run(call: CallContext, { argv, effect, env, piped, terminal, lasting }: Program, setting: Setting): Command {
    const id = this.#next++;
    const { view } = this.plan;
    const output = this.#pipes.open("out");
    const input = piped || terminal ? this.#pipes.open("in") : undefined;
    const errors = piped ? this.#pipes.open("out") : undefined;
    const streams = { output: output.stream, errors: errors?.stream, input: input && new PassThrough() };
    if (input) {
      // A named pipe forgets what was written if it is closed before the other end is open.
      this.#expected.set(`${id} open`, () => {
        input.unlink();
        streams.input?.pipe(input.stream);
      });
      output.stream.on("close", () => terminal && input.stream.destroy());
    }
    if (lasting) this.#lasting.add(id);
    const command = new Command(call, effect, { ...setting, network: this.network }, streams, {
      terminate: () => this.#shell.send(order("signal", id, "TERM")),
      kill: () => this.#kill(id),
      readsTerminal: () => readsTerminal(this.#pid, id),
    });
    const oldest = [...this.commands].find(([, { running }]) => !running);
    if (oldest && this.commands.size >= MAX_REMEMBERED) this.commands.delete(oldest[0]);
    this.commands.set(id, command);
    const proxy = this.network?.variables(command.token);
    // If the gate allowed the line by its programs' names, those must not resolve to the caller's own programs.
    const own = effect.unjudged === true && !call.callerState().scope.commands;
    const variables = Object.entries({ ...variablesOf(view.toolFolders, own), ...proxy, ...view.env, ...env });
    const files = [input?.inside ?? "/dev/null", output.inside, (errors ?? output).inside];
    command.allowance = this.plan.quota.begin(call);
    const { processes, fileBytes } = command.allowance;
    const limits = [NPROC_IS_PER_SANDBOX ? processes : "", fileBytes === undefined ? "" : Math.ceil(fileBytes / 1024)];
    const words = [
      ...files,
      view.start ?? INSIDE.home,
      INSIDE.home,
      ...limits,
      ...variables.map((pair) => pair.join("=")),
    ];
    this.#shell.send(order("run", id, ...words, "--", ...argv));
    this.masks.started();
    this.#watch?.started(command);
    // The exit code normally comes before the pipe closes. If not, the command killed the shell that reports it.
    output.stream.on("end", () => caughtUp().then(() => this.#exited(id, { code: 137 })));
    return command;
  }

  /** Adds read-only files for its commands. One that is there already stays, since a process may be reading it. */
  addFiles(files: Program["files"] = {}): void {
    for (const [name, content] of Object.entries(files)) {
      if (!fs.existsSync(`${this.plan.folder}/${name}`)) fs.writeFileSync(`${this.plan.folder}/${name}`, content);
    }
  }

  /** Resolves when every process in it is gone. */
  async end(why: string): Promise<void> {
    this.ending ??= why;
    this.network?.close();
    await this.#shell.kill();
    await this.gone;
  }

  async #exited(id: number, ending: Ending): Promise<void> {
    // All that it wrote is in the pipe by now, and is read in these turns of the event loop.
    await caughtUp();
    if (!this.commands.get(id)?.running || this.#exiting.has(id)) return;
    this.#exiting.add(id);
    while (this.#lasting.has(id) && !this.ending && !(await processesOf(this.#pid, id).next()).done)
      await sleep(DAEMON_POLL_MS, undefined, { ref: false });
    this.#lasting.delete(id);
    await Promise.all([this.plan.quota.settle(), this.#watch?.settle(this.commands.get(id))]);
    this.#exiting.delete(id);
    if (!this.ending) this.commands.get(id)?.exited(ending);
  }

  async #kill(id: number): Promise<void> {
    const timer = setTimeout(() => this.end("a command in the same sandbox would not end"), KILL_MS);
    this.#shell.send(order("end", id));
    await Promise.race([this.gone, new Promise<void>((resolve) => this.#expected.set(`${id} gone`, resolve))]);
    clearTimeout(timer);
    await this.#watch?.settle(this.commands.get(id));
  }

  async #release(): Promise<void> {
    this.plan.quota.close();
    this.masks.close();
    this.ending ??= "its sandbox ended";
    this.network?.close();
    await Promise.all([caughtUp(), this.#watch?.close()]);
    for (const command of this.commands.values())
      command.exited({ stopped: this.ending, interrupted: this.ending === SERVICE_STOPPED });
    this.#pipes.close();
    await fs.promises.rm(this.plan.folder, { recursive: true, force: true }).catch(() => {});
  }
}
