// npm run bench [-- [--quick] [--devices N] PART…] prints the table of docs/performance.md.
import os from "node:os";
import { parseArgs } from "node:util";
import { installLocked } from "../scripts/locked.mjs";
import { needPrograms } from "../scripts/programs.mjs";

installLocked("bench");
needPrograms({ bwrap: "bubblewrap", socat: "socat", rg: "ripgrep" });

const PARTS = {
  ...(await import("./calls.mjs")),
  ...(await import("./editor.mjs")),
  ...(await import("./tools.mjs")),
  ...(await import("./size.mjs")),
  ...(await import("./growth.mjs")),
  ...(await import("./copy.mjs")),
  ...(await import("./folders.mjs")),
  ...(await import("./labels.mjs")),
  ...(await import("./undo.mjs")),
  ...(await import("./streams.mjs")),
  ...(await import("./scale.mjs")),
};

const options = { quick: { type: "boolean" }, devices: { type: "string" } };
const { values, positionals } = parseArgs({ options, allowPositionals: true });
const size = values.quick ? { rounds: 3, scale: 0.3 } : { rounds: 7, scale: 1 };
if (values.devices !== undefined) size.devices = Number(values.devices);
if (values.devices !== undefined && !/^[1-9]\d*$/.test(values.devices)) {
  console.error("--devices takes the number of devices for the part scale, such as 1000.");
  process.exit(2);
}
const unknown = positionals.find((name) => !PARTS[name]);
if (unknown) {
  console.error(`There is no part ${unknown}. There are: ${Object.keys(PARTS).join(", ")}.`);
  process.exit(2);
}

const row = (cells) => console.log(`| ${cells.join(" | ")} |`);
console.log(
  `${os.availableParallelism()} cores of ${os.cpus()[0].model}, Node ${process.version}, load ${os.loadavg()[0]}\n`,
);
row(["Measure", "postern", "Beside", "Ratio (range)", "Target"]);
row(Array(5).fill("---"));
for (const name of positionals.length > 0 ? positionals : Object.keys(PARTS)) {
  for await (const cells of await PARTS[name](size)) row(cells);
}
process.exit(0);
