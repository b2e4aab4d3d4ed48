// SIGKILL at random moments, under writes, commands, tasks and taints from several callers.
import fs from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { Device, folder, until } from "./device.mjs";

const MAX_STEPS = 2000;
const contentOf = (name) => `${name}\n`.repeat(500);

export default async function kills(tally) {
  const work = folder({ "customers/q3.csv": "a customer\n", "sources/none": "" });
  const device = await new Device(undefined, {
    labels: [{ path: `${work}/customers`, level: "confidential" }],
  }).serve();
  const flags = { role: "coder", write: [work], mode: "auto", clearance: "confidential" };
  const [writer, runner, sender, reader] = await Promise.all(
    ["writer", "runner", "sender", "reader"].map((name) => device.caller(name, flags)),
  );
  /** What the device has acknowledged. */
  const told = { files: [], calls: [], tasks: [], taint: false };
  let [made, answered] = [0, 0];

  async function call(caller, kind, tool, argumentsFor) {
    const name = `${kind}-${++made}.txt`;
    const result = await caller.call(tool, argumentsFor(name));
    tally.holds(result.ok, `${tool} works after a kill`, result);
    told.files.push(name);
    told.calls.push(result.id);
    tally.count(`acknowledged ${kind}s`);
  }
  const write = () => call(writer, "write", "file_write", (path) => ({ path, content: contentOf(path) }));
  /** Of a command's arguments, the journal keeps only files that exist. So the command copies one. */
  const command = () =>
    call(runner, "command", "shell_exec", (name) => {
      fs.writeFileSync(`${work}/sources/${name}`, "");
      return { command: `cp sources/${name} .` };
    });
  async function task(returnImmediately) {
    const path = `task-${++made}.txt`;
    const { id, status, error } = await sender.send(
      "file_write",
      { path, content: contentOf(path) },
      returnImmediately,
    );
    if (error?.message.includes("tasks under way")) return;
    told.tasks.push({ id, state: status.state });
    if (status.state === "TASK_STATE_COMPLETED") told.files.push(path);
    tally.count("acknowledged tasks");
  }
  async function taint() {
    const result = await reader.call("file_read", { path: "customers/q3.csv" });
    told.taint ||= result.ok;
    told.calls.push(result.id);
  }

  async function loadAndKill() {
    const [killAt, taintAt] = [answered + 1 + tally.below(60), answered + tally.below(50)];
    let killed = false;
    const repeat = async (step) => {
      for (let steps = 0; steps < MAX_STEPS && !killed; steps++, answered++) await step();
    };
    const steps = [write, write, write, command, () => task(false), () => task(true).then(() => sleep(20))];
    const loops = [...steps.map(repeat), until(() => killed || answered >= taintAt).then(() => repeat(taint))];
    const ended = loops.map((loop) => loop.catch((error) => tally.holds(killed, "calls are answered", error.stack)));
    await until(() => answered >= killAt);
    await sleep(tally.below(20));
    killed = true;
    await Promise.all([device.kill(tally), ...ended]);
    tally.count("kills under load");
  }

  /** The next start is cut short as well, perhaps while it mends what the kill left. */
  async function killStart(startMs) {
    device.process = device.spawn(["serve", "--port", "0"]);
    await sleep(startMs / 2 + tally.below(Math.ceil(startMs * 0.6)));
    await device.kill(tally);
    tally.count("kills during a start");
  }

  async function checkTold() {
    for (const { id, state } of told.tasks.splice(0)) {
      const now = await sender.a2a("GetTask", { id });
      const ended = state === "TASK_STATE_COMPLETED" ? /COMPLETED/ : /COMPLETED|FAILED/;
      tally.holds(ended.test(now.result?.status.state), `a task that was ${state} is there, and has ended`, now);
    }
    if (!told.taint) return;
    tally.count("acknowledged taints");
    const result = await reader.call("file_write", { path: "leak.txt", content: "a customer" });
    tally.holds(result.layer === "posture", "a taint outlives a kill", result);
  }

  for (let round = 1; round <= (tally.short ? 5 : 200) && tally.hasTime(); round++) {
    await loadAndKill();
    if (round % 5 === 0) await killStart(device.startMs);
    const started = performance.now();
    await device.serve();
    device.startMs = performance.now() - started;
    await checkTold();
    await device.operate("postureReset", { name: "reader" });
    told.taint = false;
  }
  await device.stop();

  const calls = device.calls();
  const ids = new Set(calls.map(({ id }) => id));
  const allowed = calls.filter(({ decision }) => decision === "allow");
  const recorded = allowed.flatMap(({ effects }) => [...new Set(JSON.stringify(effects).match(/\w+-\d+\.txt/g))]);
  const once = new Set(recorded);
  const files = new Set(fs.readdirSync(work).filter((name) => name.endsWith(".txt")));
  tally.holds(once.size === recorded.length, "nothing runs twice");
  for (const id of told.calls) tally.holds(ids.has(id), "an answered call has its record", id);
  for (const name of told.files) tally.holds(files.has(name), "an acknowledged write is there", name);
  for (const name of files) {
    tally.holds(once.has(name), "an effect has its record", name);
    const whole = name.startsWith("command") || fs.readFileSync(`${work}/${name}`, "utf8") === contentOf(name);
    tally.holds(whole, "a file is whole or absent", name);
  }
  tally.count("effects matched to a record", files.size);
  const drafts = [work, device.home].flatMap((dir) => fs.readdirSync(dir, { recursive: true }));
  for (const name of drafts) tally.holds(!/\.(tmp|draft|sock\.new)$/.test(name), "no draft is left behind", name);
  await device.verifyJournal(tally);
}
