// JSON files that postern writes for itself. Each carries the version of its format.
import fs from "node:fs";
import type * as z from "zod";
import { codeOf, Failure, messageOf } from "../lib/errors.ts";
import { namesIn, readText, writeAtomic } from "../lib/fs/files.ts";
import { formatIssues } from "../protocol/json.ts";

export const FORMAT = 1;

let heldAt: number | undefined;

/** While an upgrade is on trial, nothing is written that the version before it could not read. Undefined ends that. */
export function holdFormat(format: number | undefined): void {
  heldAt = format;
}

export function storedText(value: object): string {
  const stored = { version: FORMAT, ...value };
  if (stored.version <= (heldAt ?? stored.version)) return `${JSON.stringify(stored, null, 2)}\n`;
  throw new Failure("format_held", "A stored format cannot change until this version has proved healthy.");
}

/** The names, without ".json", of the JSON files in a folder. */
export const storedNames = (folder: string): string[] =>
  namesIn(folder).flatMap((file) => /^([^.].*)\.json$/.exec(file)?.[1] ?? []);

export const writeStored = (file: string, value: object): void => writeAtomic(file, storedText(value));

/**
 * Stores a peer or a token. On a full disk, one without a grant is overwritten in place, which needs no new block. So
 * the operator can always revoke, and a file that a power cut corrupts admits nobody either.
 */
export function writeCaller(file: string, value: { grant?: object }): void {
  try {
    writeStored(file, value);
  } catch (error) {
    const [bytes, size] = [Buffer.from(storedText(value)), fs.statSync(file, { throwIfNoEntry: false })?.size ?? 0];
    if (value.grant || bytes.length > size || !["ENOSPC", "EDQUOT"].includes(codeOf(error) ?? "")) throw error;
    fs.writeFileSync(file, Buffer.concat([bytes, Buffer.alloc(size - bytes.length, " ")]), { flag: "r+", flush: true });
  }
}

/** Undefined if there is no such file. Fails with `file_damaged` or `file_newer`. */
export function readStored<T>(file: string, schema: z.ZodType<T>): T | undefined {
  const text = readText(file);
  if (text === undefined) return undefined;
  const damaged = (why: string): Failure =>
    new Failure("file_damaged", `${file} is damaged (${why}). Restore it from a backup, or remove it.`, 2);
  let version: unknown;
  let value: unknown;
  try {
    ({ version, ...value } = JSON.parse(text));
  } catch (error) {
    throw damaged(messageOf(error));
  }
  if (typeof version === "number" && version > FORMAT) {
    throw new Failure("file_newer", `${file} was written by a newer postern. Upgrade this one.`, 2);
  }
  const parsed = schema.safeParse(value);
  if (!parsed.success) throw damaged(formatIssues(parsed.error));
  return parsed.data;
}
