// JSON from outside: bounded before it is built, and with no number or character silently changed.
import type * as z from "zod";
import { Failure, messageOf } from "../lib/errors.ts";
import { clip } from "../lib/text.ts";
import { LIMITS } from "./limits.ts";

/** A number that JavaScript would round is held as `{"postern/number": "DIGITS"}`. Node 20 has no `JSON.rawJSON`. */
const RAW = "postern/number";
const NUMBER = String.raw`-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][-+]?\d+)?`;
const IS_NUMBER = new RegExp(`^${NUMBER}$`);
const RAW_NUMBERS = new RegExp(String.raw`\{"${RAW}":"(${NUMBER})"\}`, "g");
/** The start of a string, a bracket, a colon, or a whole number or word. */
const TOKEN = /["[\]{}:]|[^"[\]{},:\s]+/g;
/** With this many significant digits any double can be written. */
const DOUBLE_DIGITS = 17;

const utf8 = new TextDecoder("utf-8", { fatal: true });

type JsonLimits = { values: number; keys: number };

/** JSON that is within the limits, and not yet parsed. */
interface Scanned {
  /** With each number that would be rounded in its raw form. */
  text: string;
  /** How many values and keys it has. */
  values: number;
  /** The first number that would be rounded. */
  inexact?: string;
}

/** Checks the limits in one pass that builds nothing: `[{},{},…]` takes some twenty times its size once parsed. */
export function scanJson(source: string | Uint8Array, max: JsonLimits = LIMITS.requestJson): Scanned {
  const text = typeof source === "string" ? source : decoded(source);
  /** For each bracket that is open, its keys so far. */
  const open: number[] = [];
  let [values, copied, marked] = [0, 0, ""];
  let inexact: string | undefined;
  TOKEN.lastIndex = 0;
  for (let match = TOKEN.exec(text); match; match = TOKEN.exec(text)) {
    const [token] = match;
    if (token === "]" || token === "}") {
      open.pop();
      // Nothing may follow the outermost bracket, and JSON.parse stops at whatever does.
      if (open.length === 0) break;
      continue;
    }
    if (token === ":") {
      const keys = (open.pop() ?? 0) + 1;
      if (keys > max.keys) throw tooLarge(`an object with over ${max.keys} keys`);
      open.push(keys);
      continue;
    }
    if (token === '"') TOKEN.lastIndex = endOfString(text, TOKEN.lastIndex);
    else if (token === "[" || token === "{") open.push(0);
    else if (isInexact(token)) {
      inexact ??= token;
      marked += `${text.slice(copied, match.index)}{"${RAW}":"${token}"}`;
      [copied, values] = [TOKEN.lastIndex, values + 2];
    }
    if (open.length > LIMITS.jsonDepth)
      throw new Failure("json_too_deep", `The JSON is nested past ${LIMITS.jsonDepth} levels. Flatten it.`, 2);
    if (++values > max.values) throw tooLarge(`over ${max.values} values and keys`);
  }
  return { text: marked + text.slice(copied), values, inexact };
}

const tooLarge = (what: string): Failure =>
  new Failure("json_too_large", `The JSON has ${what}. Use fewer at a time.`, 2);

function decoded(bytes: Uint8Array): string {
  try {
    return utf8.decode(bytes);
  } catch {
    throw new Failure("json_invalid", "The JSON is not valid UTF-8. Encode it as UTF-8.", 2);
  }
}

/** Just past the first quote that no backslash escapes. */
function endOfString(text: string, from: number): number {
  for (let at = text.indexOf('"', from); at >= 0; at = text.indexOf('"', at + 1)) {
    let backslashes = 0;
    while (text[at - 1 - backslashes] === "\\") backslashes++;
    if (backslashes % 2 === 0) return at + 1;
  }
  return text.length;
}

/** An integer must come back digit for digit. Any other number may be a double, as some program has printed it. */
function isInexact(token: string): boolean {
  if ((token.length < 16 && !/\d[eE]/.test(token)) || !IS_NUMBER.test(token)) return false;
  const number = Number(token);
  const [mantissa = "", exponent] = token.split(/e/i);
  if (exponent === undefined && Math.abs(number) > Number.MAX_SAFE_INTEGER)
    return String(number) !== token.replace(/\.0+$/, "");
  const digits = /[1-9](\d*[1-9])?/.exec(mantissa.replace(".", ""))?.[0].length ?? 0;
  return digits > DOUBLE_DIGITS || !Number.isFinite(number) || (number === 0 && digits > 0);
}

/** The value, in which a number that would be rounded is in its raw form. `stringifyExact` writes that back. */
export function parseScanned({ text }: Scanned): unknown {
  try {
    return JSON.parse(text);
  } catch (error) {
    throw new Failure("json_invalid", `The JSON is malformed: ${messageOf(error)}.`, 2);
  }
}

/** Parses JSON from outside, and refuses a number that would be rounded. */
export function parseJson(source: string | Uint8Array, max?: JsonLimits): unknown {
  const scanned = scanJson(source, max);
  const value = parseScanned(scanned);
  if (scanned.inexact) throw new Failure("json_inexact", `In the JSON, ${wouldRound(scanned.inexact)}`, 2);
  return value;
}

export const stringifyExact = (value: unknown): string => JSON.stringify(value).replace(RAW_NUMBERS, "$1");

/** The digits of a number in its raw form. */
export function rawDigits(value: unknown): string | undefined {
  const digits = (value as Record<string, unknown> | null | undefined)?.[RAW];
  return typeof digits === "string" ? digits : undefined;
}

const wouldRound = (digits: string): string =>
  `the number ${clip(digits, 60)} cannot be passed on without rounding it. Send it as a string.`;

/** Why a parsed value would not arrive as it was sent, if it would not. */
export function alteration(value: unknown): string | undefined {
  if (typeof value === "string")
    return /\p{Cs}/u.test(value) ? "a text has a lone surrogate, which is half of a character." : undefined;
  if (typeof value !== "object" || value === null) return undefined;
  const digits = rawDigits(value);
  if (digits) return wouldRound(digits);
  for (const inner of Array.isArray(value) ? value : Object.values(value)) {
    const why = alteration(inner);
    if (why) return why;
  }
  return undefined;
}

/** A schema's complaints in one line. */
export const formatIssues = (error: z.ZodError): string =>
  error.issues
    .slice(0, 5)
    .map(({ path, message }) => (path.length > 0 ? `${path.join(".")}: ${message}` : message))
    .join("; ");
