// A home on a file system that fills up, and on one that turns read-only.
import { execFileSync } from "node:child_process";
import fs from "node:fs";
import { Device, fill, folder, mount } from "./device.mjs";

const FULL = /disk is full|no space left/;

export default async function disk(tally) {
  const [volume, work] = [folder(), folder({ "customers/q3.csv": "a customer\n" })];
  mount("-t", "tmpfs", "-o", "size=4m", "none", volume);
  const config = { labels: [{ path: `${work}/customers`, level: "confidential" }] };
  const device = await new Device(`${volume}/home`, config).serve();
  const flags = { role: "coder", write: [work], clearance: "confidential" };
  const [writer, reader, leaver] = await Promise.all(
    ["writer", "reader", "leaver"].map((name) => device.caller(name, flags)),
  );
  let made = 0;

  async function write() {
    const path = `${++made}.txt`;
    const result = await writer.call("file_write", { path, content: "x" });
    tally.holds(result.ok === fs.existsSync(`${work}/${path}`), "a write happens only if it is acknowledged", result);
    return result;
  }

  async function nothingIsLetThrough(cause) {
    const read = await reader.call("file_read", { path: "customers/q3.csv" });
    tally.holds(!read.ok && cause.test(read.text), "data is withheld while its taint cannot be saved", read);
    const task = await writer.send("file_write", { path: "task.txt", content: "x" });
    const refused = !fs.existsSync(`${work}/task.txt`) && cause.test(JSON.stringify(task));
    tally.holds(refused, "a task that cannot be saved is refused, with the cause", task);
    tally.count("calls refused with the cause", 2);
  }

  async function recovers() {
    tally.holds((await write()).ok, "writes work again without a restart");
    const read = await reader.call("file_read", { path: "customers/q3.csv" });
    tally.holds(read.ok, "a labelled file can be read again", read);
    const task = await writer.send("whoami", {});
    tally.holds(task.status?.state === "TASK_STATE_COMPLETED", "tasks work again", task);
    await device.operate("postureReset", { name: "reader" });
    tally.count("recoveries without a restart");
  }

  for (let round = 0; round < (tally.short ? 1 : 10); round++) {
    for (let writes = tally.below(8); writes >= 0; writes--) await write();
    // The filler takes each piece of the reserve as it comes free.
    for (let writes = 0; writes < 20; writes++) {
      fill(volume);
      await writer.call("whoami");
      const result = await write();
      if (!result.ok) tally.count("calls refused with the cause");
      const clear = !result.ok && FULL.test(result.text);
      tally.holds(clear || (writes < 10 && result.ok), "a full disk stops calls, and is named", result);
    }
    fill(volume);
    await nothingIsLetThrough(FULL);
    if (round === 0) {
      const revoked = await device.run("revoke", "leaver");
      await device.stop("SIGKILL");
      await device.serve();
      const late = await leaver.call("whoami");
      tally.holds(revoked.code === 0 && /grant_missing|key_unknown/.test(late.code), "revoke works on a full disk", [
        revoked,
        late,
      ]);
    }
    fs.rmSync(`${volume}/filler`);
    await recovers();
    tally.count("full disks");
  }

  // A file system with a file open for writing cannot be remounted, so a read-only view is laid over it.
  const uncover = mount("--bind", "-o", "ro", device.home, device.home);
  await write();
  await nothingIsLetThrough(/read-only/);
  uncover();
  await recovers();

  await device.stop();
  execFileSync("mount", ["-o", "remount,ro", volume]);
  for (const ended of [await device.tryServe(), await device.run("revoke", "writer")]) {
    tally.holds(
      ended?.code > 0 && /read-only.*Mount/.test(ended.stderr),
      "a read-only home is named, with the next step",
      ended,
    );
  }
  tally.count("read-only homes", 2);
  await device.verifyJournal(tally);
  const recorded = JSON.stringify(device.calls().filter(({ decision }) => decision === "allow"));
  for (const name of fs.readdirSync(work)) tally.holds(recorded.includes(`/${name}`), "an effect has its record", name);
}
