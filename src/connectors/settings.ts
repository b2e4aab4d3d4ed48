// What the operator decides about a connector.
import * as z from "zod";
import { hostRule } from "../home/config/grant-flags.ts";
import { httpUrl } from "../home/config/schema.ts";
import type { Secrets } from "../home/secrets.ts";
import { duration } from "../lib/duration.ts";
import { QUESTIONS } from "../protocol/input-exchange.ts";
import { higherRisk, RISKS, type Risk } from "../trust/effects.ts";
import { nameCovers } from "../trust/grant.ts";
import {
  compartmentSchema,
  covers,
  type Label,
  type Labels,
  LEVELS,
  type Level,
  showLabel,
  taints,
} from "../trust/labels/labels.ts";
import { apiSchema, onlyReads, operationNamed } from "./rest/api.ts";

const paths = z.array(z.string()).default([]);

export const settingsSchema = z.strictObject({
  command: z.array(z.string()).min(1).optional(),
  url: httpUrl.optional(),
  /** The URL is that of a REST API, and not of an MCP server. */
  api: apiSchema.optional(),
  /** What is sent to the URL below R2 stays in the operator's own account, so untrusted content does not close it. */
  ownAccount: z.boolean().optional(),
  /**
   * Each caller gets a process of its own, which reaches that caller's hosts through the proxy in `proxyVariable`.
   * The tools in `acts` are at least R2 once it has left the caller's sandbox. `neverHosts` are those that the
   * program contacts by itself, which are refused without a report.
   */
  perCaller: z
    .strictObject({
      proxyVariable: z.string().regex(/^[A-Z_]+$/),
      acts: z.array(z.string()),
      neverHosts: z.array(z.string()).optional(),
    })
    .optional(),
  /** The server's tools that are offered, if not all. */
  only: z.array(z.string()).optional(),
  /** Variables that hold the path of another program, each with the names that it may have in the PATH. */
  programs: z.record(z.string(), z.array(z.string()).min(1)).optional(),
  read: paths,
  write: paths,
  toolFolders: paths,
  hosts: z.array(hostRule.refine((host) => !/^\*(:|$)/.test(host), "* counts for web_fetch only")).default([]),
  /** Environment variables for a command, or HTTP headers for a URL. */
  env: z.record(z.string(), z.string()).default({}),
  /** More of those, each mapped to the name of the secret that is its value. */
  secrets: z.record(z.string(), z.string()).default({}),
  label: z.enum(LEVELS).default("internal"),
  compartments: z.array(compartmentSchema).default([]),
  untrusted: z.boolean().default(false),
  /** By tool name, which may end in `*` and leave out the connector's prefix. */
  risk: z.record(z.string(), z.enum(RISKS)).default({}),
  /** The kinds of question that it may put to a caller. */
  mayAsk: z.array(z.enum(QUESTIONS)).default([]),
  /** Its sandbox's limits. A default would change the digest of settings that were approved without one. */
  limits: z.partialRecord(z.enum(["memory_mb", "processes", "disk_mb", "file_mb"]), z.number().positive()).optional(),
  timeout: duration.default("5m"),
  idle: duration.default("10m"),
});

export type Settings = z.infer<typeof settingsSchema>;

export const labelOf = ({ label, compartments }: Settings): Label => ({ level: label, compartments });

/** A connector's environment variables or HTTP headers, with the values of its secrets filled in. */
export const valuesOf = ({ env, secrets: bound }: Settings, secrets: Secrets): Record<string, string> => ({
  ...env,
  ...Object.fromEntries(Object.entries(bound).map(([key, name]) => [key, secrets.get(name)])),
});

export const reaches = ({ url, hosts }: Settings): boolean => url !== undefined || hosts.length > 0;

export const riskCovers = (connector: string, pattern: string, tool: string): boolean =>
  nameCovers(pattern, tool) || nameCovers(`${connector}_${pattern}`, tool);

/**
 * The longest pattern that covers the tool decides. A tool that calls itself destructive is at least R2, unless a
 * pattern other than `*` covers it. Nothing that a server says lowers a risk.
 */
export function riskOf(connector: string, settings: Settings, tool: string, definition?: object): Risk {
  const fitting = Object.entries(settings.risk).filter(([pattern]) => riskCovers(connector, pattern, tool));
  const weight = (pattern: string): number => (pattern.endsWith("*") ? pattern.length : Number.MAX_SAFE_INTEGER);
  const operation = operationNamed(settings.api, Object(definition).name);
  const usual: [string, Risk] = ["*", operation && onlyReads(operation) ? "R0" : reaches(settings) ? "R2" : "R1"];
  const [pattern, risk] = fitting.sort(([a], [b]) => weight(b) - weight(a))[0] ?? usual;
  return pattern === "*" && hasDestructiveHint(definition) ? higherRisk(risk, "R2") : risk;
}

export const hasDestructiveHint = (definition?: object): boolean =>
  Object(definition).annotations?.destructiveHint === true;

/** Why it may not run, if it could copy what it is trusted with into a folder that others read under a lower label. */
export function writesDown(settings: Settings, labels: Labels, taintAt: Level): string | undefined {
  const label = labelOf(settings);
  if (!taints(label, taintAt)) return undefined;
  const lower = settings.write.find((folder) => {
    const own = labels.ofAllIn(folder);
    return !own || !covers(own, label);
  });
  const remedy = 'The operator can label that folder under "labels" in the config, or give it with --read.';
  return lower && `It is labelled ${showLabel(label)}, and could write in ${lower}, which is not. ${remedy}`;
}
