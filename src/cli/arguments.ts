// Reads the arguments that several command groups take: times, JSON and key files.

import { buffer } from "node:stream/consumers";
import * as z from "zod";
import { messageOf, usage } from "../lib/errors.ts";
import { decodeText, readText } from "../lib/fs/files.ts";
import { typedPath } from "../lib/fs/user-path.ts";
import { parseJson } from "../protocol/json.ts";
import { onceForAll } from "./context.ts";

const moment = z.iso.datetime({ local: true, offset: true });

/** A time as the operator types it. Without a zone it is local, as for `date` and `journalctl`. */
export function typedTime(text: string, examples: string): number {
  const full = text
    .trim()
    .toUpperCase()
    .replace(" ", "T")
    .replace(/^[\d-]{10}$/, "$&T00:00")
    .replace(/T\d\d:\d\d(?!:)/, "$&:00");
  if (moment.safeParse(full).success) return Date.parse(full);
  throw usage(`"${text}" is not a time. Write it like ${examples}2027-01-31, "2027-01-31 14:30" or 2027-01-31T14:30Z.`);
}

export function argumentsOf(json = "{}"): Record<string, unknown> {
  const form = `The arguments must be a JSON object, quoted for the shell, such as '{"path":"notes.txt"}'.`;
  let value: unknown;
  try {
    value = parseJson(json);
  } catch (error) {
    throw usage(`${messageOf(error)}\nThe shell passed on: ${json.slice(0, 200)}\n${form}`);
  }
  if (typeof value === "object" && value !== null && !Array.isArray(value)) return value as Record<string, unknown>;
  throw usage(form);
}

export const readStdin = (): Promise<string> =>
  onceForAll("stdin", async () => decodeText(await buffer(process.stdin)));

/** `-` is stdin. Returns undefined if there is no such file. */
export const readInput = async (file: string): Promise<string | undefined> =>
  file === "-" ? readStdin() : readText(typedPath(file));

/** A JWK as `postern id` prints it, or the key set that a device publishes. */
export async function readKeyFile(file: string): Promise<unknown> {
  const text = await readInput(file);
  const make = "Make it on the peer with: postern id > FILE";
  if (text === undefined) throw usage(`There is no file ${file}. ${make}`);
  try {
    const value = JSON.parse(text);
    return value.keys?.length === 1 ? value.keys[0] : value;
  } catch {
    throw usage(`${file} is not a JWK: it is not valid JSON. ${make}`);
  }
}
