// What a device's process holds.
import fs from "node:fs";
import { until } from "./device.mjs";
import { descendantsOf } from "./processes.mjs";

const PROBE = `process.on("SIGUSR2", () => { gc(); gc(); console.log("vitals", JSON.stringify(process.memoryUsage())); });`;

/** Flags for Node that let `vitalsOf` collect the garbage first, since only what is left after that can be a leak. */
export const PROBED = ["--expose-gc", "--import", `data:text/javascript,${encodeURIComponent(PROBE)}`];

export const descriptorsOf = ({ process: { pid } }) => fs.readdirSync(`/proc/${pid}/fd`).length;

export async function vitalsOf(device) {
  const { pid, output } = device.process;
  const before = output.stdout.length;
  device.process.kill("SIGUSR2");
  const [, json] = await until(() => /vitals (.*)\n/.exec(output.stdout.slice(before)));
  const { rss, heapUsed, external } = JSON.parse(json);
  const mib = (bytes) => Math.round(bytes / 2 ** 20);
  return {
    "resident MiB": mib(rss),
    "live MiB": mib(heapUsed + external),
    descriptors: descriptorsOf(device),
    processes: descendantsOf(pid).length,
  };
}
