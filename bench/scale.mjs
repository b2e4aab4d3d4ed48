// A fleet behind three hubs on three NATS servers: a call to all of its devices, a removal, and the loss of a hub.
// The hubs and the laptop are the real program. The devices share two processes: see scale-devices.mjs.
import assert from "node:assert/strict";
import { execFileSync, fork, spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { unpackProgram } from "../scripts/programs.mjs";
import { Nats } from "../test/rig/nats.js";
import { until } from "../test/rig/scratch.js";
import { bounded, mebibytesOf, millisecondsOf, reported } from "./measure.mjs";
import { BUNDLE, folder, Postern } from "./servers.mjs";

const here = (path) => fileURLToPath(new URL(path, import.meta.url));
const HUBS = ["hub1", "hub2", "hub3"];
const DEVICE_PROCESSES = 2;
const JOINS_PER_STEP = 100;
const IDLE_MS = 6000;
const PATIENCE_MS = 120_000;

/** In /proc, times are in hundredths of a second. `field` 11 is a process's own, and 13 that of its ended children. */
const cpuMsOf = (pid, field = 11) =>
  fs
    .readFileSync(`/proc/${pid}/stat`, "utf8")
    .split(") ")[1]
    .split(" ")
    .slice(field, field + 2)
    .reduce((sum, ticks) => sum + 10 * ticks, 0);

const total = (processes, of) => processes.reduce((sum, { pid }) => sum + of(pid), 0);

/** Gives a command a terminal as its input. It stays in this session, by which Linux shares out the processor. */
const AT_TERMINAL = `
import os, subprocess, sys, threading
keyboard, terminal = os.openpty()
def type_input():
    while line := os.read(0, 256): os.write(keyboard, line)
threading.Thread(target=type_input, daemon=True).start()
sys.exit(subprocess.call(sys.argv[1:], stdin=terminal, stderr=1))`;

/** Runs a command at a terminal, and types the passphrase. `onTyped` is called just before that. */
async function withPassphrase({ home }, args, onTyped) {
  const child = spawn("python3", ["-c", AT_TERMINAL, process.execPath, BUNDLE, "--home", home, ...args]);
  let screen = "";
  child.stdout.setEncoding("utf8").on("data", (text) => {
    screen += text;
    if (!/^(Passphrase of|Choose a passphrase|Type it again)/m.test(text)) return;
    onTyped?.();
    child.stdin.write("a passphrase for the benchmark\r");
  });
  assert.equal((await once(child, "close"))[0], 0, `postern ${args.join(" ")}: ${screen}`);
  return screen;
}

const invitationIn = (text) => /postern1\.[\w+.]+/.exec(text)[0];

async function startHubs(nats, laptop) {
  const start = async (name) => {
    const hub = new Postern();
    await hub.run("init");
    const config = { name, listen: { tls: "pinned" }, cluster: { nats: nats.urls } };
    fs.writeFileSync(`${hub.home}/config/postern.jsonc`, JSON.stringify(config));
    await hub.start();
    await until(() => hub.run("cluster", "status").catch(() => {}), PATIENCE_MS);
    return Object.assign(hub, { invitation: invitationIn(await hub.run("invite", "laptop", "--operator")) });
  };
  const hubs = await Promise.all(HUBS.map(start));
  for (const { invitation } of hubs) await withPassphrase(laptop, ["join", invitation]);
  return hubs;
}

/** Their homes are in memory, since real devices do not wait for each other's disks. */
function startDevices() {
  const [bundle, dir] = [`${folder()}/devices.mjs`, fs.mkdtempSync("/dev/shm/postern-bench-")];
  execFileSync(process.execPath, [here("../build/bundle.mjs"), here("scale-devices.mjs"), bundle]);
  const log = fs.openSync(`${bundle}.log`, "a");
  const children = Array.from({ length: DEVICE_PROCESSES }, () => fork(bundle, { stdio: ["ignore", log, log, "ipc"] }));
  const died = () => assert.fail(`The devices ended: ${fs.readFileSync(`${bundle}.log`, "utf8").slice(-2000)}`);
  for (const child of children) child.on("exit", died);
  const stop = () => {
    for (const child of children) child.off("exit", died).kill("SIGKILL");
    fs.rmSync(dir, { recursive: true, force: true, maxRetries: 5 });
  };
  process.on("exit", stop);
  /** Sends each process a request, and waits until all have carried it out. */
  const ask = (request, inputOf) =>
    Promise.all(
      children.map((child, index) => [child.send({ request, dir, ...inputOf(index) }), once(child, "message")][1]),
    );
  return { children, ask, stop };
}

export async function* scale({ scale, devices: count = 1000 * scale }) {
  const began = performance.now();
  const progress = (text) => console.error(`[${Math.round((performance.now() - began) / 1000)} s] ${text}`);
  progress("Starting NATS and the hubs");
  unpackProgram("nats-server", "nats-server", here("../test/programs/unpacked"), "usr/sbin");
  const nats = await Nats.start(folder());
  process.on("exit", () => nats.stop());
  const laptop = new Postern();
  const fleet = (...args) => withPassphrase(laptop, ["fleet", ...args]);
  const hubs = await startHubs(nats, laptop);
  const [hubProcesses, natsProcesses] = [hubs.map(({ child }) => child), nats.nodes.map((node) => node.process)];

  progress("Making the fleet");
  await fleet("create", "bench", "--hub", HUBS.join(), "--as", "ann");
  await new Postern().run("join", invitationIn(await fleet("add", "lost")));
  const invitation = invitationIn(await fleet("invite", "--tags", "all-of-them", "--uses", String(count)));
  for (const name of ["ann", "lost"]) await fleet("grant", name, "--to", "@all", "--tools", "whoami");
  const emptyMiB = total(hubProcesses, mebibytesOf);

  const devices = startDevices();
  const joinMs = await millisecondsOf(async () => {
    for (let from = 0; from < count; from += JOINS_PER_STEP) {
      progress(`Enrolling: ${from} of ${count} are linked`);
      const names = Array.from({ length: Math.min(JOINS_PER_STEP, count - from) }, (_, at) => `device${from + at}`);
      const share = (index) => names.filter((_, at) => at % DEVICE_PROCESSES === index);
      await devices.ask("join", (index) => ({ invitation, hubs: HUBS, names: share(index) }));
    }
  });
  yield reported(`Enrolling ${count} devices`, "s", joinMs / 1000);

  progress("Idling");
  const idleFrom = total(hubProcesses, cpuMsOf);
  await sleep(IDLE_MS);
  const idleCpuMs = total(hubProcesses, cpuMsOf) - idleFrom;
  const [hubMiB, natsMiB] = [hubProcesses, natsProcesses].map((processes) => total(processes, mebibytesOf));
  yield reported("The hubs' CPU for each idle device", "ms/s", idleCpuMs / (IDLE_MS / 1000) / count);
  yield reported("The hubs' memory for each device", "KiB", ((hubMiB - emptyMiB) * 1024) / count);
  yield reported("The memory of one hub", "MiB", hubMiB / hubs.length);
  yield reported("The memory of one NATS server", "MiB", natsMiB / natsProcesses.length);

  /** A call that fails anywhere has missed its target, however soon it ended. */
  async function timeCall() {
    progress("Calling all");
    const started = performance.now();
    const outcomes = JSON.parse(await laptop.run("call", "@all", "whoami", "--json").catch(({ stdout }) => stdout));
    const failed = outcomes.filter(({ status }) => status !== "ok");
    assert.equal(outcomes.length, count);
    if (failed.length > 0) progress(`${failed.length} calls failed, such as: ${JSON.stringify(failed[0])}`);
    return failed.length > 0 ? Infinity : (performance.now() - started) / 1000;
  }
  yield reported("The first call to all, which pins them on the laptop", "s", await timeCall());
  const cpuNow = () => [cpuMsOf(process.pid, 13), total(hubProcesses, cpuMsOf), total(devices.children, cpuMsOf)];
  const cpuFrom = cpuNow();
  yield bounded(`A call to all of ${count} devices behind three hubs`, "s", await timeCall(), 10);
  const [laptopMs, hubMs, deviceMs] = cpuNow().map((ms, index) => (ms - cpuFrom[index]) / count);
  yield reported("CPU for each device called: on the laptop", "ms", laptopMs);
  yield reported("CPU for each device called: on the hubs", "ms", hubMs);
  yield reported("CPU for each device called: on the device", "ms", deviceMs);

  progress("Removing a person");
  let typed;
  const reached = devices.ask("removed", () => ({ name: "lost" })).then(() => performance.now());
  await withPassphrase(laptop, ["fleet", "remove", "lost"], () => (typed = performance.now()));
  yield bounded(`A removal reaches all ${count}`, "s", ((await reached) - typed) / 1000, 5);
  yield reported("Each has confirmed it to the laptop", "s", (performance.now() - typed) / 1000);

  progress("Killing a hub and the NATS leader");
  const leader = await nats.leader();
  hubs[0].child.kill("SIGKILL");
  const moveMs = await millisecondsOf(() => Promise.all([leader.kill(), devices.ask("left", () => ({ hub: "hub1" }))]));
  yield bounded("All are linked again after a hub and the NATS leader are killed", "s", moveMs / 1000, 15);
  yield reported("A call to all, right after that", "s", await timeCall());

  progress("Stopping");
  devices.stop();
  await Promise.all([nats.stop(), ...hubs.slice(1).map((hub) => hub.stop())]);
}
