import fs from "node:fs";
import path from "node:path";
import { createInterface } from "node:readline";
import { namesIn } from "../home/files.ts";

/** A file is named for the number of its first record. */
export const fileFor = (folder: string, seq: number): string =>
  path.join(folder, `${String(seq).padStart(12, "0")}.jsonl`);

export const filesOf = (folder: string): string[] =>
  namesIn(folder)
    .filter((name) => /^\d+\.jsonl$/.test(name))
    .map((name) => path.join(folder, name));

/** Every line of a journal, oldest first. */
export async function* linesOf(folder: string): AsyncGenerator<string> {
  for (const file of filesOf(folder)) yield* createInterface({ input: fs.createReadStream(file), crlfDelay: Infinity });
}

/** The last whole line of an open file, and where it ends. Anything after that is a torn write. */
export function lastLine(fd: number): { line: string; end: number } {
  const { size } = fs.fstatSync(fd);
  for (let span = 16_384; ; span *= 4) {
    const from = Math.max(0, size - span);
    const bytes = Buffer.alloc(size - from);
    fs.readSync(fd, bytes, 0, bytes.length, from);
    const end = bytes.lastIndexOf("\n");
    const start = end > 0 ? bytes.lastIndexOf("\n", end - 1) : -1;
    if (start >= 0 || from === 0) return { line: bytes.toString("utf8", start + 1, end), end: from + end + 1 };
  }
}
