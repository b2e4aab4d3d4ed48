import { spawn } from "node:child_process";
import type { Readable } from "node:stream";
import { StringDecoder } from "node:string_decoder";
import { attempt, messageOf } from "../lib/errors.ts";

const MAX_OUTPUT_BYTES = 1 << 20;

export interface ProgramResult {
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
  /** Receives the output as it arrives. */
  onOutput?(stream: "stdout" | "stderr", text: string): void;
}

/** Collects the start or the end of a stream, and returns the function that gives it as text. */
function capture(stream: Readable, keep: RunOptions["keep"], onText: (text: string) => void): () => string {
  const chunks: Buffer[] = [];
  const decoder = new StringDecoder();
  let size = 0;
  stream.on("data", (chunk: Buffer) => {
    onText(decoder.write(chunk));
    size += chunk.length;
    if (keep === "start" && size > MAX_OUTPUT_BYTES) return;
    chunks.push(chunk);
    while (size > MAX_OUTPUT_BYTES) size -= chunks.shift()?.length ?? size;
  });
  return () => Buffer.concat(chunks).toString();
}

/** Runs a program on the host, outside any sandbox. A timeout or an abort kills its whole process group. */
export function runProgram(
  [program = "", ...args]: readonly string[],
  { timeoutMs, input, signal, keep, terminate, onOutput, ...options }: RunOptions,
): Promise<ProgramResult> {
  return new Promise((resolve) => {
    const child = spawn(program, args, { ...options, detached: true });
    const stdout = capture(child.stdout, keep, (text) => onOutput?.("stdout", text));
    const stderr = capture(child.stderr, keep, (text) => onOutput?.("stderr", text));
    const finish = (fault: string | undefined, code?: number): void => {
      clearTimeout(timer);
      signal?.removeEventListener("abort", cancel);
      for (const stream of [child.stdout, child.stderr]) stream.destroy();
      resolve({ fault, code, stdout: stdout(), stderr: stderr() });
    };
    // This fails if it has just ended by itself.
    const send = (name: NodeJS.Signals) => attempt(() => child.pid && process.kill(-child.pid, name));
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
