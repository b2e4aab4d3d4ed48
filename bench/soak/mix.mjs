// Seven kinds of work at once, through kills, dropped connections and full disks. Work may fail only while a fault
// lasts, must say so, and must be right and go on once the fault is over.
import { once } from "node:events";
import fs from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { Device, fill, folder, mount } from "./device.mjs";
import { startWork } from "./mix/start.mjs";

const PAUSE_MS = 50;

export default async function mix(tally) {
  const [volume, work] = [folder(), folder()];
  mount("-t", "tmpfs", "-o", "size=128m", "none", volume);
  mount("-t", "tmpfs", "-o", "size=16m", "none", work);
  const device = await new Device(`${volume}/home`, { listen: { tls: "pinned" } }).serve();
  const { cable, works } = await startWork(tally, device, work);

  async function keepFull(dir) {
    for (let times = 0; times < 20; times++) {
      fill(dir);
      await sleep(PAUSE_MS);
    }
    fs.rmSync(`${dir}/filler`);
  }
  const faults = {
    async kills() {
      cable.isCut = true;
      await device.kill(tally);
      await device.serve();
      cable.isCut = false;
    },
    async drops() {
      cable.isCut = true;
      cable.drop();
      await sleep(tally.below(500));
      cable.isCut = false;
    },
    "full homes": () => keepFull(volume),
    "full folders": () => keepFull(work),
  };

  const mustWork = (when) =>
    Promise.all(
      works.map(async ({ name, recover, step }) => {
        try {
          await recover?.(when);
          await step();
        } catch (error) {
          tally.holds(false, `${name} works after ${when}`, error.message);
        }
      }),
    );

  /** Most of a copy's time is spent before this, so chance alone would seldom hit it. */
  async function uploadLands() {
    const watcher = fs.watch(`${work}/laptop/mirror`);
    await Promise.race([once(watcher, "change"), sleep(10_000, 0, { ref: false })]);
    watcher.close();
  }

  await mustWork("the start");
  const kinds = Object.keys(faults);
  for (let round = 0; round < (tally.short ? 1 : 25) * kinds.length && tally.hasTime(); round++) {
    const kind = kinds[round % kinds.length];
    let state = "sound";
    const loops = works.map(async ({ name, step }) => {
      try {
        for (; state !== "mended"; await sleep(PAUSE_MS)) await step();
      } catch (error) {
        tally.holds(state !== "sound", `${name} fails only under a fault`, error.message);
        tally.holds(/\w/.test(error.message) && !/\n\s+at /.test(error.message), `${name} says why`, error.message);
        const blamesFolder = kind === "full homes" && /(changed: |\()the disk is full/.test(error.message);
        tally.holds(!blamesFolder, `${name} says which disk is full`, error.message);
        tally.count("steps that a fault cut short");
      }
    });
    await (round % (2 * kinds.length) < kinds.length ? uploadLands() : sleep(tally.below(1500)));
    state = "broken";
    await faults[kind]();
    state = "mended";
    await Promise.all(loops);
    await mustWork(kind);
    tally.count(kind);
  }

  for (const { finish } of works) await finish?.();
  const { code, stderr } = await device.stop();
  tally.holds(code === 0, "it stops cleanly", stderr);
  await device.verifyJournal(tally);
}
