// Many calls of every kind, with the process measured after each tenth of them.
import { Caller } from "./caller.mjs";
import { Device, folder } from "./device.mjs";
import { startWork } from "./mix/start.mjs";
import { startModel } from "./model.mjs";
import { PROBED, vitalsOf } from "./vitals.mjs";

const AT_ONCE = 16;
/** How far the end may lie above the highest of the first three tenths. */
const SLACK = { "resident MiB": 48, "live MiB": 8, descriptors: 8, processes: 2 };

export default async function endurance(tally) {
  const work = folder({ "notes.txt": "a plain note\n".repeat(80), ".env": "TOKEN=1\n" });
  const model = await startModel();
  const config = {
    listen: { tls: "pinned" },
    models: { local: { url: model.url } },
    journal: { maxMiB: tally.short ? 1 : 64 },
  };
  const device = await Object.assign(new Device(undefined, config), { nodeFlags: PROBED }).serve();
  const flags = { role: "coder", write: [work], models: ["local"] };
  const callers = await Promise.all(["a", "b", "c", "d"].map((name) => device.caller(name, flags)));

  const { works } = await startWork(tally, device, folder());
  for (const { recover } of works) await recover?.("the start");

  const ok = async (call) => (await call).ok;
  const read = (caller) => ok(caller.call("file_read", { path: "notes.txt" }));
  /** Each with its share of a hundred calls. */
  const steps = [
    [80, read],
    [6, (caller, lane) => ok(caller.call("file_write", { path: `${lane}.txt`, content: "x" }))],
    [5, async (caller) => (await caller.call("file_read", { path: ".env" })).decision === "deny"],
    [2, (caller) => ok(caller.call("file_list", { path: "." }))],
    [1, (caller) => ok(caller.call("file_search", { path: "notes.txt", pattern: "plain" }))],
    [1, (caller) => ok(caller.call("shell_exec", { command: "true" }))],
    [1, async (caller) => (await caller.send("whoami", {})).status?.state === "TASK_STATE_COMPLETED"],
    [2, async (caller) => (await caller.chat("local")).text.includes("[DONE]")],
    [
      2,
      ({ name, key }) => {
        const visitor = new Caller(device, name, key);
        return read(visitor).finally(() => visitor.client.agent.destroy());
      },
    ],
  ].flatMap(([share, step]) => Array(share).fill(step));

  const samples = [];
  for (let tenth = 0; tenth < 10; tenth++) {
    let left = tally.short ? 200 : 20_000;
    const lanes = Array.from({ length: AT_ONCE }, async (_, lane) => {
      while (left-- > 0 && tally.hasTime((tenth + 1) / 10)) {
        const step = steps[tally.below(steps.length)];
        tally.holds(await step(callers[lane % callers.length], lane), "each call gets its right answer", String(step));
        tally.count("calls");
      }
    });
    const beside = works.map(async ({ step }) => {
      for (let times = tally.short ? Number(tenth % 9 === 0) : 20; times > 0; times--) await step();
    });
    await Promise.all([...lanes, ...beside]);
    // Every caller has a sandbox by each sample, and no connection: their number goes by chance.
    for (const caller of callers) {
      await caller.call("shell_exec", { command: "true" });
      caller.client.agent.destroy();
    }
    // The size cap removes nothing of the last day.
    await device.operate("clockSet", { time: Date.now() + (tenth + 1) * 2 * 86_400_000 });
    samples.push(await vitalsOf(device));
  }
  for (const [what, slack] of Object.entries(SLACK)) {
    const figures = samples.map((sample) => sample[what]);
    tally.note(what, figures.join(" "));
    // A short run ends while the heap still grows to its working size.
    const allowed = Math.max(...figures.slice(0, 3)) + slack * (tally.short ? 4 : 1);
    tally.holds(figures.at(-1) <= allowed, `${what} stay flat`, figures);
  }
  await device.verifyJournal(tally);
}
