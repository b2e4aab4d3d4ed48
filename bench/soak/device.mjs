// A device in a throwaway folder, driven through the built bundle.
import { execFileSync, spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import net from "node:net";
import os from "node:os";
import path from "node:path";
import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { newKey } from "../signed-client.mjs";
import { Caller, keyIn } from "./caller.mjs";

const BUNDLE = fileURLToPath(new URL("../../build/postern.mjs", import.meta.url));
const PATIENCE_MS = 120_000;

const cleanups = [];
export const atEnd = (cleanup) => void cleanups.push(cleanup);

export async function cleanUp() {
  for (const cleanup of cleanups.splice(0).reverse()) await cleanup();
}

/** Runs this program again in a mount namespace of its own, where no other program sees what it mounts. */
export function inOwnMounts() {
  if (process.env.POSTERN_OWN_MOUNTS === String(process.ppid)) return;
  const env = { ...process.env, POSTERN_OWN_MOUNTS: process.pid };
  const again = ["setpriv", "--pdeathsig", "KILL", ...process.argv];
  const { status, error } = spawnSync("unshare", ["--map-root-user", "--mount", ...again], { env, stdio: "inherit" });
  if (error) console.error(`This needs Linux, with unshare from util-linux: ${error.message}`);
  process.exit(status ?? 1);
}

/** Returns the function that unmounts it. */
export function mount(...args) {
  execFileSync("mount", args);
  const unmount = () => spawnSync("umount", ["--lazy", args.at(-1)]);
  atEnd(unmount);
  return unmount;
}

export function folder(files = {}) {
  const dir = fs.realpathSync(fs.mkdtempSync(path.join(os.tmpdir(), "postern-soak-")));
  atEnd(() => fs.rmSync(dir, { recursive: true, force: true, maxRetries: 5 }));
  for (const [name, content] of Object.entries(files)) {
    fs.mkdirSync(path.dirname(path.join(dir, name)), { recursive: true });
    fs.writeFileSync(path.join(dir, name), content);
  }
  return dir;
}

export async function until(check) {
  for (const started = performance.now(); performance.now() - started < PATIENCE_MS; await sleep(10)) {
    const value = await check();
    if (value) return value;
  }
  throw new Error(`This never held: ${check}`);
}

export class Device {
  env = { PATH: process.env.PATH, HOME: folder() };
  nodeFlags = [];

  constructor(home = path.join(folder(), "home"), config = undefined) {
    this.home = home;
    if (!config) return;
    fs.mkdirSync(`${home}/config`, { recursive: true });
    fs.writeFileSync(`${home}/config/postern.jsonc`, JSON.stringify(config, null, 2));
  }

  /** `ended` resolves with its exit code and output, and `output` grows meanwhile. It dies with this process. */
  spawn(args, { input = "", wrapper = [] } = {}) {
    const command = [...wrapper, process.execPath, ...this.nodeFlags, BUNDLE, "--home", this.home, ...args];
    const child = spawn("setpriv", ["--pdeathsig", "KILL", ...command], { env: this.env, cwd: "/" });
    const output = { stdout: "", stderr: "" };
    for (const name in output)
      child[name].on("data", (piece) => Object.assign(output, { [name]: output[name] + piece }));
    child.stdin.on("error", () => {});
    if (input !== null) child.stdin.end(input);
    const ended = once(child, "close").then(([code]) => ({ code, ...output }));
    atEnd(() => child.kill("SIGKILL") && ended);
    return Object.assign(child, { output, ended });
  }

  run(...args) {
    return this.spawn(args).ended;
  }

  async ok(...args) {
    const { code, stdout, stderr } = await this.run(...args);
    if (code !== 0) throw new Error(`postern ${args.join(" ")}: ${stderr}`);
    return stdout;
  }

  /** On a free port. Resolves with nothing once it listens, or with how it ended. */
  async tryServe(port = 0) {
    const child = this.spawn(["serve", "--port", String(port)]);
    const listening = () => /listening on (\S+)\nkey/.exec(child.output.stdout)?.[1];
    this.process = child;
    await until(() => listening() || child.exitCode !== null);
    if (!listening()) return child.ended;
    this.url = listening();
    this.jwk = keyIn(`${this.home}/certs/device.key`).jwk;
  }

  async serve(port) {
    const failed = await this.tryServe(port);
    if (failed) throw new Error(`It did not start: ${failed.stderr}`);
    return this;
  }

  stop(signal = "SIGTERM") {
    this.process.kill(signal);
    return this.process.ended;
  }

  /** An operator's action, through the control socket, which saves starting a process. */
  async operate(action, input = {}) {
    const lock = `${this.home}/state/lock`;
    const socket = net.connect(`${lock}/${fs.readdirSync(lock).find((name) => name.endsWith(".sock"))}`);
    socket.write(`${JSON.stringify({ action, input })}\n`);
    const { output, failure } = JSON.parse((await text(socket)).trim().split("\n").at(-1));
    if (failure) throw new Error(`${action}: ${failure.message}`);
    return output;
  }

  async caller(name, flags, key = newKey()) {
    await this.operate("peerAdd", { name, key: key.jwk });
    await this.operate("grant", { name, flags });
    return new Caller(this, name, key);
  }

  async verifyJournal(tally) {
    const { code, stdout, stderr } = await this.run("journal", "verify", "--json");
    tally.holds(code === 0, "the journal verifies", stderr);
    tally.count("records verified", code === 0 ? JSON.parse(stdout).newest : 0);
  }

  /** The verdicts in its journal. */
  calls() {
    const dir = `${this.home}/state/journal`;
    return fs
      .readdirSync(dir)
      .filter((name) => name.endsWith(".jsonl"))
      .flatMap((name) => fs.readFileSync(`${dir}/${name}`, "utf8").split("\n").slice(0, -1))
      .map((line) => JSON.parse(line))
      .filter(({ kind }) => kind === "call");
  }
}
