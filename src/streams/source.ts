// The contract between a stream and its source, and what the sources that read a path share.
import fs from "node:fs";
import path from "node:path";
import { stripVTControlCharacters } from "node:util";
import { END_BYTES, lineSplitter } from "../lib/lines.ts";
import { withinAny } from "../lib/paths.ts";

const MAX_LINE_BYTES = 64 * 1024;
const MAX_LINKS = 40;

/** Resolves once the other end has taken the data. */
export type Send = (data: string, topic: string) => Promise<void>;

/** Where a source delivers. */
export interface Sink {
  /** The source is connected, and misses nothing from here on. */
  opened(send?: Send): void;
  message(text: string, topic?: string): void;
  /** Tells readers of something that is missing. */
  note(text: string): void;
}

/** Makes one connection. It rejects with the cause once that has ended, which the signal can bring about. */
export type Source = (sink: Sink, signal: AbortSignal) => Promise<never>;

/** Returns a function that takes bytes, and delivers each line that is not empty, without its colour codes. */
export const linesTo = (sink: Sink): ((chunk: Buffer) => void) =>
  lineSplitter(MAX_LINE_BYTES, (line, whole) => {
    const text = whole ? line.toString() : `${line.subarray(0, END_BYTES)}… (the rest of a long line is left out)`;
    const plain = stripVTControlCharacters(text).replace(/\r$/, "");
    if (plain) sink.message(plain);
  });

/** Follows the links in an absolute path. One in a `writable` folder is refused: a caller could point it anywhere. */
export function realSourcePath(file: string, writable: readonly string[]): string {
  const names = file.split(path.sep);
  let [real, links] = [path.sep as string, 0];
  while (names.length > 0) {
    const next = path.join(real, names.shift() as string);
    if (!fs.lstatSync(next).isSymbolicLink()) real = next;
    else if (withinAny(writable, next)) throw new Error(`${file} leads through a link that a caller can change`);
    else if (++links > MAX_LINKS) throw new Error(`${file} is a loop of links`);
    else {
      const target = fs.readlinkSync(next);
      if (path.isAbsolute(target)) real = path.sep;
      names.unshift(...target.split(path.sep));
    }
  }
  return real;
}
