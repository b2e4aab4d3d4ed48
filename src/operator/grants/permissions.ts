// Turns a grant's flags into permissions.
import fs from "node:fs";
import type { ConfigFile } from "../../home/config/config.ts";
import { type GrantFlags, parseFlags } from "../../home/config/grant-flags.ts";
import type { Home } from "../../home/home.ts";
import type { Clock } from "../../lib/clock.ts";
import { usage } from "../../lib/errors.ts";
import { isDevice, isInUse } from "../../sandbox/view.ts";
import { NO_PERMISSIONS, type Permissions } from "../../trust/grant.ts";
import { resolveFolders } from "./folders.ts";
import { withRealSecretFiles } from "./secret-files.ts";
import { grantableSocket } from "./sockets.ts";

export interface PermissionDeps {
  home: Home;
  clock: Clock;
  config: ConfigFile;
}

/** With `base`, the flags are added to it. Without, each flag replaces its value in `defaults`. */
export function permissionsOf(
  { home, clock, config }: PermissionDeps,
  flags: GrantFlags,
  base?: Permissions,
  defaults = NO_PERMISSIONS,
): Permissions {
  const given = parseFlags(flags, clock.now(), config.current.roles);
  resolveFolders(home, given);
  if (given.sockets) given.sockets = [...new Set(given.sockets.map((socket) => grantableSocket(home, socket)))];
  const other = given.devices?.find((device) => fs.existsSync(device) && !isDevice(device));
  if (other) throw usage(`${other} is not a device node. Name one, such as /dev/ttyUSB0. For a folder, use --write.`);
  const login = given.devices?.find(isInUse);
  if (login) throw usage(`${login} is a terminal that someone works in. Commands could read what is typed there.`);
  // `--limits` changes only the limits that it names. An empty `--limits` drops them all.
  if (Object.keys(given.limits ?? {}).length > 0) given.limits = { ...defaults.limits, ...given.limits };
  if (!base) return withRealSecretFiles({ ...defaults, ...given }, given.secretFiles);
  const merged: Record<string, unknown> = { ...base };
  for (const [key, value] of Object.entries(given)) {
    const before = merged[key];
    if (Array.isArray(value)) merged[key] = [...new Set([...((before as string[] | undefined) ?? []), ...value])];
    else merged[key] = typeof value === "object" ? { ...(before as object), ...value } : value;
  }
  return withRealSecretFiles(merged as Permissions, given.secretFiles);
}
