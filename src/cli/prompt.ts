import { createInterface } from "node:readline/promises";
import { Writable } from "node:stream";

/** Reads a line at the terminal without showing it. */
export async function promptHidden(question: string): Promise<string> {
  process.stderr.write(question);
  const output = new Writable({ write: (_chunk, _encoding, done) => done() });
  const reader = createInterface({ input: process.stdin, output, terminal: true }).on("SIGINT", () =>
    process.exit(130),
  );
  try {
    return await reader.question("");
  } finally {
    reader.close();
    process.stderr.write("\n");
  }
}
