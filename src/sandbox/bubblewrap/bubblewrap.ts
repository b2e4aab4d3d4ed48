// The backend that makes sandboxes with bubblewrap.
import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import type { Readable, Writable } from "node:stream";
import { json, text } from "node:stream/consumers";
import { promisify } from "node:util";
import { messageOf } from "../../lib/errors.ts";
import { withinAny } from "../../lib/paths.ts";
import type { Backend, Launched, Probed, SandboxSpec } from "../backend.ts";
import { isBind, type Mount, mountTable } from "../mounts.ts";
import { INSIDE, SYSTEM_PATH, systemMounts } from "../system.ts";
import { Mounter, staged } from "./mounter.ts";

const PROBE_MS = 30_000;
const NO_MOUNT = "no mask could be mounted";

const ISOLATION = [
  ...["--unshare-all", "--unshare-user", "--die-with-parent", "--new-session", "--as-pid-1"],
  // Started by root, bubblewrap would keep its capabilities.
  ...["--cap-drop", "ALL", "--proc", "/proc", "--dev", "/dev", "--setenv", "PATH", SYSTEM_PATH.join(":")],
];

const BINDS = { read: "--ro-bind", write: "--bind", device: "--dev-bind" };

/** The file systems that bubblewrap makes turn read-only last, since later mounts may need a place in them. */
function mountArguments(mounts: readonly Mount[]): string[] {
  const made = mounts.flatMap((mount) => {
    if (mount.kind === "link") return ["--symlink", mount.to, mount.at];
    return isBind(mount) ? [BINDS[mount.kind], mount.from ?? mount.at, mount.at] : ["--tmpfs", mount.at];
  });
  const empty = mounts.filter(({ kind }) => kind === "empty").map(({ at }) => at);
  // One that a later mount covers cannot be remounted.
  const reachable = empty.filter((at, index) => !withinAny(empty.slice(index + 1), at));
  return [...made, ...[...reachable, "/dev", "/"].flatMap((at) => ["--remount-ro", at])];
}

class Bubblewrap implements Backend {
  /** `isRecent` is 0.8 or newer, which can forbid nested user namespaces and bound a tmpfs. */
  constructor(
    private readonly program: string,
    private readonly isRecent: boolean,
  ) {}

  async version(): Promise<string> {
    return (await promisify(execFile)(this.program, ["--version"])).stdout.trim();
  }

  launch({ mounts, argv, sharedMemoryBytes, ignoresModes }: SandboxSpec): Launched {
    const child = spawn(this.program, ["--info-fd", "3", "--args", "4", "--", ...argv], {
      cwd: "/",
      env: {},
      // Out of the service's process group, so that Ctrl-C reaches the service alone and it records what it ends.
      detached: true,
      stdio: ["pipe", "pipe", "pipe", "pipe", "pipe", "pipe"],
    });
    // A sandbox that dies breaks its pipes, and its exit already reports that.
    for (const stream of child.stdio ?? []) stream?.on("error", () => {});
    const { early, late } = staged([{ kind: "empty", at: INSIDE.empty }, ...mounts]);
    const size = this.isRecent ? ["--size", `${sharedMemoryBytes}`] : [];
    const words = [
      ...ISOLATION,
      // The set-up waits here for the end of descriptor 5, while the Mounter opens its user namespace.
      ...["--file", "5", "/run/postern/started", "--dir", INSIDE.hidden],
      ...(ignoresModes ? ["--cap-add", "CAP_DAC_READ_SEARCH"] : this.isRecent ? ["--disable-userns"] : []),
      ...(sharedMemoryBytes ? [...size, "--tmpfs", "/dev/shm"] : []),
      ...mountArguments(early),
    ];
    (child.stdio?.[4] as Writable | undefined)?.end(`${words.join("\0")}\0`);
    const started = json(child.stdio?.[3] as Readable)
      .then((info) => new Mounter((info as { "child-pid": number })["child-pid"], late))
      .catch(() => undefined)
      .finally(() => (child.stdio?.at(5) as Writable | undefined)?.end());
    child.on("exit", () => started.then((mounter) => mounter?.close()));
    return { child, started };
  }
}

/** Starts a sandbox, and adds a mount to it. Returns what went wrong. */
async function tryOut(backend: Backend): Promise<string | undefined> {
  const { child, started } = backend.launch({ mounts: systemMounts(), argv: ["bash", "-c", "echo; read -r"] });
  const timer = setTimeout(() => child.kill("SIGKILL"), PROBE_MS);
  const said = text(child.stderr as Readable);
  try {
    const isUp = await Promise.race([once(child.stdout as Readable, "data"), once(child, "exit").then(() => false)]);
    const sandbox = await started;
    if (!isUp || !sandbox) return (await said).trim();
    const error = await sandbox.finishMounts();
    return mountTable(sandbox.pid).includes(` ${INSIDE.hidden} `) ? undefined : `${NO_MOUNT}: ${error}`;
  } finally {
    clearTimeout(timer);
    child.stdin?.end();
  }
}

/** Finds out whether commands can run here, by starting a real sandbox. */
export async function probe(): Promise<Probed> {
  if (process.platform !== "linux") return { fault: "Commands need Linux, where bubblewrap gives them a sandbox." };
  const folders = (process.env.PATH ?? "/usr/bin").split(":").filter((folder) => folder.startsWith("/"));
  const program = folders.map((folder) => `${folder}/bwrap`).find((file) => fs.existsSync(file));
  if (!program) return { fault: "bubblewrap is not installed. The operator can run: sudo apt install bubblewrap" };
  let said = "";
  for (const backend of [new Bubblewrap(program, true), new Bubblewrap(program, false)]) {
    const fault = await tryOut(backend).catch(messageOf);
    if (fault === undefined) return { backend };
    said = fault;
  }
  return { fault: `A sandbox cannot start (${said}). ${remedy(said)}` };
}

function remedy(said: string): string {
  if (said.includes("execvp bash")) return "The operator can install bash.";
  if (said.startsWith(NO_MOUNT)) {
    return "That takes nsenter and mount, and a unit that allows setns. The operator can run: sudo apt install util-linux mount";
  }
  const apparmor = "/proc/sys/kernel/apparmor_restrict_unprivileged_userns";
  if (fs.existsSync(apparmor) && fs.readFileSync(apparmor, "utf8").trim() === "1") {
    const profile = "profile bwrap /usr/bin/bwrap flags=(unconfined) { userns, }";
    const command = `echo 'abi <abi/4.0>, ${profile}' | sudo tee /etc/apparmor.d/bwrap && sudo systemctl reload apparmor`;
    return `AppArmor blocks user namespaces. The operator can allow them for bubblewrap with: ${command}`;
  }
  return (
    "It needs user namespaces. The operator can allow them with: sudo sysctl user.max_user_namespaces=15000 " +
    "(older Debian also needs kernel.unprivileged_userns_clone=1; a container or a service unit must permit them too)."
  );
}
