// Measures a lease (a running sandbox) from the host. `pid` is the host's id of its first process. Sizes are in bytes.

import fs from "node:fs";
import { setImmediate } from "node:timers/promises";
import { attempt } from "../../lib/errors.ts";
import { type Backend, runOnce } from "../backend.ts";
import type { Mount } from "../mounts.ts";
import { INSIDE } from "../system.ts";

const KIB = 1024;
/** What a file counts for at least, on a disk and in memory, since even an empty one takes an inode. */
const MIN_FILE_BYTES = 4 * KIB;
const MIN_TMPFS_FILE_BYTES = KIB;
/** Below this, it is not worth finding out which of a process's pages it shares with its parent. */
const SMALL_PROCESS_BYTES = 2048 * KIB;
const QUICK_PROCESSES = 16;
const DESCRIPTORS_PER_TURN = 256;

const sum = (numbers: Iterable<number>): number => [...numbers].reduce((a, b) => a + b, 0);
// A process can exit while it is being measured, so errors in reading /proc are ignored.
const namesIn = (folder: string): string[] => attempt(() => fs.readdirSync(folder)) ?? [];
const textOf = (file: string): string => attempt(() => fs.readFileSync(file, "latin1")) ?? "";

/** Adds up lines such as `RssAnon:  120 kB`. */
const bytesIn = (text: string, ...names: string[]): number =>
  sum(names.map((name) => Number.parseInt(text.split(`\n${name}:`)[1] ?? "0", 10) * KIB));

/** The folders of its processes, in the lease's own /proc. */
const processesOf = (pid: number): string[] =>
  namesIn(`/proc/${pid}/root/proc`).flatMap((name) => (Number(name) ? `/proc/${pid}/root/proc/${name}` : []));

/** A process whose first thread has ended shows its memory and its files only under another thread. */
function liveThread(process: string): { folder: string; status: string } {
  const status = textOf(`${process}/status`);
  if (status.includes("\nVmRSS:")) return { folder: process, status };
  const folder = `${process}/task/${namesIn(`${process}/task`).at(-1)}`;
  return { folder, status: textOf(`${folder}/status`) };
}

/** What the whole machine uses. It costs the same however much runs. */
export function machineUse(): { memory: number; shared: number; tasks: number } {
  const info = textOf("/proc/meminfo");
  return {
    memory: bytesIn(info, "AnonPages", "Shmem", "PageTables", "SwapTotal") - bytesIn(info, "SwapFree"),
    shared: bytesIn(info, "Shmem"),
    tasks: Number(/\/(\d+)/.exec(textOf("/proc/loadavg"))?.[1] ?? 0),
  };
}

/** Its processes and their threads, without the first process. It stops counting once there are more than `enough`. */
export function tasksOf(pid: number, enough: number): number {
  const others = processesOf(pid).slice(1);
  if (others.length > enough) return others.length;
  // A directory's link count is two plus its subdirectories, and task/ has one for each thread.
  return sum(others.map((process) => attempt(() => fs.statSync(`${process}/task`).nlink - 2) ?? 0));
}

/** The memory of the largest among its newest processes. It is a quick lower bound for `memoryOf`. */
export function largestOf(pid: number): number {
  const newest = processesOf(pid).slice(-QUICK_PROCESSES);
  return Math.max(0, ...newest.map((process) => bytesIn(textOf(`${process}/status`), "RssAnon", "RssShmem")));
}

/** The sizes, by inode, of files that are deleted but still open, and whose former path matches. */
async function deletedOpenFiles(pid: number, paths: RegExp): Promise<Map<number, number>> {
  const sizes = new Map<number, number>();
  let seen = 0;
  for (const process of processesOf(pid)) {
    const { folder } = liveThread(process);
    for (const link of namesIn(`${folder}/fd`).map((fd) => `${folder}/fd/${fd}`)) {
      if (++seen % DESCRIPTORS_PER_TURN === 0) await setImmediate();
      const target = attempt(() => fs.readlinkSync(link)) ?? "";
      if (!target.endsWith(" (deleted)") || !paths.test(target)) continue;
      const file = attempt(() => fs.statSync(link));
      if (file?.nlink === 0) sizes.set(file.ino, file.blocks * 512);
    }
  }
  return sizes;
}

interface Mapping {
  path: string;
  inode: number;
  length: number;
  /** The kernel's figures, such as `Pss`. Only `smaps` has them. */
  bytes: Record<string, number>;
}

/** Reads `maps` or `smaps`, as proc(5) describes them. The kernel may make the reader wait for the process. */
async function mappingsIn(file: string): Promise<Mapping[]> {
  const mappings: Mapping[] = [];
  let bytes: Mapping["bytes"] = {};
  const handle = await fs.promises.open(file).catch(() => undefined);
  try {
    for await (const line of handle?.readLines() ?? []) {
      const [, name, kib] = /^(Pss|Anonymous|SwapPss): +(\d+)/.exec(line) ?? [];
      if (name) bytes[name] = Number(kib) * KIB;
      const [, from, to, inode, path = ""] = /^([\da-f]+)-([\da-f]+) \S+ \S+ \S+ (\d+) *(.*)/.exec(line) ?? [];
      if (!from) continue;
      bytes = {};
      mappings.push({ path, inode: Number(inode), length: Number(`0x${to}`) - Number(`0x${from}`), bytes });
    }
  } catch {
    // The process has ended.
  } finally {
    await handle?.close();
  }
  return mappings;
}

function tmpfsUse(folder: string): number {
  const stat = attempt(() => fs.statfsSync(folder));
  return stat ? (stat.blocks - stat.bfree) * stat.bsize + (stat.files - stat.ffree) * MIN_TMPFS_FILE_BYTES : 0;
}

/** What its /dev/shm holds. This costs one system call. */
export const shmOf = (pid: number): number => tmpfsUse(`/proc/${pid}/root/dev/shm`);

/** /dev/shm, and any tmpfs that a command has mounted in a namespace of its own, which bubblewrap before 0.8 allows. */
function tmpfsOf(pid: number): number {
  const namespaceOf = (process: string): string => attempt(() => fs.readlinkSync(`${process}/ns/mnt`)) ?? "";
  const mountsOf = (process: string): [string, string][] =>
    [...textOf(`${process}/mountinfo`).matchAll(/^\d+ \d+ (\S+) \S+ (\S+) .* - tmpfs /gm)].map(([, device, at]) => [
      device ?? "",
      `${process}/root${at}`,
    ]);
  const nested = new Map(processesOf(pid).map((process) => [namespaceOf(process), process]));
  nested.delete(namespaceOf(`/proc/${pid}`));
  const mounts = new Map([...nested.values()].flatMap(mountsOf));
  if (mounts.size > 0) for (const [device] of mountsOf(`/proc/${pid}`)) mounts.delete(device);
  return shmOf(pid) + sum([...mounts.values()].map(tmpfsUse));
}

/**
 * The memory that the kernel cannot take back from a lease. A page that its processes share counts once, and address
 * space that is only reserved does not count. `systemV` is what its System V segments hold, and `sharedGrowth` is how
 * much the machine's shared memory has grown since it started.
 */
export async function memoryOf(pid: number, systemV: number, sharedGrowth: number): Promise<number> {
  const memfds = await deletedOpenFiles(pid, /^\/memfd:/);
  const files = tmpfsOf(pid) + sum(memfds.values()) + systemV;
  const lengths = new Map<number, number>();
  let [own, mapped] = [0, 0];
  for (const process of processesOf(pid)) {
    const { folder, status } = liveThread(process);
    const small = bytesIn(status, "RssAnon", "RssShmem", "VmSwap") < SMALL_PROCESS_BYTES;
    own += bytesIn(status, "VmPTE", ...(small ? ["RssAnon", "VmSwap"] : []));
    for (const { path, inode, length, bytes } of await mappingsIn(`${folder}/${small ? "maps" : "smaps"}`)) {
      const { Pss = 0, Anonymous = 0, SwapPss = 0 } = bytes;
      own += Math.min(Pss, Anonymous) + SwapPss;
      if (!/^\/(dev\/zero|memfd:.*) \(deleted\)$/.test(path) || memfds.has(inode)) continue;
      mapped += Math.max(0, Pss - Anonymous);
      lengths.set(inode, Math.max(length, lengths.get(inode) ?? 0));
    }
  }
  // A shared mapping keeps the pages of a process that has ended, and then only the machine's total shows them.
  return own + files + Math.max(mapped, Math.min(sum(lengths.values()), sharedGrowth - files));
}

/** What its processes hold open of files that were deleted from its home and temp folder. */
export const deletedOf = async (pid: number): Promise<number> =>
  sum((await deletedOpenFiles(pid, new RegExp(`^(/tmp|/var/tmp|${INSIDE.home})/`))).values());

/**
 * What these folders take of the disk, unless that takes too long to find out. du runs in a sandbox, where it may enter
 * a folder that a command has closed to the service's user.
 */
export async function sizeOf(backend: Backend, folders: readonly string[]): Promise<number | undefined> {
  const mounts = folders
    .filter((from) => fs.existsSync(from))
    .map((from, index): Mount => ({ kind: "read", at: `/run/du/${index}`, from }));
  const script = "exec 2>/dev/null; du -sk /run/du; du -s --inodes /run/du";
  const { stdout } = await runOnce(backend, { mounts, argv: ["bash", "-c", script], ignoresModes: true });
  if (stdout === "") return undefined;
  const [kib = 0, files = 0] = stdout.split("\n").map((line) => Number.parseInt(line, 10) || 0);
  return Math.max(kib * KIB, files * MIN_FILE_BYTES);
}
