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
import { descendantsOf, isRunning, isUnstarted } from "./processes.mjs";

const BUNDLE = fileURLToPath(new URL("../../build/postern.mjs", import.meta.url));
const PATIENCE_MS = 120_000;
const SETTLE_MS = 2000;
const PTY = "import os, pty, sys; sys.exit(os.waitstatus_to_exitcode(pty.spawn(sys.argv[1:])))";
export const PASSPHRASE = "a throwaway passphrase";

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
  const { status, error } = spawnSync("unshare", ["--map-root-user", "--mount", "--uts", ...again], {
    env,
    stdio: "inherit",
  });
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

/** Each path in a folder, with its mode and a file's text. */
export const treeOf = (work) =>
  fs
    .readdirSync(work, { recursive: true })
    .sort()
    .map((name) => {
      const stat = fs.lstatSync(`${work}/${name}`);
      return [name, stat.mode, stat.isFile() && fs.readFileSync(`${work}/${name}`, "utf8")];
    });

/** Takes all the room on a file system, with the file `filler`. */
export function fill(volume) {
  try {
    for (const piece = Buffer.alloc(2 ** 20); ; ) fs.appendFileSync(`${volume}/filler`, piece);
  } catch (error) {
    if (error.code !== "ENOSPC") throw error;
  }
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

  /** As `ok`, at a terminal where the passphrase is typed. */
  async okAtTerminal(...args) {
    const child = this.spawn(args, { wrapper: ["python3", "-c", PTY], input: null });
    let typed = 0;
    child.stdout.on("data", () => {
      const asked = child.output.stdout.match(/(Choose a passphrase|Type it again|Passphrase of .*):/g)?.length;
      for (; typed < asked; typed++) child.stdin.write(`${PASSPHRASE}\r`);
    });
    const { code, stdout } = await child.ended;
    if (code !== 0) throw new Error(`postern ${args.join(" ")}: ${stdout}`);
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

  /** Every process of the service's must go with it. bubblewrap's own start has a gap, which is counted. */
  async kill(tally) {
    const descendants = descendantsOf(this.process.pid);
    await this.stop("SIGKILL");
    const settled = performance.now() + SETTLE_MS;
    await until(() => descendants.every((pid) => !isRunning(pid) || (isUnstarted(pid) && performance.now() > settled)));
    for (const pid of descendants.filter(isUnstarted)) {
      process.kill(Number(pid), "SIGKILL");
      tally.count("bubblewraps left asleep, with nothing started");
    }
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

  records() {
    const dir = `${this.home}/state/journal`;
    return fs
      .readdirSync(dir)
      .filter((name) => name.endsWith(".jsonl"))
      .flatMap((name) => fs.readFileSync(`${dir}/${name}`, "utf8").split("\n").slice(0, -1))
      .map((line) => JSON.parse(line));
  }

  /** The verdicts in its journal. */
  calls() {
    return this.records().filter(({ kind }) => kind === "call");
  }
}
