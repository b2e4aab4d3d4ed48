// Turns a grant's flags into powers.
import { type GrantFlags, parseFlags } from "../../home/config/grant-flags.ts";
import { typedPath } from "../../lib/fs/user-path.ts";
import { didYouMean } from "../../lib/text.ts";
import { listed, NO_PERMISSIONS, nameCovers, type Permissions } from "../../trust/grant.ts";
import type { Core, Parts } from "../parts.ts";
import { grantableFolder } from "./folders.ts";
import { idleFlags } from "./warnings.ts";

/** The powers that flags describe, added to `base` if there is one, and else laid over `rest`. */
export function permissionsOf(
  { home, clock, config }: Core,
  flags: GrantFlags,
  base?: Permissions,
  rest = NO_PERMISSIONS,
): Permissions {
  const given = parseFlags(flags, clock.now(), config.current.roles);
  for (const key of ["read", "write", "toolFolders"] as const) {
    const folders = given[key]?.map((folder) => grantableFolder(home, typedPath(folder), key === "write"));
    if (folders) given[key] = [...new Set(folders)];
  }
  // `--limits` names its limits one by one, and an empty one drops them all.
  if (Object.keys(given.limits ?? {}).length > 0) given.limits = { ...rest.limits, ...given.limits };
  if (!base) return { ...rest, ...given };
  const merged: Record<string, unknown> = { ...base };
  for (const [key, value] of Object.entries(given)) {
    const before = merged[key];
    if (Array.isArray(value)) merged[key] = [...new Set([...((before as string[] | undefined) ?? []), ...value])];
    else merged[key] = typeof value === "object" ? { ...(before as object), ...value } : value;
  }
  return merged as Permissions;
}

/** What is allowed in a grant but probably not meant. */
export function warningsAbout(parts: Parts, flags: GrantFlags, powers: Permissions): string[] {
  const { gate, config, clock } = parts;
  const tools = gate.registry.all().map(({ name }) => name);
  const unknownTools = (flags.tools ?? []).filter((pattern) => !tools.some((name) => nameCovers(pattern, name)));
  const unknownModels = powers.models.filter(
    (pattern) => !Object.keys(config.current.models).some((name) => nameCovers(pattern, name)),
  );
  const folderless = listed(powers.tools, "file_read") && powers.read.length + powers.write.length === 0;
  return [
    ...unknownTools.map(
      (name) => `No tool is named ${name}. ${didYouMean(name, tools, "See them with: postern roster")}`,
    ),
    ...unknownModels.map((name) => `The config has no model named ${name}.`),
    ...(powers.tools.length === 0
      ? ["It holds no tool but whoami. Add --role or --tools."]
      : idleFlags(parts, flags, powers)),
    ...(folderless ? ["It holds no folder, so the file tools reach nothing. Add --read DIR or --write DIR."] : []),
    ...((powers.expires ?? Infinity) <= clock.now() ? ["It has expired. Add --expires to renew it."] : []),
  ];
}
