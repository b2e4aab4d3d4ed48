// Programs need the files that their packages put in /etc, but the operator's own settings there may hold passwords.
// dpkg records the digest of each such file as it was shipped, and sandboxes get copies of those that still match.
import { createHash } from "node:crypto";
import fs from "node:fs/promises";
import os from "node:os";
import path from "node:path";
import { attempt, messageOf } from "../../lib/errors.ts";
import { log } from "../../lib/log.ts";
import { between, within, withinAny } from "../../lib/paths.ts";
import { isNearlyFull } from "../limits/disk-reserve.ts";
import type { Mount } from "../mounts.ts";
import { DPKG_STATUS, INSIDE, userName } from "../system.ts";

const MAX_FILE_BYTES = 512 * 1024;
const CONFFILE = /^ (\/etc\/.+) ([\da-f]{32})$/gm;
/** These set up the machine and its logins, and no command needs them. */
const OF_THE_MACHINE =
  /^\/etc\/(apparmor\.d|brltty|cron\..*|grub\.d|init\.d|kernel|logrotate\.d|pam\.d|security|ssh|systemd|udev)\//;

const md5 = (data: string | Buffer): string => createHash("md5").update(data).digest("hex");

export interface EtcCopy {
  /** The host's folder that stands for /etc. */
  folder: string;
  /** By their paths in /etc. */
  files: string[];
}

export class PackagedEtc {
  #latest: { installed: number; copy: Promise<EtcCopy | undefined> } | undefined;
  readonly #copies = new Map<string, EtcCopy>();

  /** Copies go in folders whose names begin with `prefix`. */
  constructor(private readonly prefix: string) {}

  /** Absent where dpkg is not the package manager, or the disk has no room. */
  async current(): Promise<EtcCopy | undefined> {
    const installed = (await fs.stat(DPKG_STATUS).catch(() => undefined))?.mtimeMs;
    if (installed === undefined) return undefined;
    if (this.#latest?.installed !== installed) {
      const copy = this.#copy().catch((error) => {
        log("warn", `Commands do not get the packages' files in /etc: ${messageOf(error)}`);
        this.#latest = undefined;
        return undefined;
      });
      this.#latest = { installed, copy };
    }
    return this.#latest.copy;
  }

  async #copy(): Promise<EtcCopy> {
    const listed = [...(await fs.readFile(DPKG_STATUS, "utf8")).matchAll(CONFFILE)];
    // Most installs change no such file. One that does gets a new copy, since running sandboxes use the old one.
    const folder = this.prefix + md5(listed.join());
    const copy = this.#copies.get(folder) ?? { folder, files: [] };
    if (this.#copies.has(folder)) return copy;
    await fs.mkdir(folder, { recursive: true, mode: 0o700 });
    for (const [, file = "", digest] of listed) {
      const stat = OF_THE_MACHINE.test(file) ? undefined : await fs.stat(file).catch(() => undefined);
      if (!stat?.isFile() || stat.size > MAX_FILE_BYTES || !(stat.mode & fs.constants.S_IROTH)) continue;
      const content = await fs.readFile(file).catch(() => undefined);
      if (!content || md5(content) !== digest) continue;
      const target = folder + file.slice("/etc".length);
      try {
        await fs.mkdir(path.dirname(target), { recursive: true });
        if (isNearlyFull(folder)) throw new Error("the disk is nearly full");
        await fs.writeFile(target, content, { mode: stat.mode & 0o777 });
      } catch (error) {
        // What little is free is needed to start a command that deletes.
        await fs.rm(folder, { recursive: true, force: true });
        throw error;
      }
      copy.files.push(file);
    }
    this.#copies.set(folder, copy);
    return copy;
  }
}

/** Shows the copies, with one link for each folder in which none of the `other` mounts lies. */
export function etcMounts(copy: EtcCopy | undefined, other: readonly Mount[]): Mount[] {
  if (!copy) return [];
  const taken = other.map(({ at }) => at).filter((at) => within("/etc", at));
  const places = copy.files
    .filter((file) => !withinAny(taken, file))
    .flatMap((file) => [...between("/etc", file), file].find((at) => !taken.some((each) => within(at, each))) ?? []);
  return [
    { kind: "read", at: INSIDE.etc, from: copy.folder },
    ...[...new Set(places)].map((at): Mount => ({ kind: "link", at, to: INSIDE.etc + at.slice("/etc".length) })),
  ];
}

/** Java and ssh take the home folder from here, and not from $HOME. `host` is the device's own file. */
export function passwdFile(host: string): string {
  const { uid, gid } = attempt(() => os.userInfo()) ?? { uid: process.getuid?.(), gid: process.getgid?.() };
  const others = host
    .split("\n")
    .map((line) => line.split(":"))
    .filter(([name, , id]) => id !== undefined && name !== userName() && id !== String(uid))
    .map(([name, , id, group, , home, shell]) => [name, "x", id, group, "", home, shell]);
  const own = [userName(), "x", uid, gid, "", INSIDE.home, "/bin/bash"];
  return [own, ...others].map((fields) => `${fields.join(":")}\n`).join("");
}
