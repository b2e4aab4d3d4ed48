// Turns a grant's flags into powers.
import { flagsSchema, type GrantFlags, milliseconds } from "../home/grant-flags.ts";
import { typedPath } from "../home/home.ts";
import { usage } from "../trust/errors.ts";
import { listed, NO_POWERS, nameCovers, type Powers, ROLES } from "../trust/grant.ts";
import { nearest } from "../trust/text.ts";
import { grantableFolder } from "./folders.ts";
import type { Parts } from "./parts.ts";

/** Checks flags and lays them over their role. Folders are as typed, and the expiry counts from `now`. */
export function parseFlags(
  { role, ...typed }: GrantFlags,
  now: number,
  ownRoles: Record<string, GrantFlags> = {},
): Partial<Powers> {
  const roles = new Map(Object.entries({ ...ROLES, ...ownRoles }));
  if (role !== undefined && !roles.has(role))
    throw usage(`There is no role "${role}". Use ${[...roles.keys()].join(", ")}.`);
  const given = Object.fromEntries(Object.entries(typed).filter(([, value]) => value !== undefined));
  const parsed = flagsSchema.safeParse({ ...roles.get(role ?? ""), ...given }, { reportInput: true });
  if (!parsed.success) {
    const { path = [], input, message } = parsed.error.issues[0] ?? {};
    const flag = String(path[0]).replace(/[A-Z]/, "-$&").toLowerCase();
    throw usage(`--${flag} ${JSON.stringify(input)}: ${message}.`);
  }
  const { expires, ...powers } = parsed.data;
  return expires ? { ...powers, expires: now + milliseconds(expires) } : powers;
}

/** The powers that flags describe, added to `base` if there is one. */
export function powersOf({ home, clock, config }: Parts, flags: GrantFlags, base?: Powers): Powers {
  const given = parseFlags(flags, clock.now(), config.current.roles);
  for (const key of ["read", "write", "toolFolders"] as const) {
    const folders = given[key]?.map((folder) => grantableFolder(home, typedPath(folder), key === "write"));
    if (folders) given[key] = [...new Set(folders)];
  }
  if (!base) return { ...NO_POWERS, ...given };
  const merged: Record<string, unknown> = { ...base };
  for (const [key, value] of Object.entries(given)) {
    const before = merged[key];
    // No list of commands means any, and adding to that changes nothing.
    if (Array.isArray(value)) merged[key] = Array.isArray(before) ? [...new Set([...before, ...value])] : undefined;
    else merged[key] = typeof value === "object" ? { ...(before as object), ...value } : value;
  }
  return merged as Powers;
}

/** What is allowed in a grant but probably not meant. */
export function warningsAbout({ gate, config, clock }: Parts, flags: GrantFlags, powers: Powers): string[] {
  const tools = gate.registry.all().map(({ name }) => name);
  const unknownTools = (flags.tools ?? []).filter((pattern) => !tools.some((name) => nameCovers(pattern, name)));
  const unknownModels = powers.models.filter(
    (pattern) => !Object.keys(config.current.models).some((name) => nameCovers(pattern, name)),
  );
  const folderless = listed(powers.tools, "file_read") && powers.read.length + powers.write.length === 0;
  return [
    ...unknownTools.map((name) => `No tool is named ${name}. Did you mean ${nearest(name, tools)}?`),
    ...unknownModels.map((name) => `The config has no model named ${name}.`),
    ...(powers.tools.length === 0 ? ["It holds no tool but whoami. Add --role or --tools."] : []),
    ...(folderless ? ["It holds no folder, so the file tools reach nothing. Add --read DIR or --write DIR."] : []),
    ...((powers.expires ?? Infinity) <= clock.now() ? ["It has expired. Add --expires to renew it."] : []),
  ];
}
