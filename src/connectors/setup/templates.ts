// Settings for common servers. The bundler embeds the files.
import * as z from "zod";
import filesystem from "../../../config/connectors/filesystem.jsonc";
import memory from "../../../config/connectors/memory.jsonc";
import thinking from "../../../config/connectors/sequential-thinking.jsonc";
import { parseJsonc } from "../../home/config/jsonc.ts";
import { usage } from "../../lib/errors.ts";
import { settingsSchema } from "../settings.ts";

const TEXTS: Record<string, string> = { filesystem, memory, "sequential-thinking": thinking };

const templateSchema = z.strictObject({
  about: z.string(),
  install: z.string(),
  /** The connector's folders follow its command, as arguments. */
  takesFolders: z.boolean().default(false),
  settings: settingsSchema,
});

export type Template = z.infer<typeof templateSchema> & { name: string };

export function templateNamed(name: string): Template {
  const text = Object.hasOwn(TEXTS, name) ? TEXTS[name] : undefined;
  if (text === undefined) throw usage(`There is no template "${name}". Use ${Object.keys(TEXTS).join(", ")}.`);
  return { name, ...parseJsonc(name, text, templateSchema) };
}

export const templates = (): Template[] => Object.keys(TEXTS).map(templateNamed);
