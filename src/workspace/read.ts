// What file_read answers: a page of numbered lines, or an image.
import fs from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { Failure } from "../lib/errors.ts";
import type { CallContext } from "../trust/effects.ts";
import type { Opened } from "./confine.ts";
import { HEAD_BYTES, isGzip } from "./text/bytes.ts";
import { NAME_ENCODING } from "./text/format.ts";
import { type Page, type Place, pageAt, placeOfByte, placeOfLine, tailOf } from "./text/lines.ts";
import { type TextFile, textFile, unpacked } from "./text/text-file.ts";
import { counted, ROOM, withNotes } from "./words.ts";

/** Models take little more, and a reply is held in memory several times over. */
export const MAX_WHOLE_BYTES = 2 * 1024 * 1024;
const POLL_MS = 100;

export interface Range {
  offset?: number;
  limit?: number;
  tail?: number;
  byte?: number;
  follow_s?: number;
  encoding?: string;
}

/** A call that may have asked for progress. */
export type Reader = CallContext & { emit?(event: { message: string }): unknown };

export type Reading = { text: string } | { image: Buffer; mimeType: string };

const IMAGES = { png: /^89504e470d0a1a0a/, jpeg: /^ffd8ff/, gif: /^474946383[79]61/, webp: /^52494646.{8}57454250/ };

export function imageType(head: Buffer): string | undefined {
  const magic = head.toString("hex", 0, 12);
  const found = Object.entries(IMAGES).find(([, pattern]) => pattern.test(magic));
  return found && `image/${found[0]}`;
}

/** Undefined if a followed file was replaced or emptied, as a rotated log is. */
export async function read(call: Reader, opened: Opened, range: Range): Promise<Reading | undefined> {
  const { offset, limit, tail, byte, follow_s, encoding } = range;
  const { size } = opened.stat;
  const raw = textFile(call, opened, encoding);
  const mimeType = imageType(raw.bytes.head);
  if (mimeType) {
    if (size <= MAX_WHOLE_BYTES) return { image: await raw.bytes.read(0, size), mimeType };
    const why = `${raw.name} is an ${mimeType} of ${size} bytes, and a reply holds ${MAX_WHOLE_BYTES}, so none is shown.`;
    throw new Failure("too_large", `${why} Scale it down with a command and read that, or fetch it with postern cp.`);
  }
  let file = await unpacked(call, raw, encoding);
  if (file.format.binary) {
    throw new Failure(
      "binary",
      `${file.name} is a binary file of ${size} bytes. To read it as text, give \`encoding\`.`,
    );
  }
  const follows = follow_s !== undefined && !isGzip(raw.bytes);
  if (follows && byte !== undefined && byte > size) return undefined;
  const last = tail === undefined ? undefined : await tailOf(file, tail, follows ? ROOM / 2 : ROOM);
  const from = last?.byte ?? byte ?? (follows && offset === undefined ? size : undefined);
  let place = await (from === undefined ? placeOfLine(file, offset ?? 1) : placeOfByte(file, from));
  let quiet = false;
  if (follows) {
    const awaited = async (): Promise<boolean> => {
      file = textFile(call, { ...opened, stat: fs.fstatSync(opened.fd) }, encoding);
      if (from === undefined && place.line !== offset) place = await placeOfLine(file, offset ?? 1);
      const fresh = await file.bytes.read(last ? size : place.byte, HEAD_BYTES);
      return fresh.length === HEAD_BYTES || file.format.units(fresh).includes(file.format.newline);
    };
    const outcome = await follow(call, opened, follow_s, awaited);
    if (outcome === "rotated") return undefined;
    quiet = outcome === "quiet";
  }
  const page = await pageAt(file, place.byte, ROOM, limit, follows && !quiet);
  const lines = page.lines.map((line, index) => (place.line ? `${place.line + index}\t${line}` : line));
  const notes = [
    last?.cut && `Only this much of the last ${counted(tail ?? 0, "line")} fits: it starts at byte ${place.byte}.`,
    lines.length > 0 && !place.line && "Lines this far in are not counted. file_search gives a line's number.",
    page.undecodable &&
      `Some bytes are not ${file.format.encoding.toUpperCase()}, and show as \uFFFD. ${NAME_ENCODING}`,
    file.format.assumed &&
      lines.some((line) => line.includes("\0")) &&
      'It holds NUL bytes. If it is UTF-16 with no byte-order mark, give `encoding`: "utf-16le".',
    !page.more && file.bytes.truncated?.() && "The gzip file is cut short, or is still being written.",
    quiet && `No new line came in ${follow_s} s.`,
    follows ? `To follow on, give byte=${page.next} with follow_s.` : await ending(file, place, page, size),
  ];
  return { text: withNotes(lines, notes) };
}

async function ending({ bytes, format }: TextFile, { byte, line }: Place, page: Page, size: number): Promise<string> {
  const { lines, next, more, split } = page;
  if (split) return `This line is cut. Go on with byte=${next}${line ? `, or skip it with offset=${line + 1}` : ""}.`;
  if (more)
    return `More follows; the file has ${size} bytes. Go on with ${line ? `offset=${line + lines.length}` : `byte=${next}`}.`;
  if (lines.length > 0) return "";
  if (bytes.head.length === format.start) return "The file is empty.";
  const ended = format.units(await bytes.read(byte - format.width, format.width)) === format.newline;
  const length = line ? `${counted(ended ? line - 1 : line, "line")} and ` : "";
  return `Nothing is there: the file has ${length}${await bytes.size()} bytes.`;
}

/** Polls, because a watch misses writes on network and FUSE file systems. */
async function follow(
  call: Reader,
  { fd, stat, verdict }: Opened,
  seconds: number,
  awaited: () => Promise<boolean>,
): Promise<"came" | "quiet" | "rotated"> {
  const deadline = performance.now() + seconds * 1000;
  let size = stat.size;
  if (await awaited()) return "came";
  await call.emit?.({ message: "Waiting for a new line." });
  while (performance.now() < deadline) {
    await sleep(POLL_MS, undefined, { signal: call.signal });
    const before = size;
    size = fs.fstatSync(fd).size;
    if (size < before) return "rotated";
    if (size > before && (await awaited())) return "came";
    const named = fs.lstatSync(verdict.what, { throwIfNoEntry: false });
    if (named && named.ino !== stat.ino) return "rotated";
  }
  return "quiet";
}
