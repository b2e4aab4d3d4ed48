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

/** Whether the grant has all of these already, as it does once a request is approved. */
function isHeld(flags: GrantFlags, { scope }: EffectsContext): boolean {
  const held: Record<string, unknown> = { ...scope, hosts: scope.hosts[0] };
  const wanted = { ...flags, read: flags.read?.map(typedPath), write: flags.write?.map(typedPath) };
  return Object.entries(wanted).every(([name, value]) =>
    [value ?? []].flat().every((item) => [held[name]].flat().includes(item)),
  );
}

/** `widen` is the operator's `grant --add`, for a stored approval that does not hold its request. */
export const grantRequest = (widen: (name: string, flags: GrantFlags) => Promise<unknown>): Tool =>
  defineTool({
    name: "grant_request",
    description: "Ask the operator to add to your grant, and say why. It holds once that is approved.",
    input: z.strictObject({ reason: z.string().min(1).max(2000), ...wanted.shape }),
    effects({ reason: _, ...flags }, context) {
      const { caller } = context;
      if (caller.narrowed.length > 0) throw new Error("you hold a sub-grant, so ask whoever signed it");
      if (Object.keys(flags).length === 0) throw new Error("name what you need, such as hosts or write");
      if (isHeld(flags, context)) return [];
      if (flags.commands && !context.scope.commands && listed(context.scope.tools, "shell_exec"))
        throw new Error("your commands may already start any program");
      const folders = [...(flags.read ?? []), ...(flags.write ?? [])];
      if (folders.length > MAX_FOLDERS) throw new Error(`ask for at most ${MAX_FOLDERS} folders at once`);
      for (const folder of folders) checkFolder(folder, context);
      const what = `postern grant ${caller.name} --add`;
      return [{ kind: "act", what, args: asFlags(flags), risk: "R0", demands: "operator" }];
    },
    preview: async ({ reason }) => ({ text: `Its reason: ${reason}` }),
    async run({ reason: _, ...flags }, { caller, facts }) {
      // A call without the effect was not approved.
      if (facts.length > 0) await widen(caller.name, flags);
      return text(`Your grant now has: ${asFlags(flags)}`);
    },
  });
