import { type ChildProcess, execFile, type IOType, spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import type { Readable, Writable } from "node:stream";
import { json, text } from "node:stream/consumers";
import { promisify } from "node:util";
import { messageOf } from "../../lib/errors.ts";
import { SYSTEM_PATH, systemMounts } from "../system.ts";
import { Mounter } from "./mounter.ts";
import { type Mount, mountArguments, mountTable } from "./mounts.ts";

/** For a sandbox that runs one short program. */
const ONCE_MS = 30_000;
const MAX_ERROR_LENGTH = 4000;
const NO_MOUNT = "no mask could be mounted";

const ISOLATION = [
  ...["--unshare-all", "--unshare-user", "--die-with-parent", "--new-session", "--as-pid-1"],
  // Started by root, bubblewrap would keep its capabilities.
  ...["--cap-drop", "ALL", "--proc", "/proc", "--dev", "/dev", "--setenv", "PATH", SYSTEM_PATH.join(":")],
];

/** A bubblewrap that is known to work here. */
export interface Bubblewrap {
  program: string;
  flags: string[];
}

export interface Launched {
  child: ChildProcess;
  /** The sandbox's first process, and the way to add mounts to it. Undefined if it did not start. */
  started: Promise<{ pid: number; mounter: Mounter } | undefined>;
}

/** Starts `argv` as the first process of a new sandbox. Its descriptor 5 is for `channel`. */
export function launch(
  { program, flags }: Bubblewrap,
  mounts: readonly Mount[],
  argv: readonly string[],
  channel: "ipc" | IOType = "ignore",
): Launched {
  const child = spawn(program, ["--info-fd", "3", "--args", "4", "--", ...argv], {
    cwd: "/",
    env: {},
    // Out of the service's process group, so that Ctrl-C reaches the service alone and it records what it ends.
    detached: true,
    stdio: ["pipe", "pipe", "pipe", "pipe", "pipe", channel, "pipe"],
  });
  // A sandbox that dies breaks its pipes. Its exit tells of that.
  for (const stream of child.stdio ?? []) stream?.on("error", () => {});
  const all = [...ISOLATION, "--file", "6", "/run/postern/started", ...flags, ...mountArguments(mounts)];
  (child.stdio?.[4] as Writable | undefined)?.end(`${all.join("\0")}\0`);
  // bubblewrap's set-up waits for the end of descriptor 6.
  const started = json(child.stdio[3] as Readable)
    .then((info) => (info as { "child-pid": number })["child-pid"])
    .then((pid) => ({ pid, mounter: new Mounter(pid) }))
    .catch(() => undefined)
    .finally(() => (child.stdio.at(6) as Writable | undefined)?.end());
  child.on("exit", () => started.then((sandbox) => sandbox?.mounter.close()));
  return { child, started };
}

/** Runs one program in a sandbox of its own, with the system folders and `mounts`. `read` takes its output as it comes. */
export async function runOnce(
  bubblewrap: Bubblewrap,
  mounts: readonly Mount[],
  argv: readonly string[],
  {
    input = "",
    read,
    timeoutMs = ONCE_MS,
  }: { input?: string; read?(output: Readable): Promise<void>; timeoutMs?: number } = {},
): Promise<{ code: number | null; stdout: string; stderr: string }> {
  const { child } = launch(bubblewrap, [...systemMounts(), ...mounts], argv);
  const timer = setTimeout(() => child.kill("SIGKILL"), timeoutMs);
  const [output, errors] = [child.stdout as Readable, child.stderr as Readable];
  let stderr = "";
  errors.on("data", (chunk) => (stderr = `${stderr}${chunk}`.slice(0, MAX_ERROR_LENGTH)));
  child.stdin?.end(input);
  try {
    const [[code], stdout] = await Promise.all([once(child, "exit"), (read ?? text)(output), once(errors, "close")]);
    return { code, stdout: stdout ?? "", stderr: stderr.trim() };
  } finally {
    clearTimeout(timer);
    child.kill("SIGKILL");
  }
}

/** Starts a sandbox, and masks a file in it. Returns what went wrong. */
async function tryOut(bubblewrap: Bubblewrap): Promise<string | undefined> {
  const { child, started } = launch(bubblewrap, systemMounts(), ["bash", "-c", "echo; read -r"]);
  const timer = setTimeout(() => child.kill("SIGKILL"), ONCE_MS);
  const said = text(child.stderr as Readable);
  try {
    const isUp = await Promise.race([once(child.stdout as Readable, "data"), once(child, "exit").then(() => false)]);
    const sandbox = await started;
    if (!isUp || !sandbox) return (await said).trim();
    const complaint = await sandbox.mounter.bind([{ from: "/dev/null", at: "/run/postern/started" }]);
    return mountTable(sandbox.pid).includes(" /run/postern/started ") ? undefined : `${NO_MOUNT}: ${complaint}`;
  } finally {
    clearTimeout(timer);
    child.stdin?.end();
  }
}

/** Finds out whether commands can run here, by starting a real sandbox. `fault` names the cause and the remedy. */
export async function probe(): Promise<{ bubblewrap: Bubblewrap; fault?: undefined } | { fault: string }> {
  if (process.platform !== "linux") return { fault: "Commands need Linux, where bubblewrap gives them a sandbox." };
  const folders = (process.env.PATH ?? "/usr/bin").split(":").filter((folder) => folder.startsWith("/"));
  const program = folders.map((folder) => `${folder}/bwrap`).find((file) => fs.existsSync(file));
  if (!program) return { fault: "bubblewrap is not installed. The operator can run: sudo apt install bubblewrap" };
  let said = "";
  // Releases before 0.8 lack the flag.
  for (const flags of [["--disable-userns"], []]) {
    const fault = await tryOut({ program, flags }).catch(messageOf);
    if (fault === undefined) return { bubblewrap: { program, flags } };
    said = fault;
  }
  return { fault: `A sandbox cannot start (${said}). ${remedy(said)}` };
}

/** Such as `bubblewrap 0.12.0`. */
export const versionOf = async ({ program }: Bubblewrap): Promise<string> =>
  (await promisify(execFile)(program, ["--version"])).stdout.trim();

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
