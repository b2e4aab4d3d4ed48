import { type ChildProcess, type IOType, spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import type { Readable, Writable } from "node:stream";
import { text } from "node:stream/consumers";
import { messageOf } from "../trust/errors.ts";
import { type Mount, mountArguments } from "./mounts.ts";
import { SYSTEM_PATH, systemMounts } from "./system.ts";

/** For a sandbox that runs one short program. */
const ONCE_MS = 30_000;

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

/** Starts `argv` as the first process of a new sandbox. Descriptor 3 gives its process id, and 5 is for `channel`. */
export function launch(
  { program, flags }: Bubblewrap,
  mounts: readonly Mount[],
  argv: readonly string[],
  channel: "ipc" | IOType = "ignore",
): ChildProcess {
  const child = spawn(program, ["--info-fd", "3", "--args", "4", "--", ...argv], {
    cwd: "/",
    env: {},
    // Out of the service's process group, so that Ctrl-C reaches the service alone and it records what it ends.
    detached: true,
    stdio: ["pipe", "pipe", "pipe", "pipe", "pipe", channel],
  });
  // A sandbox that dies breaks its pipes. Its exit tells of that.
  for (const stream of child.stdio ?? []) stream?.on("error", () => {});
  const all = [...ISOLATION, ...flags, ...mountArguments(mounts)];
  (child.stdio?.[4] as Writable | undefined)?.end(`${all.join("\0")}\0`);
  return child;
}

/** Runs one program in a sandbox of its own, with the system folders and `mounts`. */
export async function runOnce(
  bubblewrap: Bubblewrap,
  mounts: readonly Mount[],
  argv: readonly string[],
): Promise<{ code: number | null; stdout: string; stderr: string }> {
  const child = launch(bubblewrap, [...systemMounts(), ...mounts], argv);
  const timer = setTimeout(() => child.kill("SIGKILL"), ONCE_MS);
  const read = (stream: Readable | null): Promise<string> => text(stream as Readable);
  try {
    const [[code], stdout, stderr] = await Promise.all([once(child, "exit"), read(child.stdout), read(child.stderr)]);
    return { code, stdout, stderr: stderr.trim() };
  } finally {
    clearTimeout(timer);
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
    const { code, stderr } = await runOnce({ program, flags }, [], ["bash", "-c", ":"]).catch((error) => ({
      code: 1,
      stderr: messageOf(error),
    }));
    if (code === 0) return { bubblewrap: { program, flags } };
    said = stderr;
  }
  return { fault: `A sandbox cannot start (${said}). ${remedy(said)}` };
}

function remedy(said: string): string {
  if (said.includes("execvp bash")) return "The operator can install bash.";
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
