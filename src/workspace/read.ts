// Builds the reply to file_read from a file that is already open: a page of numbered lines, or an image.
import fs from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { Failure } from "../lib/errors.ts";
import { allowed, type CallContext } from "../trust/effects.ts";
import type { OpenFile } from "./confine.ts";
import { MAX_CONTENT_BYTES, plural, withNotes } from "./reply.ts";
import { HEAD_BYTES, isGzip } from "./text/bytes.ts";
import { ENCODING_HINT } from "./text/format.ts";
import { type Page, type Position, pageAt, positionOfByte, positionOfLine, tailOf } from "./text/lines.ts";
import { decompressed, type TextFile, textFile } from "./text/text-file.ts";

/** The largest image that is returned. Models accept little more, and a reply is held in memory several times. */
export const MAX_WHOLE_BYTES = 2 * 1024 * 1024;
const POLL_MS = 100;

export interface ReadOptions {
  offset?: number;
  limit?: number;
  tail?: number;
  byte?: number;
  follow_s?: number;
  encoding?: string;
}

/** A call. It has `emit` if the caller asked for progress notifications. */
export type ReadCall = CallContext & { emit?(event: { message: string }): unknown };

export type ReadResult = { text: string } | { image: Buffer; mimeType: string };

const MAGIC = { png: /^89504e470d0a1a0a/, jpeg: /^ffd8ff/, gif: /^474946383[79]61/, webp: /^52494646.{8}57454250/ };

export function imageType(head: Buffer): string | undefined {
  const magic = head.toString("hex", 0, 12);
  const found = Object.entries(MAGIC).find(([, pattern]) => pattern.test(magic));
  return found && `image/${found[0]}`;
}

/** Returns undefined if a file that is being followed (`follow_s`) was replaced or truncated, as in log rotation. */
export async function read(call: ReadCall, opened: OpenFile, options: ReadOptions): Promise<ReadResult | undefined> {
  const { offset, limit, tail, byte, follow_s, encoding } = options;
  const { size } = opened.stat;
  const raw = textFile(call, opened, encoding);
  const mimeType = imageType(raw.bytes.head);
  if (mimeType) {
    if (size <= MAX_WHOLE_BYTES) return { image: await raw.bytes.read(0, size), mimeType };
    const why = `${raw.name} is an ${mimeType} of ${size} bytes, and a reply holds ${MAX_WHOLE_BYTES}, so none is shown.`;
    throw new Failure("too_large", `${why} Scale it down with a command and read that, or fetch it with postern cp.`);
  }
  let file = await decompressed(call, raw, encoding);
  if (file.format.binary) {
    throw new Failure(
      "binary",
      `${file.name} is a binary file of ${size} bytes. To read it as text, give \`encoding\`.`,
    );
  }
  const following = follow_s !== undefined && !isGzip(raw.bytes);
  if (following && byte !== undefined && byte > size) return undefined;
  // Find where the page starts: at the tail, at a byte, at a line, or else at the end of a followed file.
  const tailStart =
    tail === undefined ? undefined : await tailOf(file, tail, following ? MAX_CONTENT_BYTES / 2 : MAX_CONTENT_BYTES);
  const from = tailStart?.byte ?? byte ?? (following && offset === undefined ? size : undefined);
  let start = await (from === undefined ? positionOfLine(file, offset ?? 1) : positionOfByte(file, from));
  let timedOut = false;
  if (following) {
    const hasNewLine = async (): Promise<boolean> => {
      file = textFile(call, { ...opened, stat: fs.fstatSync(opened.fd) }, encoding);
      if (from === undefined && start.line !== offset) start = await positionOfLine(file, offset ?? 1);
      const appended = await file.bytes.read(tailStart ? size : start.byte, HEAD_BYTES);
      return appended.length === HEAD_BYTES || file.format.units(appended).includes(file.format.newline);
    };
    const outcome = await follow(call, opened, follow_s, hasNewLine);
    if (outcome === "rotated") return undefined;
    timedOut = outcome === "timeout";
    // The file may have been labelled during the wait.
    await call.saw(allowed(await call.judge({ kind: "read", path: opened.verdict.what })));
  }
  const page = await pageAt(file, start.byte, limit, following && !timedOut);
  const lines = page.lines.map((line, index) => (start.line ? `${start.line + index}\t${line}` : line));
  const notes = [
    tailStart?.cut && `Only this much of the last ${plural(tail ?? 0, "line")} fits: it starts at byte ${start.byte}.`,
    lines.length > 0 && !start.line && "Lines this far in are not counted. file_search gives a line's number.",
    page.undecodable &&
      `Some bytes are not ${file.format.encoding.toUpperCase()}, and show as \uFFFD. ${ENCODING_HINT}`,
    file.format.encodingAssumed &&
      lines.some((line) => line.includes("\0")) &&
      'It holds NUL bytes. If it is UTF-16 with no byte-order mark, give `encoding`: "utf-16le".',
    !page.more && file.bytes.truncated?.() && "The gzip file is cut short, or is still being written.",
    timedOut && `No new line came in ${follow_s} s.`,
    following ? `To follow on, give byte=${page.next} with follow_s.` : await closingNote(file, start, page, size),
  ];
  return { text: withNotes(lines, notes) };
}

/** The last note of a reply: how to get the next page, or why this one is empty. */
async function closingNote(file: TextFile, { byte, line }: Position, page: Page, size: number): Promise<string> {
  const { bytes, format } = file;
  const { lines, next, more, split } = page;
  if (split) return `This line is cut. Go on with byte=${next}${line ? `, or skip it with offset=${line + 1}` : ""}.`;
  if (more)
    return `More follows; the file has ${size} bytes. Go on with ${line ? `offset=${line + lines.length}` : `byte=${next}`}.`;
  if (lines.length > 0) return "";
  if (bytes.head.length === format.start) return "The file is empty.";
  const endsWithNewline = format.units(await bytes.read(byte - format.width, format.width)) === format.newline;
  const length = line ? `${plural(endsWithNewline ? line - 1 : line, "line")} and ` : "";
  return `Nothing is there: the file has ${length}${await bytes.size()} bytes.`;
}

/** Waits for a new line. It polls, because inotify misses writes on network and FUSE file systems. */
async function follow(
  call: ReadCall,
  { fd, stat, verdict }: OpenFile,
  seconds: number,
  hasNewLine: () => Promise<boolean>,
): Promise<"new line" | "timeout" | "rotated"> {
  const deadline = performance.now() + seconds * 1000;
  let size = stat.size;
  if (await hasNewLine()) return "new line";
  await call.emit?.({ message: "Waiting for a new line." });
  while (performance.now() < deadline) {
    await sleep(POLL_MS, undefined, { signal: call.signal });
    const before = size;
    size = fs.fstatSync(fd).size;
    if (size < before) return "rotated";
    if (size > before && (await hasNewLine())) return "new line";
    const atPath = fs.lstatSync(verdict.what, { throwIfNoEntry: false });
    if (atPath && atPath.ino !== stat.ino) return "rotated";
  }
  return "timeout";
}
