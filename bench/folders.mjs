// Copies folders of small files beside rsync over ssh, and runs one command beside ssh: near, and over a slow link.
import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import fs from "node:fs";
import { compared, interleaved, mebibytesOf, millisecondsOf, reported } from "./measure.mjs";
import { DEVICE, lacking, run, twoMachines } from "./two-machines.mjs";

const WAYS = ["up", "down"];

function sources(folder, count, bytes = 4096) {
  for (let n = 0; n < count; n++) {
    if (n % 30 === 0) fs.mkdirSync(`${folder}/d${n / 30}`, { recursive: true });
    fs.writeFileSync(`${folder}/d${Math.floor(n / 30)}/f${n}`, randomBytes(bytes));
  }
  return folder;
}

export async function folders({ rounds, scale }) {
  const notRun = await lacking("sshd", "rsync", "time");
  return (
    notRun ??
    twoMachines(async ({ dir, network, postern, ssh, laptop }) => {
      const rows = [];
      let made = 0;
      const ends = (way, peer, source, target) => (way === "up" ? [source, peer + target] : [peer + source, target]);
      const cp = (way, far, source, target) => [
        ...laptop(far),
        "cp",
        "-q",
        ...ends(way, "device:", `${source}/.`, target),
      ];
      const rsync = (way, far, source, target) => [
        ...[...network.laptop, "rsync", "-rt", "-e", ssh(far).join(" ")],
        ...ends(way, `${DEVICE}:`, `${source}/`, target),
      ];
      /** `targetOf` gives each side's folder for one round. */
      async function compare(measure, { way, far, source, atMost, targetOf = fresh, times = rounds }) {
        const timed = (command) => async () => {
          const target = targetOf(command, way);
          await run(["sync"]);
          const ms = await millisecondsOf(() => run(command(way, far, source, target)));
          await run(["diff", "-r", source, target]);
          return ms / 1000;
        };
        const { ours, theirs } = await interleaved(times, { ours: timed(cp), theirs: timed(rsync) });
        rows.push(compared(`${measure}, beside rsync`, "s", ours, theirs, { atMost }));
      }
      // Only postern's uploads lie in the grant, so that undo does not pay for the other copies.
      const last = new Map();
      const fresh = (command, way) =>
        last.set(command, `${dir}/${command === cp && way === "up" ? "work/" : ""}copy${++made}`).get(command);
      const sourceOf = (way, count) => sources(`${dir}/${way === "up" ? "" : "work/"}source${++made}`, count);
      for (const way of WAYS) {
        const few = { way, far: true, source: sourceOf(way, 300) };
        await compare(`300 files of 4 KB ${way}, far`, { ...few, atMost: 1.5 });
        const targetOf = (command) => {
          fs.writeFileSync(`${few.source}/d0/f0`, randomBytes(4096 + ++made));
          return last.get(command);
        };
        await compare("The same again, one file changed", { ...few, atMost: 1, targetOf });
        const allChanged = (command) => {
          sources(few.source, 300, 4096 + ++made);
          return last.get(command);
        };
        await compare("The same again, every file changed", { ...few, targetOf: allChanged, times: 3 });
      }

      const answering = (command) => () =>
        millisecondsOf(async () => assert.match((await run(command)).stdout, /hello/));
      const { ours, theirs } = await interleaved(rounds, {
        ours: answering([...laptop(true), "call", "device", "shell_exec", '{"command":"echo hello"}']),
        theirs: answering([...network.laptop, ...ssh(true), DEVICE, "echo hello"]),
      });
      rows.push(compared("One far command from a shell, beside ssh", "ms", ours, theirs, { atMost: 0.7 }));

      for (const way of WAYS) {
        let source;
        for (const count of [1000 * scale, 10_000 * scale]) {
          source = sourceOf(way, count);
          fs.writeFileSync(`/proc/${postern.pid}/clear_refs`, "5");
          const target = fresh(cp, way);
          const { stderr } = await run(["time", "-f", "%M", ...cp(way, false, source, target)]);
          const peaks = { device: mebibytesOf(postern.pid, "VmHWM"), laptop: stderr.trim().split("\n").at(-1) / 1024 };
          await run(["diff", "-r", source, target]);
          for (const [side, peak] of Object.entries(peaks))
            rows.push(reported(`${count} files of 4 KB ${way}: the ${side}'s peak memory`, "MiB", peak));
        }
        for (const far of [false, true]) {
          const measure = `${10_000 * scale} files of 4 KB ${way}, ${far ? "far" : "near"}`;
          await compare(measure, { way, far, source, atMost: 3, times: Math.floor(rounds / 2) });
        }
      }
      return rows;
    })
  );
}
