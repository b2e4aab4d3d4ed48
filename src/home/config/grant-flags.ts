// A grant's flags, as the operator types them or writes them in a role.
import * as z from "zod";
import { duration, milliseconds } from "../../lib/duration.ts";
import { usage } from "../../lib/errors.ts";
import { LIMIT_NAMES, MODES, type Permissions, ROLES } from "../../trust/grant.ts";
import { parseHostRule } from "../../trust/hosts.ts";
import { compartmentSchema, LEVELS } from "../../trust/labels/labels.ts";
import { unitSchema } from "../../trust/units.ts";

export const toolPattern = z
  .string()
  .regex(/^(\*|[a-z][a-z0-9_]{0,39}\*?)$/, "expected a tool name, which may end in *");

export const hostRule = z
  .string()
  .refine(
    parseHostRule,
    "expected a name, *.name, *, an address or a range, with an optional :port and no scheme or path",
  );

const names = z.array(z.string().min(1));
const paths = z.array(
  process.platform === "win32"
    ? z.string().regex(/^([a-z]:[\\/]|[\\/]{2}|~(\/|$))/i, "expected a path that starts with a drive, \\\\ or ~/")
    : z.string().regex(/^(\/|~(\/|$))/, "expected a path that starts with / or ~/"),
);

export const flagsSchema = z
  .strictObject({
    tools: z.array(toolPattern),
    read: paths,
    write: paths,
    hosts: z.array(hostRule),
    sockets: paths,
    models: names,
    peers: names,
    commands: names,
    units: z.array(unitSchema),
    streams: names,
    devices: z.array(z.string().startsWith("/dev/")),
    toolFolders: paths,
    secretFiles: names,
    env: z.record(z.string().regex(/^[A-Za-z_]\w*$/), z.string()),
    limits: z.partialRecord(z.enum(LIMIT_NAMES), z.number().positive()),
    clearance: z.enum(LEVELS),
    compartments: z.array(compartmentSchema),
    mode: z.enum(MODES),
    expires: duration,
  })
  .partial();

export type GrantFlags = z.infer<typeof flagsSchema> & { role?: string };

/** Validates flags, and merges them over their role. Folders stay as typed, and the expiry counts from `now`. */
export function parseFlags(
  { role, ...typed }: GrantFlags,
  now: number,
  ownRoles: Record<string, GrantFlags>,
  schema = flagsSchema,
): Partial<Permissions> {
  const roles = new Map(Object.entries({ ...ROLES, ...ownRoles }));
  if (role !== undefined && !roles.has(role))
    throw usage(`There is no role "${role}". Use ${[...roles.keys()].join(", ")}.`);
  const given = Object.fromEntries(Object.entries(typed).filter(([, value]) => value !== undefined));
  const parsed = schema.safeParse({ ...roles.get(role ?? ""), ...given }, { reportInput: true });
  if (!parsed.success) {
    const { path = [], input, message } = parsed.error.issues[0] ?? {};
    const flag = String(path[0]).replace(/[A-Z]/, "-$&").toLowerCase();
    throw usage(`--${flag} ${JSON.stringify(input)}: ${message}.`);
  }
  const { expires, ...permissions } = parsed.data;
  return expires ? { ...permissions, expires: now + milliseconds(expires) } : permissions;
}

/** A sub-grant's folders are on the peer, where a relative path starts at the grant's first folder. */
export const parseNarrowing = (flags: GrantFlags): Partial<Permissions> =>
  parseFlags(
    flags,
    Date.now(),
    {},
    flagsSchema.extend({ read: names.optional(), write: names.optional(), sockets: names.optional() }),
  );
