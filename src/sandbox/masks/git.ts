import os from "node:os";
import { gitFolderAt } from "../../lib/fs/files.ts";
import { between, within } from "../../lib/paths.ts";
import { isPreference } from "../../trust/git-settings.ts";
import { globalSettings } from "../guard/git-config.ts";
import { INSIDE } from "../system.ts";
import type { Found } from "./scanner.ts";

/** Each folder above a mask, where a repository is or may be made, with the masks under it. */
function byFolderAbove(folders: readonly string[], masks: readonly Found[]): Map<string, Found[]> {
  const above = new Map<string, Found[]>();
  for (const mask of masks) {
    const top = folders.find((folder) => folder !== mask.path && within(folder, mask.path));
    for (const folder of top ? [top, ...between(top, mask.path)] : []) {
      above.set(folder, [...(above.get(folder) ?? []), mask]);
    }
  }
  return above;
}

const literal = (name: string): string => name.replace(/[\\*?[ ]/g, "\\$&").replace(/[\n\r]/g, "?");

const inQuotes = (value: string): string => `"${value.replace(/["\\]/g, "\\$&").replace(/\n/g, " ")}"`;

/** The address under which a caller commits. */
export const emailOf = (caller: string): string => `${caller}@${os.hostname()}`;

/** The operator's own identity and preferences in `folder`, with the caller as the committer. */
export async function gitConfigFor(caller: string, folder: string): Promise<string> {
  const own = [...(await globalSettings(folder))].filter(([key]) => isPreference(key));
  const settings = [
    ...Object.entries({ "user.name": [caller], "user.email": [emailOf(caller)] }),
    ...own,
    ...Object.entries({
      "committer.name": [caller],
      "committer.email": [emailOf(caller)],
      // Inside the sandbox, other users' files all seem to belong to nobody.
      "safe.directory": ["*"],
      "http.proxyAuthMethod": ["basic"],
    }),
  ];
  return settings.map(([key, values]) => `[${key.replace(".", "]\n")} = ${inQuotes(values.at(-1) ?? "")}`).join("\n");
}

/** The files of the sandbox's system-wide git config: `fixed`, and for each repository its masks as excludes. */
export function gitSettings(fixed: string, folders: readonly string[], masks: readonly Found[]): [string, string][] {
  const files: [string, string][] = [];
  const config = [fixed];
  for (const [tree, under] of byFolderAbove(folders, masks)) {
    const name = `git-${config.length}`;
    config.push(
      `[includeIf ${inQuotes(`gitdir:${literal(gitFolderAt(`${tree}/.git`))}`)}]\npath = ${INSIDE.lease}/${name}`,
    );
    files.push([name, `[core]\nexcludesFile = ${INSIDE.lease}/${name}.excludes\n`]);
    files.push([`${name}.excludes`, under.map((mask) => `${literal(mask.path.slice(tree.length))}\n`).join("")]);
  }
  return [...files, ["gitconfig", `${config.join("\n")}\n`]];
}
