// Reaches a path's own entry on disk: through no link, and also if its name is not UTF-8.
import { isUtf8 } from "node:buffer";
import fs from "node:fs";
import path from "node:path";
import { codeOf } from "../lib/errors.ts";
import { type Held, hold } from "../lib/fs/hold.ts";
import { contentStampOf } from "../lib/fs/part-file.ts";
import type { Entry } from "./entry.ts";

/** In a name that is not UTF-8, each byte above 127 is spelled as a lone surrogate, which no real name has. */
const ESCAPE = 0xdc00;

export const isEscaped = (name: string): boolean => /\p{Cs}/u.test(name);

/** What to hand to `fs` for a name in the folder `at`. */
export const nameIn = (at: string, name: string): string | Buffer =>
  isEscaped(name) ? Buffer.concat([Buffer.from(`${at}/`), Buffer.from(name, "latin1")]) : path.join(at, name);

export function namesOf(at: string): string[] {
  const spell = (name: Buffer): string =>
    isUtf8(name) ? String(name) : String.fromCharCode(...[...name].map((byte) => (byte < 128 ? byte : ESCAPE + byte)));
  return fs.readdirSync(at, "buffer").map(spell);
}

/** Undefined if the folder is gone, or is now a file or a link. */
function holdIfThere(folder: string): Held | undefined {
  try {
    const held = hold(folder);
    if (held.stat.isDirectory()) return held;
    held.release();
  } catch (error) {
    if (!["ENOENT", "ENOTDIR", "ELOOP", "path_moved"].includes(codeOf(error) ?? "")) throw error;
  }
  return undefined;
}

/** Runs `look` with a path that leads to the folder. Undefined if that is gone. Throws if it is closed. */
export function inFolder<T>(folder: string, look: (at: string) => T): T | undefined {
  const held = holdIfThere(folder);
  try {
    return held && look(held.at);
  } finally {
    held?.release();
  }
}

/** As `inFolder` for many paths in a row: it keeps the last folder held, until `release`. */
export class LastFolder {
  #last: { folder: string; held: Held | undefined } | undefined;

  readonly enter: typeof inFolder = (folder, look) => {
    if (this.#last?.folder !== folder) this.release();
    this.#last ??= { folder, held: holdIfThere(folder) };
    return this.#last.held && look(this.#last.held.at);
  };

  release(): void {
    this.#last?.held?.release();
    this.#last = undefined;
  }
}

export const statIn = (at: string, name: string): fs.Stats | undefined =>
  fs.lstatSync(nameIn(at, name), { throwIfNoEntry: false });

export const stampOf = (stat: fs.Stats): string => (stat.isFile() ? contentStampOf(stat) : `${stat.ino}`);

export const isUnchanged = (entry: Entry | undefined, stat: fs.Stats): boolean =>
  entry?.kind === "file" && entry.ctime === stat.ctimeMs && entry.stamp === stampOf(stat);
