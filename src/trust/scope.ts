import { within } from "../lib/paths.ts";
import type { Trace } from "../protocol/propagation.ts";
import { entryCovers } from "./commands.ts";
import { DEFAULT_LIMITS, LIMIT_NAMES, MODES, nameCovers, type Permissions, pathCovers } from "./grant.ts";
import { type Label, LEVELS } from "./labels/labels.ts";

/** Who is behind a request. */
export interface Caller {
  /** The name of the pinned peer or the token, or `operator`. */
  name: string;
  /** The id of the key that was first pinned. Posture and rate limits belong to it. */
  root: string;
  /** The chain of keys from the pinned one to the signer. Leases, jobs, tasks and approvals belong to it. */
  id: string;
  /** The name of the sub-grant's holder, if it has one. It is only for the journal. */
  holder?: string;
  /** The pinned key's name in the fleet, if that is another. It is only for the journal and for advice. */
  alias?: string;
  /** The id of the pinned key's present successor, once that signs in its place. */
  rotatedTo?: string;
  /** The sub-grants that narrow the pinned key's grant, outermost first. What one leaves out, it inherits. */
  narrowed: readonly Partial<Permissions>[];
  /** Present if another device is handing the work on. */
  trace?: Trace;
  /** The label that the sender declares for the data in its message. */
  label?: Label;
  /** The signed text and the signature that admitted the request, and the signer's JWK `x`. Absent if nothing is signed. */
  proof?: { base: string; signature: string; key: string };
  /** Set if the sender's machine is an operator here, or in the fleet: its name for this device, for the commands in advice. */
  on?: string;
  /** It came with a bearer token. */
  unsigned?: true;
}

export const OPERATOR: Caller = { name: "operator", root: "operator", id: "operator", narrowed: [] };

/** What a caller may do at this moment: the intersection of its chain, with real folders. */
export interface Scope extends Omit<Permissions, "hosts" | "limits"> {
  limits: typeof DEFAULT_LIMITS;
  /** The limits that the pinned key's own grant sets. */
  granted: Permissions["limits"];
  /** A list for each link of the chain. A host must pass them all. */
  hosts: string[][];
  /** Where relative paths and commands start. `read` includes `write`. */
  start: string | undefined;
}

export const clearanceOf = ({ clearance, compartments }: Pick<Permissions, "clearance" | "compartments">): Label => ({
  level: clearance,
  compartments,
});

/** The intersection of two lists whose entries either nest or do not overlap. It keeps the order of `inner`. */
function intersect(outer: string[], inner: string[] | undefined, covers = nameCovers): string[] {
  if (!inner) return outer;
  const shared = inner.flatMap((a) => outer.flatMap((b) => (covers(b, a) ? [a] : covers(a, b) ? [b] : [])));
  return [...new Set(shared)];
}

const lower = <T>(order: readonly T[], a: T, b: T = a): T => (order.indexOf(a) <= order.indexOf(b) ? a : b);

const startOf = ({ write, read }: Scope): string | undefined => write[0] ?? read[0];

const minOf = (a: number | undefined, b: number | undefined): number | undefined =>
  a === undefined || b === undefined ? (a ?? b) : Math.min(a, b);

/**
 * `real` follows links. A grant's own folders were real when it was signed, so one that has become a link since
 * counts for nothing: otherwise whoever can write beside it could point it anywhere.
 */
export function scopeOf(grant: Permissions, narrowed: Caller["narrowed"], real: (path: string) => string): Scope {
  const write = grant.write.filter((folder) => real(folder) === folder);
  const read = [...new Set([...write, ...grant.read.filter((folder) => real(folder) === folder)])];
  const scope = narrowed.reduce((outer: Scope, link) => narrow(outer, link, real), {
    ...grant,
    read,
    write,
    hosts: [grant.hosts],
    limits: { ...DEFAULT_LIMITS, ...grant.limits },
    granted: grant.limits,
    start: undefined,
  });
  scope.start = startOf(scope);
  return scope;
}

function narrow(outer: Scope, link: Partial<Permissions>, real: (path: string) => string): Scope {
  const namesFolders = link.read !== undefined || link.write !== undefined;
  const located = (folder: string): string =>
    real(folder.startsWith("/") ? folder : `${startOf(outer) ?? ""}/${folder}`);
  const write = namesFolders ? (link.write ?? []).map(located) : undefined;
  const read = write && [...write, ...(link.read ?? []).map(located)];
  const limits = LIMIT_NAMES.map((name) => [name, minOf(outer.limits[name], link.limits?.[name])]);
  return {
    ...outer,
    tools: intersect(outer.tools, link.tools),
    read: intersect(outer.read, read, within),
    write: intersect(outer.write, write, within),
    hosts: link.hosts ? [...outer.hosts, link.hosts] : outer.hosts,
    sockets: outer.sockets && intersect(outer.sockets, link.sockets?.map(real), (a, b) => a === b),
    models: intersect(outer.models, link.models),
    peers: intersect(outer.peers, link.peers),
    commands: outer.commands ? intersect(outer.commands, link.commands, entryCovers) : link.commands,
    units: intersect(outer.units, link.units),
    streams: outer.streams && intersect(outer.streams, link.streams),
    devices: intersect(outer.devices, link.devices, pathCovers),
    secretFiles: outer.secretFiles && intersect(outer.secretFiles, link.secretFiles, (a, b) => a === b),
    limits: Object.fromEntries(limits),
    clearance: lower(LEVELS, outer.clearance, link.clearance),
    compartments: intersect(outer.compartments, link.compartments),
    mode: lower(MODES, outer.mode, link.mode),
    expires: minOf(outer.expires, link.expires),
  };
}
