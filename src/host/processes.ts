// Processes and listening ports, from /proc. No process's arguments or environment are ever read.
import fs from "node:fs/promises";
import os from "node:os";
import { setTimeout as sleep } from "node:timers/promises";
import ipaddr from "ipaddr.js";
import { runProgram } from "./program.ts";
import { kernelFile, mib } from "./resources.ts";
import { withoutInstance } from "./units.ts";

const SAMPLE_MS = 250;
/** /proc counts time in hundredths of a second on every Linux. */
const TICK_MS = 10;
const PF_KTHREAD = 0x200000;

/** The state of a listening socket in /proc/net: TCP_LISTEN, and for UDP, unconnected. */
const LISTENING = { tcp: "0A", udp: "07" };

async function userNames(uids: string[]): Promise<(uid: string) => string> {
  const { stdout } = await runProgram(["getent", "passwd", "0", ...new Set(uids)], { timeoutMs: 5000 });
  const entries = stdout.split("\n").map((line) => line.split(":"));
  const names = new Map(entries.map(([name, , uid]) => [uid, name]));
  return (uid) => names.get(uid) ?? uid;
}

/** proc_pid_stat(5). The name may hold spaces and brackets, so the fields count from its end. */
async function statOf(pid: string) {
  const stat = /\((.*)\) (.*)/s.exec(await kernelFile(`/proc/${pid}/stat`));
  const [name = "", fields] = [stat?.[1], stat?.[2]?.split(" ")];
  if (!fields) return undefined;
  const ticks = Number(fields[11]) + Number(fields[12]);
  const isKernelThread = Number(fields[6]) & PF_KTHREAD;
  return { pid, name, ticks, state: String(fields[0]), isKernelThread, at: performance.now() };
}

/** The busiest first, then the largest. Idle threads of the kernel are left out. */
export async function processRows(): Promise<string[][]> {
  const before = [];
  for (const pid of await fs.readdir("/proc")) if (/^\d+$/.test(pid)) before.push(await statOf(pid));
  await sleep(SAMPLE_MS);
  const found = [];
  for (const earlier of before) {
    const now = earlier && (await statOf(earlier.pid));
    if (!earlier || !now) continue;
    const cpu = Math.round((100 * (now.ticks - earlier.ticks) * TICK_MS) / (now.at - earlier.at));
    if (now.isKernelThread && cpu === 0) continue;
    const status = await kernelFile(`/proc/${now.pid}/status`);
    const cgroup = await kernelFile(`/proc/${now.pid}/cgroup`);
    const field = (name: string): string => new RegExp(`^${name}:\\s*(\\d+)`, "m").exec(status)?.[1] ?? "0";
    const unit = cgroup.match(/[^/\n]+\.service(?=\/|$)/gm)?.at(-1) ?? "";
    if (status)
      found.push({ ...now, cpu, unit, uid: field("Uid"), parent: field("PPid"), kib: Number(field("VmRSS")) });
  }
  const nameOf = await userNames(found.map(({ uid }) => uid));
  const rows = [["PID", "PARENT", "USER", "STATE", "CPU", "MEMORY", "NAME", "UNIT"]];
  found.sort((a, b) => b.cpu - a.cpu || b.kib - a.kib);
  for (const { pid, parent, uid, state, cpu, kib, name, unit } of found)
    rows.push([pid, parent, nameOf(uid), state, `${cpu}%`, mib(kib * 1024), name, withoutInstance(unit)]);
  return rows;
}

/** The kernel prints an address as 32-bit words, in the machine's own byte order. */
function addressOf(hex: string): string {
  const bytes = Buffer.from(hex, "hex");
  const address = ipaddr.fromByteArray([...(os.endianness() === "LE" ? bytes.swap32() : bytes)]).toString();
  return bytes.length > 4 ? `[${address}]` : address;
}

/** Listening sockets only. Established connections are not shown. */
export async function portRows(): Promise<string[][]> {
  const found = [];
  for (const [protocol, listening] of Object.entries(LISTENING)) {
    const tables = await Promise.all(["", "6"].map((version) => kernelFile(`/proc/net/${protocol}${version}`)));
    for (const line of tables.join("\n").split("\n")) {
      const [, local = "", , state, , , , uid = ""] = line.trim().split(/ +/);
      const [hex = "", port = ""] = local.split(":");
      if (state === listening) found.push({ protocol, address: addressOf(hex), port: Number.parseInt(port, 16), uid });
    }
  }
  const nameOf = await userNames(found.map(({ uid }) => uid));
  found.sort((a, b) => a.port - b.port);
  const rows = found.map(({ protocol, address, port, uid }) => [protocol, `${address}:${port}`, nameOf(uid)]);
  return [["PROTOCOL", "ADDRESS", "USER"], ...rows];
}
