// All that the rest of postern knows of the program which makes a sandbox. bubblewrap/ is the one implementation.
import type { ChildProcess } from "node:child_process";
import type dgram from "node:dgram";
import { once } from "node:events";
import type net from "node:net";
import type { Readable } from "node:stream";
import { text } from "node:stream/consumers";
import type { Bind, Mount } from "./mounts.ts";
import { systemMounts } from "./system.ts";

const DEFAULT_TIMEOUT_MS = 30_000;
const MAX_ERROR_LENGTH = 4000;

/** A sandbox has no network but its own loopback, no capabilities, and no file that `mounts` does not give it. */
export interface SandboxSpec {
  mounts: readonly Mount[];
  /** Its first process. When that ends, all the others do. */
  argv: readonly string[];
  /** Gives it a /dev/shm, of this size if the backend can bound it. */
  sharedMemoryBytes?: number;
  /** Lets it read its files whatever their modes. */
  ignoresModes?: boolean;
}

/** Opens sockets in a sandbox's network, on any port, for the service to use. */
export interface SandboxNetwork {
  listen(host: string, port: number): Promise<net.Server>;
  bindUdp(host: string, port: number): Promise<dgram.Socket>;
  connect(host: string, port: number): Promise<net.Socket>;
  /** Accepts what is dialled on this port at any address but the sandbox's own. A socket's local address says which. */
  intercept(port: number): Promise<net.Server>;
}

export interface RunningSandbox {
  /** The host's id of its first process. */
  pid: number;
  network: SandboxNetwork;
  /**
   * Makes the mounts of the spec that lie inside other folders of the host, and covers `INSIDE.hidden`. Call it once the
   * first process runs, and before that starts another. It and `bind` resolve with the first error, or "".
   */
  finishMounts(): Promise<string>;
  /** Adds mounts on paths that exist. A link can misdirect one, so check the mount table afterwards. */
  bind(binds: readonly Bind[]): Promise<string>;
  /** The inodes of the socket files that its own processes have bound. */
  socketInodes(): Promise<Set<number>>;
}

export interface Launched {
  /** Its standard streams are those of the first process. */
  child: ChildProcess;
  /** Undefined if it did not start. */
  started: Promise<RunningSandbox | undefined>;
}

export interface Backend {
  /** Such as `bubblewrap 0.12.0`. */
  version(): Promise<string>;
  launch(spec: SandboxSpec): Launched;
}

/** A backend that is known to work here, or why there is none, with the remedy. */
export type Probed = { backend: Backend; fault?: undefined } | { fault: string };

/** Runs one program in a sandbox of its own, with the system folders added. `read` takes its output as it comes. */
export async function runOnce(
  backend: Backend,
  spec: SandboxSpec,
  {
    input = "",
    read,
    timeoutMs = DEFAULT_TIMEOUT_MS,
  }: { input?: string; read?(output: Readable): Promise<void>; timeoutMs?: number } = {},
): Promise<{ code: number | null; stdout: string; stderr: string }> {
  const { child } = backend.launch({ ...spec, mounts: [...systemMounts(), ...spec.mounts] });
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
