// Bounded views of a job's output.
import { once } from "node:events";
import { setImmediate as nextTurn } from "node:timers/promises";
import type { Worker } from "node:worker_threads";
import { Failure } from "../../lib/errors.ts";
import { asDisplayed } from "../../lib/terminal-text.ts";
import { withTimeout } from "../../lib/timeout.ts";
import { type Job, MAX_BUFFERED_BYTES } from "./job.ts";

const HEAD_BYTES = 2500;
const TAIL_BYTES = MAX_BUFFERED_BYTES - HEAD_BYTES;
const CHUNK_BYTES = 256 * 1024;
/** A longer line counts as several, so that all of it can be paged through. */
const LINE_CHARACTERS = 2000;
const SEARCH_MS = 10_000;
/** For one caller. Each search uses a thread. */
const MAX_SEARCHES = 4;

const isContinuation = (byte = 0): boolean => (byte & 0xc0) === 0x80;

const displayed = ({ record }: Job, text: string): string => (record.tty ? asDisplayed(text) : text);

/** The output from a byte on, or its head and tail if that is too much. Cuts fall between lines where they can. */
export const headAndTail = (job: Job, from: number): string => displayed(job, shortened(job, from));

function shortened(job: Job, from: number): string {
  if (job.bytes - from <= MAX_BUFFERED_BYTES) return String(job.read(from, job.bytes));
  const head = job.read(from, from + HEAD_BYTES + 1);
  const tail = job.read(job.bytes - TAIL_BYTES, job.bytes);
  let end = head.lastIndexOf(10) + 1 || HEAD_BYTES;
  let start = tail.subarray(0, TAIL_BYTES / 2).indexOf(10) + 1;
  for (let step = 0; step < 3; step++) {
    if (isContinuation(head[end])) end--;
    if (isContinuation(tail[start])) start++;
  }
  const left = job.bytes - from - end - (TAIL_BYTES - start);
  const how = `job_read {"id":"${job.record.id}"} takes "pattern" to search it all, or "offset" to read from a line`;
  return `${head.toString("utf8", 0, end).trimEnd()}\n[… ${left} bytes left out. ${how}.]\n${tail.subarray(start)}`;
}

/** The output's lines, a batch at a time. */
async function* linesOf(job: Job): AsyncGenerator<string[]> {
  const decoder = new TextDecoder();
  const pieces = new RegExp(`[^]{1,${LINE_CHARACTERS}}`, "gu");
  let rest = "";
  for (let at = 0, end = job.bytes; at < end; at += CHUNK_BYTES) {
    const text = rest + decoder.decode(job.read(at, Math.min(end, at + CHUNK_BYTES)), { stream: true });
    const lines = text
      .split("\n")
      .flatMap((line) => (line.length > LINE_CHARACTERS ? (line.match(pieces) ?? []) : line));
    rest = lines.pop() ?? "";
    yield lines.map((line) => displayed(job, line));
    await nextTurn();
  }
  if (rest) yield [displayed(job, rest)];
}

/** A slow pattern must not stall other callers, so it runs in a thread that can be ended. */
const MATCHER = `
const { parentPort, workerData } = process.getBuiltinModule("node:worker_threads");
const pattern = new RegExp(workerData);
parentPort.on("message", (lines) => parentPort.postMessage(lines.map((line) => pattern.test(line.replace(/\\r$/, "")))));`;

async function matching(worker: Worker, lines: string[], signal: AbortSignal): Promise<boolean[]> {
  worker.postMessage(lines);
  const [hits] = await once(worker, "message", { signal }).catch(() => {
    throw new Failure("pattern_slow", `The search did not end in ${SEARCH_MS / 1000} s. Use a simpler pattern.`);
  });
  return hits;
}

export interface Range {
  /** The first line, from 1. */
  offset?: number;
  limit?: number;
  tail?: number;
  pattern?: string;
}

/** Each worker, with the peer that it searches for. */
const searching = new Map<Worker, string>();

/** Numbered lines: a range of all, or of those that match. */
export async function selectLines(job: Job, range: Range, cancel: AbortSignal): Promise<string> {
  if (range.pattern === undefined) return select(job, range);
  const { Worker } = await import("node:worker_threads");
  if ([...searching.values()].filter((name) => name === job.record.caller).length >= MAX_SEARCHES) {
    throw new Failure("busy", `You have ${MAX_SEARCHES} searches of job output under way. Wait for one to end.`);
  }
  const worker = new Worker(MATCHER, { eval: true, workerData: range.pattern, execArgv: [] }).on("error", () => {});
  searching.set(worker, job.record.caller);
  try {
    return await withTimeout(SEARCH_MS, cancel, (signal) =>
      select(job, range, (lines) => matching(worker, lines, signal)),
    );
  } finally {
    await worker.terminate();
    searching.delete(worker);
  }
}

async function select(job: Job, range: Range, match?: (lines: string[]) => Promise<boolean[]>): Promise<string> {
  const { offset = 1, tail, limit = Number.POSITIVE_INFINITY, pattern } = range;
  const chosen: string[] = [];
  let [number, size, dropped] = [0, 0, false];
  for await (const lines of linesOf(job)) {
    const hits = await match?.(lines);
    for (const [index, line] of lines.entries()) {
      if (++number < offset || (hits && !hits[index])) continue;
      const row = `${number}\t${line}`;
      size += Buffer.byteLength(row) + 1;
      if (!tail && chosen.length > 0 && (chosen.length >= limit || size > MAX_BUFFERED_BYTES)) {
        return `${chosen.join("\n")}\n[There is more. Go on with "offset": ${number}.]`;
      }
      chosen.push(row);
      while (tail && chosen.length > 1 && (chosen.length > tail || size > MAX_BUFFERED_BYTES)) {
        dropped = chosen.length <= tail;
        size -= Buffer.byteLength(chosen.shift() ?? "") + 1;
      }
    }
  }
  if (dropped) chosen.unshift('[Earlier lines do not fit. Read them with "offset".]');
  return (
    chosen.join("\n") || `[${pattern === undefined ? "Nothing there" : "No match"}. The output has ${number} lines.]`
  );
}
