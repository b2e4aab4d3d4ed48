// SKILL.md: YAML front matter, and then the procedure.
import * as z from "zod";
import { toolPattern } from "../home/config/grant-flags.ts";
import { messageOf, usage } from "../lib/errors.ts";
import { decodeText } from "../lib/fs/files.ts";
import { keyMeant } from "../lib/text.ts";
import { formatIssues } from "../protocol/json.ts";
import { description, licence, risk } from "./manifest.ts";

export const SKILL_FILE = "SKILL.md";
/** A procedure is sent whole, and editors cut a reply not far past this. */
export const MAX_PROCEDURE_BYTES = 40_000;

/** As the Agent Skills specification has it, and with `_`. */
const NAME = /^(?![_-])[\p{Ll}\p{Lo}\p{Lm}\p{M}\p{N}_-]{1,64}$/u;
const PARTS = /^\s*---[ \t]*\n(.*?)^---[ \t]*$(.*)/ms;

const tools = z
  .preprocess((value) => (typeof value === "string" ? (value.match(/[^\s,]+/g) ?? []) : value), z.array(toolPattern))
  .default([]);

/** Other programs keep their own keys here, so unknown ones pass. `allowed-tools` is one of those, and grants nothing. */
const frontSchema = z.looseObject({
  name: z
    .union([z.string(), z.int().transform(String)], "expected a name")
    .refine((name) => NAME.test(name), "expected a name of up to 64 small letters, digits, - and _"),
  description: z.string("expected a description, which agents choose by").trim().pipe(description),
  license: licence.optional(),
  risk: risk.default("R0"),
  "required-tools": tools,
  "optional-tools": tools,
  "pinned-tools": z.record(z.string(), z.string()).default({}),
});
const KEYS = Object.keys(frontSchema.shape);

function partsOf(bytes: Uint8Array): { front: string; procedure: string } | undefined {
  const match = PARTS.exec(decodeText(bytes).replace(/\r\n?/g, "\n"));
  return match?.index === 0 ? { front: match[1] ?? "", procedure: (match[2] ?? "").trim() } : undefined;
}

export const procedureOf = (bytes: Uint8Array): string => partsOf(bytes)?.procedure ?? "";

export async function frontMatterOf(file: string, bytes: Uint8Array): Promise<z.infer<typeof frontSchema>> {
  const fault = (message: string): Error => usage(`${file}: ${message}`);
  const parts = partsOf(bytes);
  if (!parts) throw fault('it must start with its name and description, between two lines of "---".');
  if (!parts.procedure) throw fault("there is no procedure after the front matter.");
  if (parts.procedure.includes("\uFFFD")) throw fault("it is not UTF-8. Save it as that.");
  if (Buffer.byteLength(parts.procedure) > MAX_PROCEDURE_BYTES) {
    throw fault(`the procedure is over ${MAX_PROCEDURE_BYTES} bytes. Move some of it to other files in its folder.`);
  }
  const { readYaml } = await import("./yaml.ts");
  let front: unknown;
  try {
    // The newline stands in for the line of dashes, so that line numbers in errors match the file.
    front = readYaml(`\n${parts.front}`);
  } catch (error) {
    throw fault(`the front matter is not YAML (put a value that holds ": " in quotes): ${messageOf(error)}`);
  }
  // A requirement under a mistyped key would be silently dropped.
  const meant = /^(require|option|pinned|tools$|risk|licen[cs]e$)/i;
  const typo = Object.keys(Object(front)).find((key) => !KEYS.includes(key) && meant.test(key));
  if (typo) throw fault(`unknown key "${typo}". ${keyMeant(typo, KEYS)}`);
  const { data, error } = frontSchema.safeParse(front);
  if (error) throw fault(formatIssues(error));
  if (data.description.includes("\uFFFD")) throw fault("it is not UTF-8. Save it as that.");
  return data;
}
