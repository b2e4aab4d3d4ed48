// What a device's process holds.
import fs from "node:fs";
import { until } from "./device.mjs";

const PROBE = `process.on("SIGUSR2", () => { gc(); gc(); console.log("vitals", JSON.stringify(process.memoryUsage())); });`;

/** Flags for Node that let `vitalsOf` collect the garbage first, since only what is left after that can be a leak. */
export const PROBED = ["--expose-gc", "--import", `data:text/javascript,${encodeURIComponent(PROBE)}`];

function read(file) {
  try {
    return fs.readFileSync(file, "utf8");
  } catch {
    return "";
  }
}

export const descendantsOf = (pid) =>
  read(`/proc/${pid}/task/${pid}/children`)
    .split(" ")
    .filter(Boolean)
    .flatMap((child) => [child, ...descendantsOf(child)]);

export const isRunning = (pid) => /\) [^Z]/.test(read(`/proc/${pid}/stat`));

/** A sandbox's first process, asleep before it has started any program. */
export const isUnstarted = (pid) => /^Name:\tbwrap$.*^State:\tS.*^NSpid:[^\n]*\t1$/ms.test(read(`/proc/${pid}/status`));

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
