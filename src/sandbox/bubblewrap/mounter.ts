// Adds mounts to a sandbox that is already running, from outside it.
//
// bubblewrap makes a missing mount point, and before 0.12.0 it follows links onto the host as it does so
// (CVE-2026-87766). So it is given no mount point in a folder that a caller could change. Those mounts are made here,
// by programs that make nothing, and the caller then checks in the kernel's table where each one landed.
import { spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import { text } from "node:stream/consumers";
import { messageOf } from "../../lib/errors.ts";

/** Both are paths in the sandbox. The new mount has the flags of the one that `from` lies in. */
export interface Bind {
  from: string;
  at: string;
}

const MOUNT_MS = 60_000;

const SCRIPT = `while IFS= read -rd '' from && IFS= read -rd '' at; do mount -n -c --rbind ".$from" ".$at"; done`;

export class Mounter {
  #userNamespace: number | undefined;

  /**
   * Call this while bubblewrap still waits in its set-up. It then moves on into a second user namespace, which has no
   * right to mount.
   */
  constructor(private readonly pid: number) {
    this.#userNamespace = fs.openSync(`/proc/${pid}/ns/user`, "r");
  }

  /** Tries each one, and returns the first complaint. */
  async bind(binds: readonly Bind[]): Promise<string> {
    if (binds.length === 0 || this.#userNamespace === undefined) return "";
    const enter = ["--user=/proc/self/fd/3", `--mount=/proc/${this.pid}/ns/mnt`, "--preserve-credentials"];
    // The programs are the host's, so a mount that goes astray cannot replace one that runs with this much power.
    const where = ["--root=/", `--wd=/proc/${this.pid}/root`];
    const child = spawn("nsenter", [...enter, ...where, "bash", "--norc", "-c", SCRIPT], {
      env: { PATH: "/usr/bin:/bin:/usr/sbin:/sbin" },
      stdio: ["pipe", "ignore", "pipe", this.#userNamespace],
      timeout: MOUNT_MS,
    });
    child.stdin?.on("error", () => {}).end(binds.map(({ from, at }) => `${from}\0${at}\0`).join(""));
    return Promise.all([child.stderr ? text(child.stderr) : "", once(child, "exit")]).then(
      ([said]) => /^(mount|nsenter|bash): .*/m.exec(said)?.[0] ?? "",
      messageOf,
    );
  }

  close(): void {
    if (this.#userNamespace !== undefined) fs.closeSync(this.#userNamespace);
    this.#userNamespace = undefined;
  }
}
