// What 5,000 MQTT messages a second do to postern's memory, and to other calls.
import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { needPrograms, unpackProgram } from "../scripts/programs.mjs";
import { Mosquitto } from "../test/rig/mosquitto.js";
import { Load, NEW, smallFile } from "./mcp-load.mjs";
import { bounded, compared, interleaved, mebibytesOf, median, reported } from "./measure.mjs";
import { folder, Postern } from "./servers.mjs";

const RATE = 5000;
const TICK_MS = 10;

/** Publishes at RATE while `work` runs, and returns its result and the number of messages. */
async function during(broker, topic, work) {
  const publisher = spawn("mosquitto_pub", [...broker.flags, "-t", topic, "-l"], {
    stdio: ["pipe", "ignore", "inherit"],
  });
  const started = performance.now();
  let sent = 0;
  const timer = setInterval(() => {
    const due = Math.floor(((performance.now() - started) * RATE) / 1000) - sent;
    publisher.stdin.write(
      Array.from({ length: due }, () => `{"n":${sent++},"celsius":21.5,"state":"running"}\n`).join(""),
    );
  }, TICK_MS);
  const result = await work();
  clearInterval(timer);
  publisher.stdin.end();
  await once(publisher, "exit");
  return { result, sent };
}

export async function streams({ rounds, scale }) {
  needPrograms({ mosquitto_pub: "mosquitto-clients" });
  unpackProgram("mosquitto", "mosquitto", "test/programs/unpacked", "usr/sbin", ["libdlt2"]);
  const broker = await new Mosquitto(folder()).start();
  process.on("exit", () => broker.process.kill());
  const { work, args, expected } = smallFile();
  const config = { streams: { sensors: { mqtt: broker.url, topics: ["plant/#"] } } };
  const postern = await (await Postern.create(config, "--role", "reader", "--read", work, "--streams", "*")).start();
  const reads = new Load(postern, NEW, "file_read", args, expected);
  const summary = (text) => new Load(postern, NEW, "stream_read", { stream: "sensors", summary: true }, text);
  await summary("No message").time(1);
  await reads.time(10_000 * scale);

  // The buffer is full after 10 s.
  const seconds = 60 * scale;
  const { result: growth, sent } = await during(broker, "plant/line", async () => {
    await sleep(15_000);
    const before = mebibytesOf(postern.child.pid);
    await sleep(seconds * 1000);
    return mebibytesOf(postern.child.pid) - before;
  });
  assert.ok(sent > 50_000);
  await sleep(500);
  // Every message must have arrived: those that are no longer kept, and the 50,000 that are.
  const summaries = [];
  for (let round = 0; round < rounds; round++) summaries.push(await summary(`[${sent - 50_000} earlier`).time(1));

  // The broker and the publisher work in both, so the difference is postern's own.
  const count = 2000 * scale;
  const readsWith = (topic) => async () => (await during(broker, topic, () => reads.time(count))).result / count;
  const figures = await interleaved(rounds, { ours: readsWith("plant/line"), theirs: readsWith("elsewhere") });
  await Promise.all([postern.stop(), broker.stop()]);
  return [
    bounded(`Memory's growth in ${seconds} s of 5,000 MQTT messages a second`, "MiB", growth, 5),
    compared("A read meanwhile, beside one while they go elsewhere", "ms", figures.ours, figures.theirs, {
      atMost: 1.3,
    }),
    reported("A summary of 50,000 JSON messages", "ms", median(summaries)),
  ];
}
