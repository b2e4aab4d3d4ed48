// What the kernel says of one command's processes. It decides when a call returns, and never what is allowed.
import fs from "node:fs/promises";
import { codeOf } from "../../lib/errors.ts";

type Wait = "read" | "poll" | "select" | "epoll" | "resumed";

/** The numbers of the system calls in which a program can wait for a descriptor, by Node's name for the processor. */
const GENERIC = { read: [63, 65], poll: [73], select: [72], epoll: [22, 441], resumed: [128] };
const SYSTEM_CALLS: Record<string, Record<Wait, number[]>> = {
  x64: { read: [0, 19], poll: [7, 271], select: [23, 270], epoll: [232, 281, 441], resumed: [219] },
  arm: { read: [3, 145], poll: [168, 336, 414], select: [142, 335, 413], epoll: [252, 346, 441], resumed: [0] },
  arm64: GENERIC,
  riscv64: GENERIC,
};
/** Of the descriptors that one thread waits for, only the first are looked at. */
const MAX_DESCRIPTORS = 64;
const POLLIN = 1;
const POLLFD_BYTES = 8;

// A process can end at any moment, and then has no files.
export const textOf = (file: string): Promise<string> => fs.readFile(file, "utf8").catch(() => "");
export const namesIn = (folder: string): Promise<string[]> => fs.readdir(folder).catch(() => []);

/** The id of the command that a process belongs to, which it carries as its limit on file locks (see supervisor.ts). */
export const commandOf = async (folder: string): Promise<number | undefined> =>
  Number(/^Max file locks +\S+ +(\d+)/m.exec(await textOf(`${folder}/limits`))?.[1]) || undefined;

/** The folders in /proc of a command's processes, oldest first. `sandbox` is the host's id of its sandbox's first one. */
export async function* processesOf(sandbox: number, command: number): AsyncGenerator<string> {
  const proc = `/proc/${sandbox}/root/proc`;
  const ids = (await namesIn(proc)).map(Number).filter(Boolean);
  for (const id of ids.sort((a, b) => a - b)) if ((await commandOf(`${proc}/${id}`)) === command) yield `${proc}/${id}`;
}

async function memoryOf(thread: string, address: bigint, length: number): Promise<Buffer> {
  const file = await fs.open(`${thread}/mem`);
  try {
    return (await file.read(Buffer.alloc(length), 0, length, Number(address))).buffer;
  } finally {
    await file.close();
  }
}

/** The descriptors from which a thread is waiting to read. The kernel no longer tells once it has resumed a call. */
async function awaitedBy(thread: string, calls: Record<Wait, number[]>): Promise<number[] | undefined> {
  const [number, first = "0", second = "0"] = (await fs.readFile(`${thread}/syscall`, "utf8")).split(" ");
  const isIn = (wait: Wait): boolean => calls[wait].includes(Number(number));
  const upTo = (count: string): number[] => [...Array(Math.min(Number(count), MAX_DESCRIPTORS)).keys()];
  if (isIn("resumed")) return undefined;
  if (isIn("read")) return [Number(first)];
  if (isIn("poll")) {
    const offsets = upTo(second).map((index) => index * POLLFD_BYTES);
    const list = await memoryOf(thread, BigInt(first), offsets.length * POLLFD_BYTES);
    return offsets.filter((at) => list.readInt16LE(at + 4) & POLLIN).map((at) => list.readInt32LE(at));
  }
  if (isIn("select") && Number(second) !== 0) {
    const bits = (await memoryOf(thread, BigInt(second), MAX_DESCRIPTORS / 8)).readBigUInt64LE();
    return upTo(first).filter((fd) => (bits >> BigInt(fd)) & 1n);
  }
  if (!isIn("epoll")) return [];
  const watched = [...(await textOf(`${thread}/fdinfo/${Number(first)}`)).matchAll(/^tfd: +(\d+) events: +(\w+)/gm)];
  const readable = watched.filter(([, , events = ""]) => Number.parseInt(events, 16) & POLLIN);
  return readable.slice(0, MAX_DESCRIPTORS).map(([, fd]) => Number(fd));
}

/**
 * Whether a process in the foreground of a command's terminal is blocked on reading from it.
 * Undefined where the kernel does not tell, as when it forbids tracing.
 */
export async function readsTerminal(sandbox: number, command: number): Promise<boolean | undefined> {
  const calls = SYSTEM_CALLS[process.arch];
  let isKnown = calls !== undefined;
  let own = 0;
  for await (const folder of processesOf(sandbox, command)) {
    const stat = await textOf(`${folder}/stat`);
    const [state, , group, , terminal, foreground] = stat.slice(stat.lastIndexOf(")") + 2).split(" ");
    // The oldest processes relay the terminal from outside it. While one runs, input or output is still on its way.
    if (own === 0 && terminal === "0" && state !== "S") return false;
    // A program may open more terminals, and what waits on those waits for that program.
    own ||= Number(terminal) || 0;
    if (!calls || own === 0 || Number(terminal) !== own || group !== foreground) continue;
    const names = ["/dev/tty", `/dev/pts/${(own & 0xff) | ((own >> 12) & 0xfff00)}`];
    for (const thread of await namesIn(`${folder}/task`)) {
      const awaited = await awaitedBy(`${folder}/task/${thread}`, calls).catch((error) =>
        ["EPERM", "EACCES"].includes(codeOf(error) ?? "") ? undefined : [],
      );
      isKnown &&= awaited !== undefined;
      const files = await Promise.all((awaited ?? []).map((fd) => fs.readlink(`${folder}/fd/${fd}`).catch(() => "")));
      if (files.some((file) => names.includes(file))) return true;
    }
  }
  return isKnown ? false : undefined;
}
