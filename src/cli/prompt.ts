import { createInterface } from "node:readline/promises";
import { Writable } from "node:stream";
import { setTimeout as sleep } from "node:timers/promises";

/** Reads a line at the terminal without showing it. */
export async function promptHidden(question: string): Promise<string> {
  const output = new Writable({ write: (_chunk, _encoding, done) => done() });
  const reader = createInterface({ input: process.stdin, output, terminal: true }).on("SIGINT", () =>
    process.exit(130),
  );
  // Only now is the echo off.
  process.stderr.write(question);
  const ended = (): never => process.exit(1);
  try {
    return await reader.once("close", ended).question("");
  } finally {
    reader.off("close", ended).close();
    process.stderr.write("\n");
  }
}

/** Reads a line at the terminal. What was typed before the question appeared does not answer it. */
export async function promptLine(question: string): Promise<string> {
  const reader = createInterface({ input: process.stdin, output: process.stderr }).on("SIGINT", () =>
    process.exit(130),
  );
  try {
    await sleep(100);
    reader.write(null, { ctrl: true, name: "u" });
    return await reader.question(question);
  } finally {
    reader.close();
  }
}
