// What is signed of a pack. These schemas add no default, so what they return is exactly what the signature covers.
import { createHash } from "node:crypto";
import * as z from "zod";
import { toolPattern } from "../home/config/grant-flags.ts";
import { duration } from "../lib/duration.ts";
import { RISKS } from "../trust/effects.ts";
import { canonical } from "../trust/signed.ts";
import { signedBy } from "./signers.ts";

const MAX_ENTRIES = 100;
export const MAX_TOOL_NAME_LENGTH = 40;

/** Without "_", so that `NAME_*` in a grant means one pack. */
export const packName = z
  .string('expected the pack\'s name, such as "lab"')
  .regex(/^[a-z][a-z0-9]{0,19}$/, "expected up to 20 small letters and digits");
export const packVersion = z
  .string('expected a version in quotes, such as "1.0.0"')
  .regex(/^\d{1,9}\.\d{1,9}\.\d{1,9}(-[\w.-]{1,30})?$/, "expected a version such as 1.0.0");
export const entryName = z.string().regex(/^[a-z][a-z0-9_]*$/, "expected a name of small letters, digits and _");
export const licence = z.string("expected a licence, such as MIT or Proprietary").min(1).max(200);
export const risk = z.enum(RISKS, `expected a risk tier: ${RISKS.join(", ")}`);
export const description = z.string("expected a description, which agents choose by").min(1).max(2000);

/** A record keyed by entry names, with a helpful error for a bad key. */
export const byName = <T extends z.ZodType>(value: T) =>
  z.record(entryName, value, {
    error: ({ code }) => (code === "invalid_key" ? "a name has only small letters, digits and _" : undefined),
  });

const argument = z.strictObject({
  type: z.enum(["string", "integer", "number", "boolean", "read", "write"]),
  description: description.optional(),
  optional: z.boolean().optional(),
  default: z.union([z.string(), z.number(), z.boolean()]).optional(),
  choices: z.array(z.string()).min(1).optional(),
  pattern: z.string().optional(),
  min: z.number().optional(),
  max: z.number().optional(),
});
export type Argument = z.infer<typeof argument>;

/** What a command and an assessment have in common, as their author writes it. */
export const runnable = z.strictObject({
  description,
  risk,
  run: z.array(z.union([z.string(), z.array(z.string())]), 'expected a list of words, such as ["make", "test"]').min(1),
  arguments: byName(argument).optional(),
  timeout: duration.optional(),
});

const isInside = (path: string): boolean => path.split("/").every((step) => !/^\.{0,2}$|[\0\\]/.test(step));

const common = {
  name: entryName,
  license: licence,
  /** The SHA-256 of each of its files, by its path in the pack. */
  files: z.record(z.string().refine(isInside), z.string().regex(/^[0-9a-f]{64}$/)),
};

const entry = z.discriminatedUnion("kind", [
  runnable.extend({ ...common, kind: z.literal("command") }),
  runnable.extend({ ...common, kind: z.literal("assessment"), offensive: z.boolean() }),
  /** Its one file holds the settings and the definitions. Each of its tools has a risk of its own. */
  z.strictObject({ ...common, kind: z.literal("connector") }),
  z.strictObject({
    ...common,
    kind: z.literal("skill"),
    name: z.string().regex(/^[a-z0-9][a-z0-9_]*$/),
    description,
    risk,
    folder: z.string().refine(isInside),
    required: z.array(toolPattern),
    optional: z.array(toolPattern),
    /** The definitions of the tools that it was written for, as digests. */
    pinned: z.record(z.string(), z.string()),
  }),
]);
export type Entry = z.infer<typeof entry>;
export type Skill = Extract<Entry, { kind: "skill" }>;
export type Runnable = Extract<Entry, { run: unknown }>;

export const signedPackSchema = z.strictObject({
  ...signedBy,
  pack: z.strictObject({ name: packName, version: packVersion, entries: z.array(entry).max(MAX_ENTRIES) }),
  /** The SHA-256 of the pack.jsonc that it was made from. */
  source: z.string(),
});
export type SignedPack = z.infer<typeof signedPackSchema>;
export type Manifest = SignedPack["pack"];

/** In hex, as sha256sum prints it. */
export const hashOf = (data: string | Uint8Array): string => createHash("sha256").update(data).digest("hex");

/** An entry's hash covers its definition and its files, and a pack's covers all of its entries. */
export const digestOf = (value: object): string => hashOf(canonical(value));

export const shortHash = (value: object): string => digestOf(value).slice(0, 16);

export const toolNameOf = (pack: Pick<Manifest, "name">, { name }: Pick<Entry, "name">): string =>
  `${pack.name}_${name}`;

export const filesOf = ({ entries }: Manifest): Entry["files"] =>
  Object.fromEntries(entries.flatMap(({ files }) => Object.entries(files)));
