// What model_query and model_chat share: choosing the model, and filtering attachments.
import { deny } from "../gate/case.ts";
import type { Call, Context } from "../gate/tool.ts";
import type { ConfigFile } from "../home/config.ts";
import type { Json, Models } from "../models/models.ts";
import { allowed, Denied } from "../trust/effects.ts";
import { Failure } from "../trust/errors.ts";
import { listed } from "../trust/grant.ts";
import { covers } from "../trust/labels.ts";
import { clearanceOf } from "../trust/scope.ts";
import type { Workspace } from "../workspace/workspace.ts";

const MOST_ATTACHED_BYTES = 1 << 20;

export interface Relay {
  config: ConfigFile;
  models: Models;
  workspace: Workspace;
}

export interface Withheld {
  path: string;
  reason: string;
}

/** The named model, else the first granted one that is cleared for what the caller has read. */
export function chooseModel(
  { config }: Relay,
  named: string | undefined,
  { scope, seen }: Omit<Context, "caller">,
): string {
  const granted = Object.entries(config.current.models).filter(([name]) => listed(scope.models, name));
  const chosen = named ?? (granted.find(([, model]) => covers(clearanceOf(model), seen)) ?? granted[0])?.[0];
  if (chosen !== undefined) return chosen;
  const next = 'The operator can add one under "models" in the config, and grant it with --models.';
  throw new Denied({ layer: "scope", ...deny("model_not_granted", "you hold no model.", next) });
}

/** Puts each attachment that both the caller and the model are cleared for before the last message. */
export async function attach(
  { workspace }: Relay,
  call: Call,
  model: string,
  messages: Json[],
  paths: string[] = [],
): Promise<{ messages: Json[]; withheld: Withheld[] }> {
  const withheld: Withheld[] = [];
  const files: string[] = [];
  for (const path of paths) {
    try {
      const { text, size } = await workspace.readText(call, path, MOST_ATTACHED_BYTES, async ({ label }) => {
        allowed(await call.judge({ kind: "model", name: model, label }));
      });
      const cut = size > MOST_ATTACHED_BYTES ? ` bytes="the first ${MOST_ATTACHED_BYTES} of ${size}"` : "";
      files.push(`<file path=${JSON.stringify(path)}${cut}>\n${text}\n</file>`);
    } catch (error) {
      if (!(error instanceof Denied || error instanceof Failure)) throw error;
      withheld.push({ path, reason: error instanceof Denied ? error.denial.reason : error.message });
    }
  }
  const attached = files.length > 0 ? [{ role: "user", content: files.join("\n\n") }] : [];
  return { messages: [...messages.slice(0, -1), ...attached, ...messages.slice(-1)], withheld };
}
