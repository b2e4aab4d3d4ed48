import type net from "node:net";
import type { Readable, Writable } from "node:stream";
import { type Redactor, StreamRedactor } from "../lib/redactor.ts";
import type { CallContext, Effect } from "../trust/effects.ts";
import { randomId } from "../trust/keys.ts";
import type { Label } from "../trust/labels/labels.ts";
import type { Dialler, Network } from "./lease/network.ts";
import { isHeldBelow } from "./lease/socket-table.ts";
import type { Allowance } from "./limits/quotas.ts";
import type { Found } from "./masks/scanner.ts";
import type { View } from "./view.ts";

const MAX_REFUSALS = 5;
/** How long a command has to tidy up after SIGTERM. */
const GRACE_MS = 1000;

/** Why commands end when the service does. */
export const SERVICE_STOPPED = "the service stopped";

/** What to run. */
export interface Program {
  argv: readonly string[];
  /** What the gate allowed. It is asked again at each review. */
  effect: Effect;
  /** Added to the grant's variables. They appear in no process's arguments. */
  env?: Record<string, string>;
  /** Read-only files for it, by their names in the lease's own folder. A name always has the same content. */
  files?: Record<string, string>;
  /** One more read-only folder, which may lie in postern's home. Choose `at` under /run. */
  folder?: { from: string; at: string };
  /** Gives it a stdin, and keeps stderr apart from stdout. */
  piped?: boolean;
  /** It relays a terminal, so it gets a stdin. */
  terminal?: boolean;
  /** It runs until the last of its processes has ended, and not only the first. */
  lasting?: boolean;
  /** It is a connector's server, which outlasts the calls that it answers. */
  isServer?: boolean;
}

export interface Ending {
  /** 128 plus the signal's number, if a signal ended it. */
  code?: number;
  /** Why postern ended it, in words that follow "because". */
  stopped?: string;
  /** The service is stopping. */
  interrupted?: boolean;
}

/** The conditions that a command runs under. */
export interface Setting {
  view: View;
  /** The masks of its sandbox at this moment. */
  masks(): readonly Found[];
  /** Why a path is labelled, where that is not by a rule. */
  advice?(path: string): string | undefined;
  /** Absent if it has no network. */
  network?: Pick<Network, "names" | "fault">;
  /** Knows the credentials in the secret files that it can read. */
  redactor?: Redactor;
  /** The label of all that it can read. */
  label: Label;
  /** It is the first command in a new sandbox, and earlier processes are still in the old one. */
  isInNewLease?: boolean;
  /** It runs outside any sandbox, so `view` does not bind it. */
  onHost?: boolean;
}

/** A program that runs in a lease, which is a caller's long-lived sandbox. It blocks unless its output is read. */
export class Command implements Dialler {
  readonly token = randomId();
  /** Connections that the gate refused it. */
  readonly refusals = new Set<string>();
  /** What postern did to it while it ran. */
  readonly notes = new Set<string>();
  /** Its limits. Absent for a command that runs on the host. */
  allowance: Allowance | undefined;
  /** Resolves when its first process has exited. What that left in the background goes on. */
  ended: Promise<Ending>;
  /** Whether its caller's sandboxes still hold a process that a command started. */
  lingers = (): boolean => false;
  /** What it changed in the granted folders, once it has ended. */
  changes: string | undefined;
  running = true;
  /** The host's id of its sandbox, and the sandbox's id of the process from which its own descend. */
  ancestor: { sandbox: number; pid: number } | undefined;
  /** A change that it made was put back, so it has not succeeded, whatever its own exit code. */
  isOverruled = false;
  #finish: (ending: Ending) => void = () => {};
  #stopped: string | undefined;
  #exited: () => void = () => {};

  constructor(
    readonly call: CallContext,
    readonly effect: Effect,
    readonly setting: Setting,
    readonly streams: { output: Readable; errors?: Readable; input?: Writable },
    readonly tree: { terminate(): void; kill(): Promise<void>; readsTerminal?(): Promise<boolean | undefined> },
  ) {
    this.ended = new Promise((resolve) => {
      this.#finish = (ending) => {
        this.running = false;
        resolve(ending);
      };
    });
  }

  readonly refused = (text: string): void => {
    if (this.refusals.size < MAX_REFUSALS) this.refusals.add(text);
  };

  /** Passes on its output, without the credentials of secret files. The last of it comes as the command ends. */
  onOutput(take: (chunk: Buffer) => void): void {
    const redactor = this.setting.redactor && new StreamRedactor(this.setting.redactor);
    const pass = (chunk: Buffer): void => void (chunk.length > 0 && take(chunk));
    this.streams.output.on("data", (chunk: Buffer) => pass(redactor?.push(chunk) ?? chunk));
    if (redactor) void this.ended.then(() => pass(redactor.end()));
  }

  async holds({ remotePort = 0, localPort = 0 }: net.Socket): Promise<boolean> {
    const { ancestor } = this;
    return !!ancestor && (await isHeldBelow(ancestor.sandbox, ancestor.pid, remotePort, localPort)) && this.running;
  }

  /** Called by the lease when the process exits. */
  exited(ending: Ending): void {
    if (this.#stopped) this.#exited();
    else this.#finish(this.isOverruled && ending.code === 0 ? { code: 1 } : ending);
  }

  /** Ends it and every process that it started. Resolves when they are gone. */
  async stop(why: string): Promise<void> {
    if (this.running && !this.#stopped) {
      this.#stopped = why;
      this.tree.terminate();
      await new Promise<void>((resolve) => {
        this.#exited = resolve;
        setTimeout(resolve, GRACE_MS).unref();
      });
      await this.tree.kill();
      this.#finish({ stopped: why, interrupted: why === SERVICE_STOPPED });
    }
    await this.ended;
  }
}
