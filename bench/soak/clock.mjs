// The system clock jumps under a running device. libfaketime moves it for that process alone.
import { execFileSync } from "node:child_process";
import fs from "node:fs";
import { Device, folder } from "./device.mjs";

export default async function clock(tally) {
  const [dir, device] = [folder({ offset: "+0" }), new Device()];
  Object.assign(device.env, {
    LD_PRELOAD: execFileSync("faketime", ["-m", "now", "printenv", "LD_PRELOAD"], { encoding: "utf8" }).trim(),
    FAKETIME_TIMESTAMP_FILE: `${dir}/offset`,
    FAKETIME_NO_CACHE: "1",
    FAKETIME_DONT_FAKE_MONOTONIC: "1",
  });
  await device.serve();
  const steady = await device.caller("steady", { tools: ["whoami"] });
  const brief = await device.caller("brief", { tools: ["whoami"], expires: "1h" });

  async function jump(days, expired) {
    fs.writeFileSync(`${dir}/next`, `${days < 0 ? "" : "+"}${days}d`);
    fs.renameSync(`${dir}/next`, `${dir}/offset`);
    tally.count("jumps");
    const [always, limited] = [await steady.call("whoami"), await brief.call("whoami")];
    tally.holds(always.ok, `calls work with the clock ${days} days off`, always);
    const right = expired ? limited.code === "grant_missing" : limited.ok;
    tally.holds(right, `a grant ${expired ? "stays expired" : "holds"} with the clock ${days} days off`, limited);
  }

  await jump(0, false);
  const { client } = steady;
  const message = client.prepare("/a2a", "{}");
  await client.send(message);
  await jump(-20_000, false);
  await jump(1, true);
  for (let jumps = tally.short ? 3 : 50; jumps > 0; jumps--) await jump(tally.below(30_000) - 20_000, true);
  tally.holds((await client.send(message)).status === 401, "no jump lets a message in twice");
  await jump(-20_000, true);
  await device.stop("SIGKILL");
  await device.serve();
  await jump(0, true);

  const times = device.calls().map(({ time }) => time);
  tally.holds(String(times) === String(times.toSorted()), "the journal's time never runs backward", times);
  await device.operate("clockSet");
  const { device: shown } = await device.operate("clockShow");
  tally.holds(Math.abs(Date.parse(shown) - Date.now()) < 600_000, "the operator can set the time right", shown);
  await device.verifyJournal(tally);
}
