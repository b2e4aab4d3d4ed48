import type { ChildProcess } from "node:child_process";
import type { Readable } from "node:stream";
import { attempt, Failure } from "../../lib/errors.ts";
import type { Backend, Launched, RunningSandbox, SandboxSpec } from "../backend.ts";
import type { View } from "../view.ts";
import { preamble } from "./supervisor.ts";

const START_MS = 60_000;
const MAX_LINE = 1000;
const ANSWER_MS = 1000;

/** The service's end of a sandbox's first process, a bash called the supervisor: it sends orders, and reads answers. */
export class Shell {
  /** Resolves when no process is left in it. */
  readonly gone: Promise<void>;
  /** Gives the supervisor's process id, once it takes orders. */
  readonly ready: Promise<number>;
  readonly #child: ChildProcess;
  readonly #started: Launched["started"];
  #segments: Promise<number> | undefined;
  #takeSegments: (bytes: number) => void = () => {};

  constructor(
    backend: Backend,
    spec: Omit<SandboxSpec, "argv">,
    view: View,
    /** Finishes the file system and the network. Until it resolves, nothing in the sandbox starts another program. */
    prepare: (sandbox: RunningSandbox) => Promise<void>,
    answered: (id: number, status: string) => void,
  ) {
    const { child, started } = backend.launch({ ...spec, argv: ["bash", "--norc", "-s"] });
    this.#child = child;
    child.on("exit", () => this.#takeSegments(0));
    let [said, isUp] = ["", false];
    this.gone = new Promise((resolve) => child.on("exit", () => resolve()).on("error", () => child.pid ?? resolve()));
    this.#started = started;
    child.stderr?.on("data", (chunk) => (said = `${said}${chunk}`.slice(0, MAX_LINE)));
    const timer = setTimeout(() => this.kill(), START_MS);
    this.ready = new Promise<number>((resolve, reject) => {
      eachLine(child.stdout, (line) => {
        const [id, status = ""] = line.split(" ");
        if (status === "segments") return this.#takeSegments(Math.max(0, Number(id)) || 0);
        if (status === "up" && !isUp) {
          isUp = true;
          return void started
            .then((sandbox) =>
              sandbox ? prepare(sandbox) : Promise.reject(new Failure("sandbox_failed", "The sandbox did not start.")),
            )
            .then(() => this.send(preamble(view.limits)), reject);
        }
        if (status !== "ready") return answered(Number(id), status);
        void started.then((sandbox) => sandbox && resolve(sandbox.pid));
      });
      child.stderr?.on("close", () =>
        this.gone.then(() => reject(new Failure("sandbox_failed", `The sandbox did not start: ${said.trim()}`))),
      );
    }).finally(() => clearTimeout(timer));
    this.send("echo 0 up\n");
  }

  send(orders: string): void {
    this.#child.stdin?.write(orders);
  }

  /** The bytes in its System V shared memory. */
  systemV(): Promise<number> {
    this.#segments ??= new Promise<number>((resolve) => {
      this.#takeSegments = resolve;
      setTimeout(resolve, ANSWER_MS, 0).unref();
      this.send("segments\n");
    }).finally(() => (this.#segments = undefined));
    return this.#segments;
  }

  /** When a namespace's first process dies, the kernel ends all the others before the backend's own process exits. */
  async kill(): Promise<void> {
    const pid = (await this.#started)?.pid;
    // It may have just ended by itself.
    if (pid && this.#child.exitCode === null && this.#child.signalCode === null)
      attempt(() => process.kill(pid, "SIGKILL"));
    await this.gone;
  }
}

/** Unlike readline, this holds no more than one short line, whatever comes. */
function eachLine(stream: Readable | null, take: (line: string) => void): void {
  let rest = "";
  stream?.on("data", (chunk) => {
    const lines = `${rest}${chunk}`.split("\n");
    rest = (lines.pop() ?? "").slice(0, MAX_LINE);
    lines.forEach(take);
  });
}
