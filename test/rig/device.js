// A whole device, driven through postern's command line as its operator would.
// Commands and the service run inside the test's process, unless they need one of their own.
import { spawn } from "node:child_process";
import { createPrivateKey } from "node:crypto";
import { once } from "node:events";
import fs from "node:fs";
import path from "node:path";
import { text } from "node:stream/consumers";
import { expect, inject } from "vitest";
import { Caller } from "./caller.js";
import { Clock } from "./clock.js";
import { BUNDLE, InProcess } from "./in-process.js";
import { atEnd, folder, until } from "./scratch.js";
import { keyPair } from "./signer.js";

export { BUNDLE };

let callers = 0;

export class Device {
  /** The environment of its commands. */
  env = { PATH: process.env.PATH, HOME: folder() };

  /** The time as its service and commands see it, unless they have a process of their own. */
  clock = new Clock();

  #ownProcess = false;

  /** A device with a key and this config, not yet serving. */
  static async create(config, home = path.join(folder(), "home")) {
    const device = new Device();
    device.home = home;
    await device.ok("init");
    if (config) device.configure(config);
    device.jwk = keyPair(createPrivateKey(fs.readFileSync(`${home}/certs/device.key`))).jwk;
    return device;
  }

  static async serving(config, env) {
    return (await Device.create(config)).serve(env);
  }

  /** As `serving`, in a real process, which a test can kill, pause or look at in /proc. */
  static async spawned(config, env) {
    return (await Device.create(config)).serve(env, { ownProcess: true });
  }

  /** Writes the config: an object, or the file's own text or bytes. */
  configure(config) {
    const content = config.constructor === Object ? JSON.stringify(config) : config;
    fs.writeFileSync(path.join(this.home, "config/postern.jsonc"), content);
  }

  /** Starts a command as a real process. `wrapper` is a command to run it under, such as `["prlimit", "--fsize=1000"]`. */
  spawn(args, { env, cwd, wrapper = [] } = {}) {
    const [program, ...rest] = [...wrapper, process.execPath, BUNDLE, ...args];
    const child = spawn(program, rest, { cwd, env: { ...this.env, POSTERN_HOME: this.home, ...env } });
    child.stdin.on("error", () => {});
    atEnd(() => child.kill("SIGKILL"));
    return child;
  }

  /** Node and other programs read the real environment, and postern becomes the user who owns the home. */
  #needsProcess({ env, cwd, wrapper } = {}) {
    const { PATH, HOME: _, ...others } = { ...this.env, ...env };
    const owner = fs.existsSync(this.home) ? fs.statSync(this.home).uid : process.getuid();
    const unusual = PATH !== process.env.PATH || Object.keys(others).length > 0 || owner !== process.getuid();
    return inject("realProcesses") || unusual || cwd !== undefined || wrapper !== undefined;
  }

  /** Starts a command: in this process if it can run here, and else as `spawn` does. */
  start(args, options = {}) {
    if (this.#needsProcess(options)) return this.spawn(args, options);
    const child = new InProcess(args, { ...this.env, POSTERN_HOME: this.home, ...options.env }, this.clock);
    atEnd(() => child.end());
    return child;
  }

  async run(args, { input = "", ...options } = {}) {
    const child = this.start(args, options);
    child.stdin.end(input);
    const [stdout, stderr, [code]] = await Promise.all([text(child.stdout), text(child.stderr), once(child, "close")]);
    return { code, stdout, stderr };
  }

  /** The output of a command that must succeed. */
  async ok(...args) {
    const { code, stdout, stderr } = await this.run(args);
    expect(code, `postern ${args.join(" ")}: ${stderr}${stdout}`).toBe(0);
    return stdout;
  }

  async json(...args) {
    return JSON.parse(await this.ok(...args, "--json"));
  }

  async journal(...flags) {
    return (await this.ok("journal", "--json", ...flags))
      .split("\n")
      .filter(Boolean)
      .map((line) => JSON.parse(line));
  }

  /** Serves on a free port. A restart keeps the port, and `ownProcess`. `log` collects its output. */
  async serve(env, { ownProcess = this.#ownProcess, ...options } = {}) {
    this.#ownProcess = ownProcess;
    const args = ["serve", "--port", this.url ? new URL(this.url).port : "0"];
    this.process = ownProcess ? this.spawn(args, { env, ...options }) : this.start(args, { env, ...options });
    this.log = "";
    const collect = (chunk) => {
      this.log += chunk;
    };
    for (const stream of [this.process.stdout, this.process.stderr]) stream.on("data", collect);
    this.url = await until(() => {
      if (this.process.exitCode !== null) throw new Error(`serve ended: ${this.log}`);
      return /listening on (\S+)\n/.exec(this.log)?.[1];
    });
    return this;
  }

  async stop(signal = "SIGTERM") {
    this.process.kill(signal);
    return (await once(this.process, "exit"))[0];
  }

  pin(name, jwk, ...flags) {
    return this.ok("peer", "add", name, "--key", path.join(folder({ key: JSON.stringify(jwk) }), "key"), ...flags);
  }

  /** A new pinned key with a grant of these flags. */
  async caller(...flags) {
    const caller = new Caller(this, `caller${++callers}`);
    await this.pin(caller.name, caller.jwk);
    await this.ok("grant", caller.name, ...flags);
    return caller;
  }

  /** A second device, pinned here as `name` with this grant, that knows this one as `gateway`. */
  async paired(name, ...flags) {
    const other = await Device.create();
    await Promise.all([this.pin(name, other.jwk), other.pin("gateway", this.jwk, "--url", this.url)]);
    await this.ok("grant", name, ...flags);
    return other;
  }
}
