// What undo costs a command, and how long the first cover of a folder takes.
import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import fs from "node:fs";
import { Load, NEW } from "./mcp-load.mjs";
import { bounded, compared, interleaved, median } from "./measure.mjs";
import { folder, Postern } from "./servers.mjs";

/** Each file differs, and has 1 to 15 KB, so that none is stored for another. */
function sources(count) {
  const work = folder();
  for (let n = 0; n < count; n++) {
    if (n % 25 === 0) fs.mkdirSync(`${work}/d${n / 25}`);
    fs.writeFileSync(`${work}/d${Math.floor(n / 25)}/f${n}.c`, randomBytes(500 * (1 + (n % 15))).toString("hex"));
  }
  return work;
}

/** Undo has nothing to do for a folder that is only readable, which makes that the command to compare with. */
const coderOn = async (work, access = "--write") =>
  (await Postern.create({ undo: { maxMiB: 2048 } }, "--role", "coder", access, work)).start();
const run = (postern, command, expected = "Exit code 0") => new Load(postern, NEW, "shell_exec", { command }, expected);
const each = (load, count) => async () => (await load.time(count)) / count;

/** A line that is scored as a write, and changes nothing. */
const IDLE = "mkdir -p .";

export async function undo({ rounds, scale }) {
  const [few, many] = [5000 * scale, 50_000 * scale];
  const [covers, reads] = [[], []];
  for (let round = 0; round < 3; round++) {
    const postern = await coderOn(sources(few));
    const read = new Load(postern, NEW, "file_read", { path: "d0/f0.c" }, "1\\t");
    await read.time(1);
    let isCovered = false;
    const cover = run(postern, IDLE).time(1);
    void cover.then(() => (isCovered = true));
    while (!isCovered) reads.push(await read.time(1));
    covers.push((await cover) / 1000);
    assert.equal(fs.readdirSync(`${postern.home}/state/undo/content`).length, few);
    await postern.stop();
  }
  const rows = [
    bounded(`The first command over ${few} source files, with their cover`, "s", median(covers), 5),
    ["A read meanwhile", `${median(reads).toFixed(1)} ms, at most ${Math.max(...reads).toFixed(0)} ms`, "", "", ""],
  ];

  const work = sources(few);
  const posterns = [await coderOn(work), await coderOn(sources(few), "--read"), await coderOn(sources(many))];
  const [small, uncovered, large] = posterns;
  for (const postern of posterns) await run(postern, IDLE).time(500);
  const compare = async (measure, [ours, theirs], command, expected) => {
    const load = (postern) => each(run(postern, command, expected), 100);
    const figures = await interleaved(rounds, { ours: load(ours), theirs: load(theirs) });
    rows.push(compared(measure, "ms", figures.ours, figures.theirs, { atMost: 1.2 }));
  };
  await compare("A command that changes nothing, beside one with no undo", [small, uncovered], IDLE);
  await compare(`The same over ${many} files, beside ${few}`, [large, small], IDLE);
  await compare(
    `A command that changes one of ${many} files, beside ${few}`,
    [large, small],
    "echo 1 >> d0/f0.c",
    "It changed",
  );
  await Promise.all(posterns.map((postern) => postern.stop()));
  return rows;
}
