// JSON files that postern writes for itself. Each carries the version of its format.
import fs from "node:fs";
import type * as z from "zod";
import { codeOf, Failure, messageOf } from "../lib/errors.ts";
import { readText, writeAtomic } from "../lib/fs/files.ts";
import { formatIssues } from "../protocol/json.ts";

const VERSION = 1;

export const storedText = (value: object): string => `${JSON.stringify({ version: VERSION, ...value }, null, 2)}\n`;

export const writeStored = (file: string, value: object): void => writeAtomic(file, storedText(value));

/**
 * Stores a caller. One that has no grant is written over its old file if the disk is full, which takes no new block:
 * the operator can always revoke, and a file that a power cut tears admits nobody either.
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
  if (typeof version === "number" && version > VERSION) {
    throw new Failure("file_newer", `${file} was written by a newer postern. Upgrade this one.`, 2);
  }
  const parsed = schema.safeParse(value);
  if (!parsed.success) throw damaged(formatIssues(parsed.error));
  return parsed.data;
}
