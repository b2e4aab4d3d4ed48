// How far a command gets past its limits where they are kept by polling, and what the polling costs.
//   node bench/limits.mjs
import fs from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { median, millisecondsOf } from "./measure.mjs";
import { cleanUp, Device, folder } from "./soak/device.mjs";

const ROUNDS = 7;
const LIMIT = 64;
/** Each takes one unit a step, as fast as it can, and stops by itself at 1,000. */
const STEPS = {
  memory_mb: 'held.append(b"x" * (1 << 20))',
  processes: 'held.append(os.posix_spawnp("sleep", ["sleep", "9"], os.environ))',
  disk_mb: "os.write(fd, bytes(1 << 20))",
};

const device = await new Device().serve();
const work = folder();
const callerWith = (name, limits) => device.caller(name, { role: "coder", mode: "auto", write: [work], limits });
const run = (caller, command) => caller.call("shell_exec", { command });

async function overshoot(caller, step, pause) {
  const program = `import os, time
held, fd = [], os.open("/tmp/file", os.O_WRONLY | os.O_CREAT)
time.sleep(${pause})
for count in range(1, 1001): ${step}; print(count, time.monotonic())`;
  await run(caller, `python3 -c '${program}' >steps`);
  await run(caller, "rm /tmp/file");
  const lines = fs.readFileSync(`${work}/steps`, "utf8").split("\n").slice(0, -1);
  const [passed, last] = [lines[LIMIT] ?? lines.at(-1), lines.at(-1)].map((line) => line.split(" ").map(Number));
  return { ms: Math.round((last[1] - passed[1]) * 1000), reached: last[0] };
}

/** The service's share of one core over 20 s. */
async function load() {
  const used = () => Number(fs.readFileSync(`/proc/${device.process.pid}/schedstat`, "utf8").split(" ")[0]);
  await sleep(5000);
  const before = used();
  await sleep(20_000);
  return `${((used() - before) / 2e8).toFixed(2)}% of a core`;
}

try {
  const plain = await callerWith("plain", {});
  const times = [];
  for (let count = 0; count < 300; count++) times.push(await millisecondsOf(() => run(plain, "true")));
  console.log(`A command: ${median(times).toFixed(1)} ms`);
  console.log(`With an empty lease: ${await load()}`);
  await run(plain, "sleep 26 &");
  console.log(`With a sleeping process: ${await load()}`);
  for (const [name, step] of Object.entries(STEPS)) {
    const caller = await callerWith(name.replace("_", "-"), { [name]: LIMIT });
    for (const pause of [0, 3.5]) {
      const rounds = [];
      for (let round = 0; round < ROUNDS; round++)
        rounds.push(await overshoot(caller, step, pause && pause + round / 25));
      const [ms, reached] = ["ms", "reached"].map((key) => rounds.map((round) => round[key]));
      const window = `${median(ms)} ms (at most ${Math.max(...ms)})`;
      console.log(
        `${name}=${LIMIT}, after ${pause} s of quiet: ended in ${window}, at ${Math.max(...reached)} at most`,
      );
    }
  }
} finally {
  await cleanUp();
}
