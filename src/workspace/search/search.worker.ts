// The search worker. A caller's pattern runs only here, where it can be terminated. It opens no file itself.
import { parentPort, workerData } from "node:worker_threads";
import { type Bytes, fileBytes, gunzipped, isGzip } from "../text/bytes.ts";
import { Format } from "../text/format.ts";
import { type Match, scan } from "./scan.ts";
import type { Batch, Report } from "./worker-pool.ts";

const MAX_SHOWN_OF_A_LINE = 400;
const CONTEXT_BYTES = 4096;

const { heartbeat, hits } = workerData as Record<"heartbeat" | "hits", Int32Array>;
const beat = (): void => void Atomics.add(heartbeat, 0, 1);
const report = (message: Report): void => parentPort?.postMessage(message);

/** The part of a long line around `at`. A run of NULs becomes one symbol. */
function excerpt(whole: string, at = 0): string {
  const tidy = (text: string): string => text.replace(/\0+/g, "\u2400");
  const line = tidy(whole);
  const lead = line.length > MAX_SHOWN_OF_A_LINE ? tidy(whole.slice(0, at)).length : 0;
  const from = Math.max(0, lead - MAX_SHOWN_OF_A_LINE / 4);
  const to = from + MAX_SHOWN_OF_A_LINE;
  const part = line.slice(from, to).replace(/\r$|\p{Cs}/gu, "");
  return `${from > 0 ? "…" : ""}${part}${to < line.length ? "…" : ""}`;
}

/** Up to `count` lines above a match, and as many below it. */
async function around(bytes: Bytes, format: Format, { start, end }: Match, count: number): Promise<string[][]> {
  if (count === 0) return [[], []];
  const from = Math.max(format.start, start - CONTEXT_BYTES);
  const above = format.decode(await bytes.read(from, start - from)).split(format.newline);
  const next = await bytes.read(end, CONTEXT_BYTES);
  const below = format.decode(next).split(format.newline);
  if (next.length === CONTEXT_BYTES || below.at(-1) === "") below.pop();
  return [above.slice(from > format.start ? 1 : 0, -1).slice(-count), below.slice(1, count + 1)];
}

async function search({ files, pattern, encoding, context, offset, bytesLeft }: Batch): Promise<void> {
  let left = bytesLeft;
  for (const [file, { fd, size }] of files.entries()) {
    beat();
    report({ file });
    try {
      const raw = fileBytes(fd, size, beat, true);
      const bytes = isGzip(raw) ? await gunzipped(raw, beat) : raw;
      const format = new Format(bytes.head, encoding);
      if (format.binary) {
        report({ file, skipped: "binary" });
        continue;
      }
      const show = async (match: Match): Promise<void> => {
        const line = match.line();
        const nearby = await around(bytes, format, match, context);
        const [above = [], below = []] = nearby.map((lines) => lines.map((text) => excerpt(text)));
        const text = excerpt(match.text, match.text.search(pattern));
        left -= text.length + 4;
        report({ file, hit: { line, text, above, below } });
      };
      const { undecodable } = await scan(bytes, format, pattern, (match) =>
        Atomics.add(hits, 0, 1) + 1 >= offset && left > 0 ? show(match) : undefined,
      );
      if (undecodable || format.looksLikeUtf16) report({ file, skipped: "undecodable" });
      if (bytes.truncated?.()) report({ file, skipped: "unreadable" });
    } catch {
      report({ file, skipped: "unreadable" });
    }
  }
  report("done");
}

parentPort?.on("message", search);
