import * as z from "zod";
import { duration, timeout } from "../../lib/duration.ts";
import { MAX_HUBS } from "../../protocol/route.ts";
import { RISKS } from "../../trust/effects.ts";
import { isLoopback } from "../../trust/hosts.ts";
import { compartmentSchema, LEVELS } from "../../trust/labels/labels.ts";
import { unitSchema } from "../../trust/units.ts";
import { flagsSchema, hostRule, toolPattern } from "./grant-flags.ts";
import { streamsSchema } from "./streams.ts";

export const httpUrl = z.url({ protocol: /^https?$/, error: "expected a URL that starts with http:// or https://" });

const level = z.enum(LEVELS);
const compartments = z.array(compartmentSchema).default([]);

const listen = z.strictObject({
  host: z.string().min(1).default("127.0.0.1"),
  port: z.int().min(0).max(65535).default(7717),
  tls: z
    .union([z.literal("pinned"), z.strictObject({ cert: z.string(), key: z.string() })], {
      error: 'expected "pinned", or { "cert": FILE, "key": FILE }',
    })
    .optional(),
});

const rateLimit = z.strictObject({
  tools: z.array(toolPattern).default(["*"]),
  callers: z.array(z.string()).default(["*"]),
  calls: z.int().positive(),
  per: duration,
});

const quorum = z
  .strictObject({ needs: z.int().positive(), of: z.array(z.string()).optional(), at: z.enum(RISKS).default("R0") })
  .refine(({ needs, of }) => !of || new Set(of).size >= needs, 'it needs more approvers than "of" names');

const hook = z.strictObject({
  on: z.enum(["before", "after", "denied", "waiting"]),
  command: z.union([z.string().min(1), z.array(z.string()).min(1)]),
  tools: z.array(toolPattern).default(["*"]),
  timeout: timeout.default("5s"),
});

const policy = z.strictObject({
  allow: z.array(toolPattern).optional(),
  deny: z.array(toolPattern).default([]),
  denyCommands: z.array(z.string().trim().min(1)).default([]),
  taintAt: level.exclude(["public"]).default("confidential"),
  untrustedHosts: z.array(hostRule).default(["*"]),
  approveAt: z.enum(RISKS).default("R3"),
  unjudged: z.record(toolPattern, z.enum(["deny", "ask", "R1"])).default({}),
  rateLimits: z.array(rateLimit).default([]),
  quorum: quorum.optional(),
  connectorsNeedApprover: z.boolean().default(false),
  approvalsExpire: duration.default("1h"),
});

const labelRule = z
  .strictObject({
    path: z
      .string()
      .regex(/^(\/|~\/|\*\*\/)/, "expected a path that starts with /, ~/ or **/")
      .optional(),
    unit: unitSchema.optional(),
    level: level.default("internal"),
    compartments,
  })
  .refine(({ path, unit }) => (path === undefined) !== (unit === undefined), 'a label needs either "path" or "unit"');

const model = z
  .strictObject({
    url: httpUrl.optional(),
    peer: z.string().optional(),
    model: z.string().optional(),
    secret: z.string().optional(),
    clearance: level.default("internal"),
    compartments,
    fallback: z.string().optional(),
    timeout: timeout.default("5m"),
  })
  .refine(({ url, peer }) => (url === undefined) !== (peer === undefined), 'expected either "url" or "peer"')
  .refine(({ peer, secret }) => !(peer && secret), 'a model behind a peer takes no "secret": the peer holds it');

const isSsh = ({ url }: { url: string }): boolean => url.startsWith("ssh:");

const hostSecret = z
  .strictObject({
    url: z
      .url({ protocol: /^(https?|ssh)$/, error: "expected a URL that starts with https://, http:// or ssh://" })
      .regex(
        /^(https?:\/\/|ssh:\/\/\w[\w.-]*@)[^/?#@*]+(\/[^?#*]*)?$/,
        "expected a host with an optional port and path, as in https://git.example.com/team or ssh://git@git.example.com",
      ),
    secret: z.string(),
    header: z
      .string()
      .regex(/^[\w-]+$/, "expected a header's name, such as X-Api-Key")
      .optional(),
    user: z
      .string()
      .regex(/^[^:]*$/, "expected a user name, which cannot hold a colon")
      .optional(),
    commands: z.boolean().default(false),
    hostKey: z
      .string()
      .regex(/^(ssh|ecdsa)-[\w-]+ [A-Za-z0-9+/]+=*( .*)?$/, "expected a public key, as in ssh-ed25519 AAAA…")
      .optional(),
  })
  .refine(({ header, user }) => header === undefined || user === undefined, 'expected "header" or "user", not both')
  .refine((entry) => isSsh(entry) || !entry.hostKey, '"hostKey" is for an ssh:// URL')
  .refine(
    (entry) => !isSsh(entry) || (entry.commands && entry.header === undefined && entry.user === undefined),
    'an ssh:// URL needs "commands": true, and takes no "header" or "user"',
  );

const cluster = z.strictObject({
  nats: z
    .array(
      z
        .string()
        .regex(
          /^(nats|tls):\/\/[^/?#@\s]+$/,
          'expected an address such as nats://10.0.0.5:4222 or tls://nats.example.com:4222. Credentials go in "secret"',
        )
        // The NATS client would check such a server's certificate for the name "localhost".
        .refine(
          (url) => !/^tls:\/\/(\[|[\d.]+(:|$))/.test(url),
          "tls:// needs the host name in the server's certificate",
        ),
    )
    .min(1),
  secret: z.string().optional(),
});

const bareUrl = httpUrl.regex(
  /^\w+:\/\/[^/?#@]+([/?#]|$)/,
  'expected no user name or password: store a token, and name it in "secret"',
);

const notifyEndpoint = z.strictObject({
  url: bareUrl,
  format: z.enum(["ntfy", "slack", "json"]).default("json"),
  secret: z.string().optional(),
});

const oauth = z.strictObject({
  issuer: httpUrl
    .regex(/^[^?#@]+$/, "expected no query, fragment or user name")
    .refine(
      (url) => url.startsWith("https:") || (URL.canParse(url) && isLoopback(new URL(url).hostname)),
      "expected https://, since the issuer's keys decide who gets in",
    ),
  audience: z.string().min(1).optional(),
  scopes: z
    .array(z.string().regex(/^[!#-[\]-~]+$/, "expected one scope, without spaces or quotes"))
    .min(1)
    .optional(),
});

const search = z
  .strictObject({
    provider: z.enum(["searxng", "brave", "exa"]),
    url: bareUrl.optional(),
    secret: z.string().optional(),
  })
  .refine(
    ({ provider, url }) => provider !== "searxng" || url,
    'searxng needs its "url", such as http://127.0.0.1:8888',
  )
  .refine(({ provider, secret }) => provider === "searxng" || secret, 'it needs "secret", the name of its stored key');

export const configSchema = z.strictObject({
  $schema: z.string().optional(),
  name: z.string().min(1).optional(),
  listen: listen.prefault({}),
  publicUrl: httpUrl.optional(),
  oauth: oauth.optional(),
  announce: z.boolean().default(true),
  hubs: z.array(z.string()).max(MAX_HUBS).default([]),
  cluster: cluster.optional(),
  policy: policy.prefault({}),
  journal: z.strictObject({ maxMiB: z.number().min(1).default(256) }).prefault({}),
  undo: z.strictObject({ maxMiB: z.number().min(1).default(512), keep: duration.default("7d") }).prefault({}),
  log: z.enum(["text", "json"]).default("text"),
  metrics: z.strictObject({ port: z.int().min(0).max(65535) }).optional(),
  labels: z.array(labelRule).default([]),
  hooks: z.array(hook).default([]),
  notify: z.array(notifyEndpoint).default([]),
  roles: z.record(z.string(), flagsSchema).default({}),
  hostSecrets: z.array(hostSecret).default([]),
  models: z.record(z.string(), model).default({}),
  search: search.optional(),
  streams: streamsSchema.default({}),
});

export type Config = z.infer<typeof configSchema>;
export type Policy = Config["policy"];
export type RateLimit = z.infer<typeof rateLimit>;
export type HostSecret = z.infer<typeof hostSecret>;
export type HookConfig = z.infer<typeof hook>;
export type SearchConfig = z.infer<typeof search>;
export type ModelConfig = z.infer<typeof model>;
