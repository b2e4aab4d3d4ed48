import * as z from "zod";
import { defineTool, type EffectsContext, type Tool, text } from "../gate/tool.ts";
import { flagsSchema, type GrantFlags } from "../home/config/grant-flags.ts";
import { realPath } from "../lib/fs/files.ts";
import { typedPath } from "../lib/fs/user-path.ts";
import { withinAny } from "../lib/paths.ts";
import { quoted } from "../lib/text.ts";
import { listed } from "../trust/grant.ts";

const wanted = flagsSchema.omit({
  sockets: true,
  secretFiles: true,
  env: true,
  toolFolders: true,
  limits: true,
  expires: true,
});
const MAX_FOLDERS = 32;

const asFlags = (flags: GrantFlags): string =>
  Object.entries(flags)
    .flatMap(([name, value]) => {
      const values = name === "read" || name === "write" ? (value as string[]) : [String(value)];
      return values.map((one) => `--${name} ${quoted(one)}`);
    })
    .join(" ");

/** The operator must be shown the very folder that would be granted, and the caller must not be able to swap it. */
function checkFolder(folder: string, { scope }: EffectsContext): void {
  const real = realPath(typedPath(folder));
  if (real !== typedPath(folder)) throw new Error(`${folder} leads through a link, so ask for ${real}`);
  if (withinAny(scope.write, real)) throw new Error(`you can already write in ${folder}`);
}

/** `widen` is the operator's `grant --add`. */
export const grantRequest = (widen: (name: string, flags: GrantFlags) => Promise<unknown>): Tool =>
  defineTool({
    name: "grant_request",
    description: "Ask the operator to add to your grant, and say why. Once that is approved, make the same call again.",
    input: z.strictObject({ reason: z.string().min(1).max(2000), ...wanted.shape }),
    effects({ reason: _, ...flags }, context) {
      const { caller } = context;
      if (caller.narrowed.length > 0) throw new Error("you hold a sub-grant, so ask whoever signed it");
      if (Object.keys(flags).length === 0) throw new Error("name what you need, such as hosts or write");
      if (flags.commands && !context.scope.commands && listed(context.scope.tools, "shell_exec"))
        throw new Error("your commands may already start any program");
      const folders = [...(flags.read ?? []), ...(flags.write ?? [])];
      if (folders.length > MAX_FOLDERS) throw new Error(`ask for at most ${MAX_FOLDERS} folders at once`);
      for (const folder of folders) checkFolder(folder, context);
      const what = `postern grant ${caller.name} --add`;
      return [{ kind: "act", what, args: asFlags(flags), risk: "R0", demands: "operator" }];
    },
    preview: async ({ reason }) => ({ text: `Its reason: ${reason}` }),
    async run({ reason: _, ...flags }, { caller }) {
      await widen(caller.name, flags);
      return text(`Your grant now also has: ${asFlags(flags)}`);
    },
  });
