import * as z from "zod";
import { type Identity, type PublicJwk, verifyOwnText } from "./keys.ts";
import { LEVELS } from "./labels/labels.ts";
import { isValidDocument, type Signed, signDocument } from "./signed.ts";

/** From the least trust to the most. */
export const MODES = ["plan", "ask", "accept-edits", "auto"] as const;
export type Mode = (typeof MODES)[number];

/**
 * The limits that a grant can change. Memory, processes and disk cover all of a key's commands together, and have their
 * defaults from the size of the machine: read them through `sharedLimits`.
 */
export const DEFAULT_LIMITS = {
  time_s: 3600,
  output_mb: 64,
  file_mb: 4096,
  memory_mb: Number.POSITIVE_INFINITY,
  processes: Number.POSITIVE_INFINITY,
  disk_mb: Number.POSITIVE_INFINITY,
  tokens_per_day: Number.POSITIVE_INFINITY,
};
export const LIMIT_NAMES = Object.keys(DEFAULT_LIMITS) as (keyof typeof DEFAULT_LIMITS)[];

const list = z.array(z.string());

export const permissionsSchema = z.strictObject({
  tools: list,
  read: list,
  write: list,
  hosts: list,
  models: list,
  peers: list,
  /** Absent: any program. */
  commands: list.optional(),
  /** Unix sockets that commands may connect to, by their real paths. */
  sockets: list.optional(),
  units: list,
  /** Live sources from the config. */
  streams: list.optional(),
  devices: list,
  /** Read-only folders of programs, which commands see and file tools do not. */
  toolFolders: list,
  /** Files that commands may read whatever their labels. The credentials in them are redacted from results. */
  secretFiles: list.optional(),
  env: z.record(z.string(), z.string()),
  limits: z.partialRecord(z.enum(LIMIT_NAMES), z.number().positive()),
  clearance: z.enum(LEVELS),
  compartments: list,
  mode: z.enum(MODES),
  /** Device time, in milliseconds since 1970. */
  expires: z.number().optional(),
});

/** What a caller may do. */
export type Permissions = z.infer<typeof permissionsSchema>;

export const NO_PERMISSIONS: Permissions = {
  tools: [],
  read: [],
  write: [],
  hosts: [],
  models: [],
  peers: [],
  units: [],
  devices: [],
  toolFolders: [],
  env: {},
  limits: {},
  clearance: "internal",
  compartments: [],
  mode: "accept-edits",
};

const READER = ["file_read", "file_list", "file_search", "file_get", "stream_read"];
const WRITER = ["file_write", "file_edit", "file_put"];
const CODER = [
  ...READER,
  ...WRITER,
  "shell_exec",
  "job_*",
  "web_fetch",
  "web_search",
  "model_query",
  "coding_*",
  "tool_*",
  "grant_request",
  "report",
];

const RUNNER = [...READER, "shell_exec", "job_*"];
const commands = (...lists: string[]): string[] => lists.flatMap((each) => each.split(", "));
const LOOKING = "ls, cat, head, tail, grep, wc, git status, git log, git diff, git show";
const BUILDING = "make, cmake, ninja, npm ci, npm run build, cargo build, go build, mvn package";
const TESTING =
  "make test, make check, ctest, npm test, npm run test, npm run lint, cargo test, go test, pytest, mvn test";
const RELEASING = "git add, git commit, git tag, git push, npm version, npm pack, npm publish, cargo publish";

export const ROLES: Record<string, Partial<Permissions>> = {
  reader: { tools: READER },
  coder: { tools: CODER },
  maintainer: { tools: [...CODER, "host_*"] },
  builder: { tools: RUNNER, commands: commands(LOOKING, BUILDING) },
  tester: { tools: RUNNER, commands: commands(LOOKING, TESTING) },
  releaser: { tools: RUNNER, commands: commands(LOOKING, BUILDING, RELEASING) },
  approver: { tools: ["approval_*"] },
  carried: { tools: ["hub_link"] },
};

/** The permissions that a device gave to the key `subject`. `powers` is their name in the stored format. */
export type Grant = Signed<{ version: 1; subject: string; issued: number; powers: Permissions }>;

export const grantSchema = z.object({
  version: z.literal(1),
  subject: z.string(),
  issued: z.number(),
  powers: permissionsSchema,
  signature: z.string(),
});

export const signGrant = (device: Identity, subject: string, powers: Permissions, issued: number): Grant =>
  signDocument(device, "grant", { version: 1 as const, subject, issued, powers });

export const isValidGrant = (device: PublicJwk, subject: string, grant: Grant): boolean =>
  grant.subject === subject && isValidDocument(device, "grant", grant, verifyOwnText);

/** Whether a name, or a prefix followed by `*`, covers another. */
export const nameCovers = (pattern: string, name: string): boolean =>
  pattern.endsWith("*") ? name.startsWith(pattern.slice(0, -1)) : pattern === name;

/** As `nameCovers`, for a path. A `*` after a prefix matches the rest of one name, so `..` cannot climb out of it. */
export const pathCovers = (pattern: string, path: string): boolean =>
  pattern === "*" ||
  pattern === path ||
  (nameCovers(pattern, path) && !path.includes("/", pattern.length - 1) && !path.endsWith("/.."));

export const listed = (patterns: readonly string[], name: string): boolean =>
  patterns.some((pattern) => nameCovers(pattern, name));
