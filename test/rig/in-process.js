// Runs postern's command line inside the test's process, which saves starting Node and compiling for each command.
// Each run has its own `process`, standard streams, home folder and clock. Files, sockets and child processes are real.
import { EventEmitter, once } from "node:events";
import fs from "node:fs";
import http from "node:http";
import { createRequire } from "node:module";
import os from "node:os";
import { PassThrough } from "node:stream";
import timers from "node:timers/promises";
import { fileURLToPath, pathToFileURL } from "node:url";
import vm from "node:vm";
import threads from "node:worker_threads";
import { timeFunctions } from "./clock.js";

const built = (name) => fileURLToPath(new URL(`../../build/${name}`, import.meta.url));

export const BUNDLE = built("postern.mjs");

const nodeRequire = createRequire(BUNDLE);

const extending = (base, own) => Object.create(base, Object.getOwnPropertyDescriptors(own));

const needsProcess = (what) => {
  throw new Error(`${what} needs a real process. Use Device.spawned() or device.spawn().`);
};

let compiled;

/** One copy of postern's modules. It serves one run at a time, which is `running`. */
class Program {
  /** Its pools of connections, which are emptied when a run ends. */
  agents = [];
  workers = [];

  constructor(running) {
    this.running = running;
    const { agents, workers } = this;
    const { sleep, ...time } = timeFunctions(() => this.running);
    const own = new Proxy(process, {
      get: (_, name) => (name in this.running.process ? this.running.process : process)[name],
      set: (_, name, value) => Reflect.set(this.running.process, name, value),
    });
    class Agent extends http.Agent {
      constructor(options) {
        agents.push(super(options));
      }
    }
    class Worker extends threads.Worker {
      constructor(...args) {
        workers.push(super(...args));
      }
    }
    const modules = {
      worker_threads: { ...threads, Worker },
      process: own,
      http: { ...http, Agent },
      os: { ...os, homedir: () => own.env.HOME },
      "timers/promises": { ...timers, setTimeout: sleep },
    };
    const scope = {
      ...time,
      module: { exports: {} },
      process: own,
      require: (name) => modules[name.replace(/^node:/, "")] ?? nodeRequire(name),
      // The HTTP server's library replaces Request and Response, which the build therefore looks up here.
      global: extending(globalThis, { Request, Response, crypto }),
      bundleUrl: pathToFileURL(BUNDLE).href,
    };
    const filename = built("in-process.cjs");
    compiled ??= vm.compileFunction(fs.readFileSync(filename, "utf8"), Object.keys(scope), { filename });
    compiled(...Object.values(scope));
    this.run = scope.module.exports.run;
  }
}

/** Copies whose last command returned. Loading the modules anew costs more than most commands do. */
const idle = [];

/** One run of `postern ARGS`, with the part of a `ChildProcess` that can be had without a process. */
export class InProcess extends EventEmitter {
  stdin = new PassThrough();
  stdout = new PassThrough();
  stderr = new PassThrough();
  exitCode = null;
  #signals = new EventEmitter();
  #signalled = false;
  #program;

  constructor(args, env, clock) {
    super();
    const started = clock.elapsed();
    const { stdin, stdout, stderr } = this;
    Object.assign(this, { clock, spawnargs: [process.execPath, BUNDLE, ...args] });
    this.process = {
      ...{ argv: this.spawnargs, env, stdin, stdout, stderr, exitCode: undefined },
      ...Object.fromEntries(["on", "once", "off"].map((name) => [name, this.#signals[name].bind(this.#signals)])),
      ...Object.fromEntries(["setuid", "setgid", "setgroups"].map((name) => [name, () => needsProcess(name)])),
      exit: (code) => this.#exit(code),
      uptime: () => (clock.elapsed() - started) / 1000,
    };
    const program = idle.pop() ?? new Program(this);
    this.#program = Object.assign(program, { running: this });
    program.run(args).then(() => {
      // Work that it left behind would go on as part of the next run.
      if (!this.ended && !this.#signalled && !clock.holds(this) && program.workers.length === 0) idle.push(program);
      this.#exit();
    });
  }

  get ended() {
    return this.exitCode !== null;
  }

  get pid() {
    return needsProcess("A process id");
  }

  /** Delivers a signal that the program handles. */
  kill(signal = "SIGTERM") {
    this.#signalled = true;
    if (!this.ended && !this.#signals.emit(signal, signal)) needsProcess(signal);
  }

  /** Stops it, if it still runs, and resolves once it has ended. */
  async end() {
    if (this.ended) return;
    const ended = once(this, "exit");
    if (!this.#signals.emit("SIGTERM", "SIGTERM")) this.#exit(1);
    await ended;
  }

  #exit(code = this.process.exitCode ?? 0) {
    if (this.ended) return;
    this.exitCode = code;
    this.clock.release(this);
    for (const agent of this.#program.agents) agent.destroy();
    for (const worker of this.#program.workers) worker.removeAllListeners().terminate();
    this.#program = undefined;
    for (const stream of [this.stdout, this.stderr]) stream.end().write = () => true;
    setImmediate(() => {
      this.emit("exit", code);
      this.emit("close", code);
    });
  }
}
