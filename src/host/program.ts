import { spawn } from "node:child_process";
import { StringDecoder } from "node:string_decoder";
import { messageOf } from "../lib/errors.ts";

const MAX_OUTPUT_BYTES = 1 << 20;

export interface Ran {
  /** Why it did not succeed, such as "exit code 1". Absent if it did. */
  fault?: string;
  /** Absent unless it exited by itself. */
  code?: number;
  stdout: string;
  stderr: string;
}

interface RunOptions {
  timeoutMs: number;
  input?: string;
  /** Which part of a long output stays. The end usually says the most. */
  keep?: "start" | "end";
  cwd?: string;
  uid?: number;
  gid?: number;
  env?: NodeJS.ProcessEnv;
  signal?: AbortSignal;
  /** Asks the process group to end, with SIGTERM. */
  terminate?: AbortSignal;
  /** Told of the output as it comes. */
  heard?(stream: "stdout" | "stderr", text: string): void;
}

/** Runs a program on the host, outside any sandbox. A limit or a cancel ends its whole process group. */
export function runProgram(
  [program = "", ...args]: readonly string[],
  { timeoutMs, input, signal, keep, terminate, heard, ...options }: RunOptions,
): Promise<Ran> {
  return new Promise((resolve) => {
    const child = spawn(program, args, { ...options, detached: true });
    const [stdout, stderr] = [child.stdout, child.stderr].map((stream) => {
      const chunks: Buffer[] = [];
      let size = 0;
      let full = false;
      const decoder = new StringDecoder();
      stream.on("data", (chunk: Buffer) => {
        heard?.(stream === child.stdout ? "stdout" : "stderr", decoder.write(chunk));
        if (keep === "start" && size + chunk.length > MAX_OUTPUT_BYTES) full = true;
        if (full) return;
        size += chunk.length;
        chunks.push(chunk);
        while (size > MAX_OUTPUT_BYTES) size -= chunks.shift()?.length ?? size;
      });
      return chunks;
    });
    const finish = (fault: string | undefined, code?: number): void => {
      clearTimeout(timer);
      signal?.removeEventListener("abort", cancel);
      for (const stream of [child.stdout, child.stderr]) stream.destroy();
      resolve({
        fault,
        code,
        stdout: Buffer.concat(stdout ?? []).toString(),
        stderr: Buffer.concat(stderr ?? []).toString(),
      });
    };
    const send = (name: NodeJS.Signals): void => {
      try {
        if (child.pid) process.kill(-child.pid, name);
      } catch {
        // It has just ended by itself.
      }
    };
    const kill = (why: string): void => {
      send("SIGKILL");
      finish(why);
    };
    terminate?.addEventListener("abort", () => send("SIGTERM"));
    const cancel = (): void => kill("cancelled");
    const timer = setTimeout(() => kill(`no end within ${timeoutMs / 1000} s`), timeoutMs);
    if (signal?.aborted) cancel();
    signal?.addEventListener("abort", cancel);
    child.on("error", (error) => finish(messageOf(error)));
    child.on("close", (code, killedBy) =>
      finish(code === 0 ? undefined : killedBy ? `killed by ${killedBy}` : `exit code ${code}`, code ?? undefined),
    );
    child.stdin.on("error", () => {}).end(input);
  });
}
