import * as z from "zod";
import { RISKS } from "../trust/effects.ts";
import { compartmentSchema, LEVELS } from "../trust/labels.ts";
import { flagsSchema, hostRule, toolPattern } from "./grant-flags.ts";

export const httpUrl = z.url({ protocol: /^https?$/, error: "expected a URL that starts with http:// or https://" });

const level = z.enum(LEVELS);
const compartments = z.array(compartmentSchema).default([]);

const listen = z.strictObject({
  host: z.string().min(1).default("127.0.0.1"),
  port: z.int().min(0).max(65535).default(7717),
  tls: z.strictObject({ cert: z.string(), key: z.string() }).optional(),
});

const policy = z.strictObject({
  allow: z.array(toolPattern).optional(),
  deny: z.array(toolPattern).default([]),
  taintAt: level.exclude(["public"]).default("confidential"),
  untrustedHosts: z.array(hostRule).default(["*"]),
  approveAt: z.enum(RISKS).default("R3"),
  unjudged: z.record(toolPattern, z.enum(["deny", "ask", "R1"])).default({}),
});

const labelRule = z.strictObject({
  path: z.string().regex(/^(\/|~\/|\*\*\/)/, "expected a path that starts with /, ~/ or **/"),
  level: level.default("internal"),
  compartments,
});

const model = z.strictObject({
  url: httpUrl,
  model: z.string().optional(),
  secret: z.string().optional(),
  clearance: level.default("internal"),
  compartments,
});

export const configSchema = z.strictObject({
  $schema: z.string().optional(),
  name: z.string().min(1).optional(),
  listen: listen.prefault({}),
  publicUrl: httpUrl.optional(),
  policy: policy.prefault({}),
  labels: z.array(labelRule).default([]),
  roles: z.record(z.string(), flagsSchema).default({}),
  models: z.record(z.string(), model).default({}),
});

export type Config = z.infer<typeof configSchema>;
export type Policy = Config["policy"];
export type ModelConfig = z.infer<typeof model>;
