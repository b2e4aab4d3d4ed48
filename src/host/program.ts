import { spawn } from "node:child_process";
import { messageOf } from "../trust/errors.ts";

const MOST_OUTPUT_BYTES = 1 << 20;

export interface Ran {
  /** Why it did not succeed, such as "exit code 1". Absent if it did. */
  fault?: string;
  stdout: string;
  stderr: string;
}

export interface RunOptions {
  timeoutMs: number;
  input?: string;
  /** Which part of a long output stays. The end usually says the most. */
  keep?: "start" | "end";
  cwd?: string;
  uid?: number;
  gid?: number;
  env?: NodeJS.ProcessEnv;
  signal?: AbortSignal;
}

/** Runs a program on the host, outside any sandbox. A limit or a cancel ends its whole process group. */
export function runProgram(
  [program = "", ...args]: readonly string[],
  { timeoutMs, input, signal, keep, ...options }: RunOptions,
): Promise<Ran> {
  return new Promise((resolve) => {
    const child = spawn(program, args, { ...options, detached: true });
    const [stdout, stderr] = [child.stdout, child.stderr].map((stream) => {
      const chunks: Buffer[] = [];
      let size = 0;
      let full = false;
      stream.on("data", (chunk: Buffer) => {
        if (keep === "start" && size + chunk.length > MOST_OUTPUT_BYTES) full = true;
        if (full) return;
        size += chunk.length;
        chunks.push(chunk);
        while (size > MOST_OUTPUT_BYTES) size -= chunks.shift()?.length ?? size;
      });
      return chunks;
    });
    const finish = (fault: string | undefined): void => {
      clearTimeout(timer);
      signal?.removeEventListener("abort", cancel);
      for (const stream of [child.stdout, child.stderr]) stream.destroy();
      resolve({
        fault,
        stdout: Buffer.concat(stdout ?? []).toString(),
        stderr: Buffer.concat(stderr ?? []).toString(),
      });
    };
    const kill = (why: string): void => {
      try {
        if (child.pid) process.kill(-child.pid, "SIGKILL");
      } catch {
        // It has just ended by itself.
      }
      finish(why);
    };
    const cancel = (): void => kill("cancelled");
    const timer = setTimeout(() => kill(`no end within ${timeoutMs / 1000} s`), timeoutMs);
    if (signal?.aborted) cancel();
    signal?.addEventListener("abort", cancel);
    child.on("error", (error) => finish(messageOf(error)));
    child.on("close", (code, killedBy) =>
      finish(code === 0 ? undefined : killedBy ? `killed by ${killedBy}` : `exit code ${code}`),
    );
    child.stdin.on("error", () => {}).end(input);
  });
}
