// Arguments that several file tools take.
import * as z from "zod";
import { alternativesOf, MAX_ALTERNATIVES } from "../../workspace/glob.ts";
import { isEncoding } from "../../workspace/text/format.ts";

export const path = z
  .string()
  .min(1)
  .max(4096)
  .refine((given) => !/\p{Cs}/u.test(given), "it holds half of a surrogate pair")
  .describe("Absolute, or from your first folder");

export const count = z.int().min(1).optional();

export const encoding = z
  .string()
  .refine(isEncoding, "not an encoding that postern knows; try utf-8, latin1, windows-1251, utf-16le or shift_jis")
  .optional()
  .describe("If it is not UTF-8, such as latin1");

export const glob = z
  .string()
  .max(200)
  .refine(
    (given) => alternativesOf(given.slice(0, 200)).length <= MAX_ALTERNATIVES,
    `its braces give over ${MAX_ALTERNATIVES} patterns`,
  )
  .optional()
  .describe("Only names like *.log or src/**/*.{c,h}");
