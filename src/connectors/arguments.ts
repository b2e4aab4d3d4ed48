import type { JsonSchemaType } from "@modelcontextprotocol/server";
import { CfWorkerJsonSchemaValidator } from "@modelcontextprotocol/server/validators/cf-worker";
import * as z from "zod";
import { withTimeLimit } from "../lib/time-limit.ts";

export type Arguments = Record<string, unknown>;

/** A check that takes longer is left to the server, since no caller is served meanwhile. */
const MAX_CHECK_MS = 100;
/** Shorter arguments are checked with no timer, which would cost more than the check, unless the schema is recursive. */
const SHORT_ARGUMENTS = 1024;

/** A stranger's regular expression, or comparing all pairs of a long list, could hold up the whole service. The server checks those. */
const withoutSlowChecks = (schema: unknown): JsonSchemaType =>
  JSON.parse(JSON.stringify(schema), (key, value) => {
    const isKeyword = (key === "pattern" || key === "format") && typeof value === "string";
    if (key === "patternProperties") throw new Error("This schema cannot be checked without its patterns.");
    return isKeyword || (key === "uniqueItems" && value === true) ? undefined : value;
  });

/** Checks arguments against a pinned JSON Schema, and passes them on untouched. It compiles on first use. */
export function argumentsFitting(schema: unknown): z.ZodType<Arguments> {
  let validate: ReturnType<CfWorkerJsonSchemaValidator["getValidator"]> | undefined;
  let mayRecurse: boolean | undefined;
  const complaint = (value: unknown): string | undefined => {
    if (typeof value !== "object" || Array.isArray(value)) return "expected an object";
    try {
      validate ??= new CfWorkerJsonSchemaValidator().getValidator(withoutSlowChecks(schema));
      mayRecurse ??= /"\$(ref|recursiveRef|dynamicRef)"/.test(JSON.stringify(schema));
      const check = (): string | undefined => validate?.(value).errorMessage?.slice(0, 2000).replaceAll("#: ", "");
      return mayRecurse || JSON.stringify(value).length > SHORT_ARGUMENTS
        ? withTimeLimit(MAX_CHECK_MS, check)
        : check();
    } catch {
      // A schema in another dialect, or with a reference that leads nowhere, is the server's to judge by.
      return undefined;
    }
  };
  return z.custom<Arguments>().superRefine((value, context) => {
    const message = complaint(value);
    if (message) context.addIssue({ code: "custom", message });
  });
}
