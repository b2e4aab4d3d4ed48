// What the kernel says of the sockets in a sandbox. `pid` is the host's id of the sandbox's first process.
import fs from "node:fs/promises";
import { commandOf, namesIn, textOf } from "./processes.ts";

/** Its tables give the state as a number. */
const LISTEN = "0A";
const MAX_ANCESTORS = 128;

interface Row {
  localPort: number;
  remotePort: number;
  state: string;
  /** 0 once no process holds it. */
  inode: string;
}

const portOf = (endpoint = ""): number => Number.parseInt(endpoint.slice(-4), 16);

async function rowsOf(pid: number, protocol: "tcp" | "udp"): Promise<Row[]> {
  const tables = await Promise.all(["", "6"].map((version) => textOf(`/proc/${pid}/net/${protocol}${version}`)));
  return tables
    .flatMap((table) => table.split("\n").slice(1, -1))
    .map((line) => line.trim().split(/ +/))
    .map(([, local, remote, state = "", , , , , , inode = ""]) => ({
      localPort: portOf(local),
      remotePort: portOf(remote),
      state,
      inode,
    }));
}

export const listeningPorts = async (pid: number): Promise<number[]> =>
  (await rowsOf(pid, "tcp")).filter(({ state }) => state === LISTEN).map(({ localPort }) => localPort);

/** The folder in /proc of a process that holds the socket between two ports, unless that cannot be told. */
async function holderOf(pid: number, protocol: "tcp" | "udp", from: number, to: number): Promise<string | undefined> {
  const rows = (await rowsOf(pid, protocol)).filter(
    ({ localPort, remotePort }) => localPort === from && remotePort === to,
  );
  if (rows.length !== 1 || rows[0]?.inode === "0") return undefined;
  const proc = `/proc/${pid}/root/proc`;
  // It is usually one of the newest.
  for (const process of (await namesIn(proc))
    .map(Number)
    .filter(Boolean)
    .sort((a, b) => b - a)) {
    const folder = `${proc}/${process}/fd`;
    const held = await Promise.all((await namesIn(folder)).map((fd) => fs.readlink(`${folder}/${fd}`).catch(() => "")));
    if (held.includes(`socket:[${rows[0]?.inode}]`)) return `${proc}/${process}`;
  }
  return undefined;
}

/**
 * The id of the command whose process holds the socket between two ports, unless that cannot be told.
 * A command's processes carry its id as their limit on file locks (see supervisor.ts).
 */
export async function commandBehind(
  pid: number,
  protocol: "tcp" | "udp",
  from: number,
  to: number,
): Promise<number | undefined> {
  const holder = await holderOf(pid, protocol, from, to);
  return holder === undefined ? undefined : commandOf(holder);
}

/**
 * Whether a descendant of `ancestor` holds the TCP socket between two ports. A process can take on another command's
 * id or proxy token, but it cannot choose its parents.
 */
export async function isHeldBelow(pid: number, ancestor: number, from: number, to: number): Promise<boolean> {
  let process = await holderOf(pid, "tcp", from, to);
  for (let depth = 0; process && depth < MAX_ANCESTORS; depth++) {
    const parent = Number(/^PPid:\s+(\d+)/m.exec(await textOf(`${process}/status`))?.[1]);
    if (parent === ancestor) return true;
    process = parent > 1 ? `/proc/${pid}/root/proc/${parent}` : undefined;
  }
  return false;
}
