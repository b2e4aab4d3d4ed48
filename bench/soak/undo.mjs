// SIGKILL in the middle of a destructive command, and in the middle of its undo. The folder must come back as it was.
import fs from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { isDeepStrictEqual } from "node:util";
import { Device, folder, treeOf } from "./device.mjs";

const FILES = 60;
const COMMANDS = [
  "rm -rf d*",
  "for f in d*/*; do echo $RANDOM > $f; done",
  "for d in d*; do mv $d moved-$d; done",
  "for f in d*/*; do chmod 600 $f; ln -sf /nowhere $f; done",
];

export default async function undo(tally) {
  const work = folder(
    Object.fromEntries(Array.from({ length: FILES }, (_, n) => [`d${n % 6}/f${n}`, `${n}\n`.repeat(n)])),
  );
  const device = await new Device().serve();
  const coder = await device.caller("coder", { role: "coder", write: [work], mode: "auto" });
  const before = treeOf(work);

  /** Kills the service soon after the work has begun to change the folder, and starts it again. */
  async function cutShort(start, kind) {
    const watcher = fs.watch(work);
    const watchers = [watcher, ...fs.readdirSync(work).map((name) => fs.watch(`${work}/${name}`))];
    const changed = Promise.race(watchers.map((each) => new Promise((resolve) => each.once("change", resolve))));
    let isDone = false;
    const running = start().then(
      () => (isDone = true),
      () => {},
    );
    await Promise.race([changed, running]);
    await sleep(tally.below(30));
    await device.kill(tally);
    await running;
    for (const each of watchers) each.close();
    tally.count(`kills ${isDone ? "just after" : "during"} ${kind}`);
    await device.serve();
  }

  for (let round = 0; round < (tally.short ? 2 : 100) && tally.hasTime(); round++) {
    const known = new Set((await device.operate("changes")).map(({ id }) => id));
    await cutShort(() => coder.call("shell_exec", { command: COMMANDS[(round + 1) % COMMANDS.length] }), "a command");
    const change = (await device.operate("changes")).find(({ id }) => !known.has(id));
    tally.holds(change?.caller === "coder", "an interrupted command has its changes", change);
    await cutShort(() => device.operate("undo", { id: change.id }), "an undo");
    const { left } = await device.operate("undo", { id: change.id });
    tally.holds(left.length === 0, "an interrupted undo can be finished", left);
    tally.holds(isDeepStrictEqual(treeOf(work), before), "the folder is as it was", treeOf(work));
    tally.count("folders brought back");
  }
  await device.stop();
  await device.verifyJournal(tally);
}
