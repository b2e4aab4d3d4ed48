// Adds mounts to a sandbox that is already running, from outside it.
//
// bubblewrap creates a missing mount point, and before 0.12.0 it follows links onto the host as it does so
// (CVE-2026-87766). So it is given no mount point in a folder that a caller could change. It mounts those things in a
// staging folder instead, and `mount`, which creates nothing, binds them from there into their places.
import { type ChildProcess, spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import { text } from "node:stream/consumers";
import { attempt, messageOf } from "../../lib/errors.ts";
import { between, within } from "../../lib/paths.ts";
import type { RunningSandbox } from "../backend.ts";
import { type Bind, isBind, type Mount } from "../mounts.ts";
import { INSIDE } from "../system.ts";
import { Namespaces } from "./namespaces.ts";

const TIMEOUT_MS = 60_000;
/** O_PATH, with which a link itself can be opened. */
const O_LINK = 0o10000000 | fs.constants.O_NOFOLLOW;

const TEMP_FOLDERS = ["/tmp", "/var/tmp"];
const PSEUDO_TERMINAL = /^\/dev\/pts\/\d+$/;

const BIND_EACH = `while IFS= read -rd '' from && IFS= read -rd '' at; do mount -n -c --rbind "$from" "$at"; done`;

export interface Staged {
  /** For bubblewrap. Each mount point lies in a file system that it has made itself. */
  early: Mount[];
  /** For `finishMounts`. `temp` is the temp folder in which the mount point must be created first. */
  late: (Bind & { temp?: Bind })[];
}

export function staged(mounts: readonly Mount[]): Staged {
  const { early, late }: Staged = { early: [], late: [] };
  for (const [index, mount] of mounts.entries()) {
    const outer = mounts
      .slice(0, index)
      .findLast(({ kind, at }) => kind !== "link" && at !== mount.at && within(at, mount.at));
    const isFixed = "fixed" in mount || (outer !== undefined && "fixed" in outer);
    const isEarly = outer ? isFixed && !late.some(({ at }) => at === outer.at) : !PSEUDO_TERMINAL.test(mount.at);
    if (isEarly) {
      early.push(mount);
      continue;
    }
    const from = `${INSIDE.hidden}/staged/${late.length}`;
    early.push({ ...mount, ...(isBind(mount) && { from: mount.from ?? mount.at }), at: from });
    const temp = outer && TEMP_FOLDERS.includes(outer.at) && isBind(outer) && outer.from;
    late.push({ from, at: mount.at, temp: temp ? { from: temp, at: outer.at } : undefined });
  }
  return { early, late };
}

/** Creates a mount point in a folder that commands can write, and follows no link that one has put in the way. */
function makeMountPoint(folder: string, [name, ...rest]: string[], isFolder: boolean): void {
  const fd = fs.openSync(folder, fs.constants.O_DIRECTORY | fs.constants.O_NOFOLLOW);
  try {
    const next = `/proc/self/fd/${fd}/${name}`;
    const wantsFolder = isFolder || rest.length > 0;
    const stat = fs.lstatSync(next, { throwIfNoEntry: false });
    if (!(wantsFolder ? stat?.isDirectory() : stat?.isFile())) {
      if (stat) fs.unlinkSync(next);
      if (wantsFolder) fs.mkdirSync(next);
      else fs.writeFileSync(next, "", { flag: "wx" });
    }
    if (rest.length > 0) makeMountPoint(next, rest, isFolder);
  } finally {
    fs.closeSync(fd);
  }
}

/**
 * A sandbox has pseudo-terminals of its own, and a name appears among them only while that one is open. So they are
 * opened until the one at `at` is, as a mount point for the host's. Returns the descriptor that keeps it there.
 */
function reserveTerminal(root: string, at: string): number[] {
  const opened: number[] = [];
  try {
    while (!fs.existsSync(root + at))
      opened.push(fs.openSync(`${root}/dev/pts/ptmx`, fs.constants.O_RDWR | fs.constants.O_NOCTTY));
    return opened.splice(-1);
  } finally {
    for (const fd of opened) fs.closeSync(fd);
  }
}

export class Mounter implements RunningSandbox {
  readonly network: Namespaces;
  /** The user namespace that may mount, and then `INSIDE.hidden`, which this still reaches once it is covered. */
  #descriptors: number[];
  readonly #terminals: number[] = [];

  /** Call this while bubblewrap waits in its set-up. It then enters a second user namespace, which may not mount. */
  constructor(
    readonly pid: number,
    private readonly late: Staged["late"],
  ) {
    this.#descriptors = [fs.openSync(`/proc/${pid}/ns/user`, "r")];
    this.network = new Namespaces(pid, (words, ...more) => this.#spawn(words, more));
  }

  async finishMounts(): Promise<string> {
    const root = `/proc/${this.pid}/root`;
    if (this.#descriptors.length > 0) this.#descriptors.push(fs.openSync(root + INSIDE.hidden, "r"));
    const inTemp = this.late.flatMap(({ temp, ...bind }) => (temp ? [{ temp, ...bind }] : []));
    for (const { from, at, temp } of inTemp)
      makeMountPoint(temp.from, at.slice(temp.at.length + 1).split("/"), fs.statSync(root + from).isDirectory());
    for (const { at } of this.late) if (PSEUDO_TERMINAL.test(at)) this.#terminals.push(...reserveTerminal(root, at));
    // A mount point cannot be renamed. Without these, a command could move a granted folder away from its later masks.
    const above = [...new Set(inTemp.flatMap(({ at, temp }) => between(temp.at, at)))]
      .sort()
      .map((at) => ({ from: at, at }));
    return this.bind([{ from: INSIDE.empty, at: INSIDE.hidden }, ...above, ...this.late]);
  }

  async bind(binds: readonly Bind[]): Promise<string> {
    // `mount` follows a link that it is given by name, but not one that it is given as a descriptor.
    const links = [...new Set(binds.flatMap(({ from, isLink }) => (isLink ? [from] : [])))];
    const outside = (path: string): string => {
      if (links.includes(path)) return `/proc/self/fd/${5 + links.indexOf(path)}`;
      return path.startsWith(`${INSIDE.hidden}/`) ? `/proc/self/fd/4${path.slice(INSIDE.hidden.length)}` : `.${path}`;
    };
    // The programs are the host's, so a misdirected mount cannot replace one that runs with the right to mount.
    const where = [`--mount=/proc/${this.pid}/ns/mnt`, "--root=/", `--wd=/proc/${this.pid}/root`];
    const input = binds.map(({ from, at }) => `${outside(from)}\0${outside(at)}\0`).join("");
    const held = links.flatMap((link) => attempt(() => fs.openSync(`/proc/${this.pid}/root${link}`, O_LINK)) ?? []);
    const [, errors] = await this.#enter([...where, "bash", "--norc", "-c", BIND_EACH], input, held).finally(() => {
      for (const fd of held) fs.closeSync(fd);
    });
    return /^(mount|nsenter|bash|spawn)\b.*/m.exec(errors)?.[0] ?? "";
  }

  async socketInodes(): Promise<Set<number>> {
    const [output] = await this.#enter([`--net=/proc/${this.pid}/ns/net`, "ss", "-xaeH"], "");
    // A socket's name can hold any text, but these fields end the line.
    return new Set(
      [...output.matchAll(/ ino:(\d+) dev:\d+\/\d+(?: peers:[ \d]*)? *$/gm)].map(([, inode]) => Number(inode)),
    );
  }

  close(): void {
    this.network.close();
    for (const fd of [...this.#descriptors.splice(0), ...this.#terminals.splice(0)]) fs.closeSync(fd);
  }

  #spawn(words: string[], more: (number | "ipc")[], timeout?: number): ChildProcess {
    const [user] = this.#descriptors;
    if (user === undefined) throw new Error("the sandbox has ended");
    return spawn("nsenter", ["--user=/proc/self/fd/3", "--preserve-credentials", ...words], {
      cwd: "/",
      env: { PATH: "/usr/bin:/bin:/usr/sbin:/sbin" },
      stdio: ["pipe", "pipe", "pipe", user, ...more],
      timeout,
    });
  }

  async #enter(words: string[], input: string, more: number[] = []): Promise<[output: string, errors: string]> {
    if (this.#descriptors.length === 0) return ["", ""];
    const child = this.#spawn(words, [...this.#descriptors.slice(1), ...more], TIMEOUT_MS);
    child.stdin?.on("error", () => {}).end(input);
    const [output, errors] = [child.stdout, child.stderr].map((stream) => (stream ? text(stream) : ""));
    return Promise.all([output ?? "", errors ?? "", once(child, "exit")]).then(
      ([said, complained]) => [said, complained],
      (error) => ["", messageOf(error)],
    );
  }
}
