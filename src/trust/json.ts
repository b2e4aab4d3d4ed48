import type * as z from "zod";
import { Failure, messageOf } from "./errors.ts";
import { LIMITS } from "./limits.ts";

/** Parses JSON from outside. The depth is capped because everything after this walks values recursively. */
export function parseJson(text: string): unknown {
  let value: unknown;
  try {
    value = JSON.parse(text);
  } catch (error) {
    throw new Failure("json_invalid", `The JSON is malformed: ${messageOf(error)}.`, 2);
  }
  if (deeperThan(value, LIMITS.jsonDepth)) {
    throw new Failure("json_too_deep", `The JSON is nested past ${LIMITS.jsonDepth} levels. Flatten it.`, 2);
  }
  return value;
}

function deeperThan(value: unknown, levels: number): boolean {
  if (typeof value !== "object" || value === null) return false;
  return levels === 0 || Object.values(value).some((inner) => deeperThan(inner, levels - 1));
}

/** A schema's complaints in one line. */
export const complaints = (error: z.ZodError): string =>
  error.issues
    .slice(0, 5)
    .map(({ path, message }) => (path.length > 0 ? `${path.join(".")}: ${message}` : message))
    .join("; ");
