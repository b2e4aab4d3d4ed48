// Settings for common servers and APIs. The bundler embeds the files.
import * as z from "zod";
import browser from "../../../config/connectors/browser.jsonc";
import filesystem from "../../../config/connectors/filesystem.jsonc";
import gmail from "../../../config/connectors/gmail.jsonc";
import sheets from "../../../config/connectors/google-sheets.jsonc";
import grafana from "../../../config/connectors/grafana.jsonc";
import memory from "../../../config/connectors/memory.jsonc";
import thinking from "../../../config/connectors/sequential-thinking.jsonc";
import slack from "../../../config/connectors/slack.jsonc";
import superset from "../../../config/connectors/superset.jsonc";
import { parseJsonc } from "../../home/config/jsonc.ts";
import { usage } from "../../lib/errors.ts";
import { settingsSchema } from "../settings.ts";

const TEXTS: Record<string, string> = {
  browser,
  filesystem,
  gmail,
  "google-sheets": sheets,
  grafana,
  memory,
  "sequential-thinking": thinking,
  slack,
  superset,
};

const templateSchema = z.strictObject({
  about: z.string(),
  /** The command that installs its server. */
  install: z.string().optional(),
  /** What else the operator must have. */
  needs: z.string().optional(),
  cost: z.string().default("Free"),
  /** The connector's folders follow its command, as arguments. */
  takesFolders: z.boolean().default(false),
  /** Flags that the operator must give, each with a placeholder for its value: `--url BASE`, `--secret NAME=SECRET`. */
  flags: z.array(z.string().regex(/^--(url \S+|(env|secret) [\w-]+=\S+)$/)).default([]),
  settings: settingsSchema,
});

export type Template = z.infer<typeof templateSchema> & { name: string };

/** `text` is that of the operator's own file. */
export function templateNamed(name: string, text = Object.hasOwn(TEXTS, name) ? TEXTS[name] : undefined): Template {
  if (text === undefined)
    throw usage(`There is no template "${name}". Use ${Object.keys(TEXTS).join(", ")}, or the path of a file.`);
  return { name, ...parseJsonc(name, text, templateSchema) };
}

export const templates = (): Template[] => Object.keys(TEXTS).map((name) => templateNamed(name));
