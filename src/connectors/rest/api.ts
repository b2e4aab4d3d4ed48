// What a REST connector is made of: tools, each of which is a fixed list of requests with places for its arguments.
// A template spells this out, and an OpenAPI document is converted to it.
import * as z from "zod";
import { httpUrl } from "../../home/config/schema.ts";

export const MAX_OPERATIONS = 100;
const MAX_REQUESTS = 8;

export const METHODS = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE"] as const;

/** The argument that continues an answer. No tool may have one of its own by that name. */
export const MORE = "more";

const fields = z.record(z.string(), z.unknown());

/** In `query`, `headers` and `body`, a string that is `{name}` or `{name|encoding}` stands for that argument. */
const requestSchema = z.strictObject({
  method: z.enum(METHODS).default("GET"),
  path: z.string().regex(/^\/[^?#\\]*$/, "expected a path that starts with / and has no query"),
  query: fields.optional(),
  headers: z.record(z.string(), z.string()).optional(),
  body: z.unknown().optional(),
  /** The body's media type, if it is not application/json. */
  type: z.string().optional(),
  /** Fields of this name in its answer hold Base64, which is decoded where it is text. */
  base64Field: z.string().regex(/^\w+$/).optional(),
  /** It is sent only if these arguments have these values. */
  when: fields.optional(),
});
export type RestRequest = z.infer<typeof requestSchema>;

const operationSchema = z.strictObject({
  description: z.string(),
  /** A JSON Schema for each argument. */
  arguments: z
    .record(
      z.string().refine((name) => name !== MORE, `"${MORE}" is reserved`),
      fields,
    )
    .default({}),
  required: z.array(z.string()).default([]),
  requests: z.array(requestSchema).min(1).max(MAX_REQUESTS),
});
export type Operation = z.infer<typeof operationSchema>;

/** Its arguments are the connector's `--env` and `--secret` values. */
const loginStepSchema = requestSchema.extend({
  /** In place of the connector's URL. */
  url: httpUrl.optional(),
  /** Headers for all later requests, each with the dotted path of its value in this one's answer. */
  sets: z.record(z.string(), z.string()),
});

export const apiSchema = z.strictObject({
  tools: z
    .record(z.string(), operationSchema)
    .refine((tools) => Object.keys(tools).length <= MAX_OPERATIONS, `expected at most ${MAX_OPERATIONS} tools`),
  login: z.array(loginStepSchema).max(MAX_REQUESTS).optional(),
  /** For `connector login`, since a REST API does not say who issues its tokens. */
  oauth: z.strictObject({ issuer: httpUrl, scope: z.string().optional() }).optional(),
  /** The values `username` and `password` are sent as a Basic credential. */
  basic: z.boolean().optional(),
  /** The `--env` and `--secret` values that go into the query, and not into a header. */
  inQuery: z.array(z.string()).optional(),
  /** A path that answers a GET with success if the server and the credential work. */
  health: requestSchema.shape.path.optional(),
  /** A field that is false in an answer that reports a failure with the status 200. */
  okField: z.string().optional(),
});
export type Api = z.infer<typeof apiSchema>;

export const operationNamed = (api: Api | undefined, name: unknown): Operation | undefined =>
  api && Object.hasOwn(api.tools, String(name)) ? api.tools[String(name)] : undefined;

export const onlyReads = ({ requests }: Pick<Operation, "requests">): boolean =>
  requests.every(({ method }) => method === "GET" || method === "HEAD");

export const requestLine = ({ method, path }: RestRequest): string => `${method} ${path}`;

/** As an MCP tool. */
export const definitionOf = (name: string, operation: Operation) => ({
  name,
  description: operation.description,
  inputSchema: {
    type: "object",
    properties: { ...operation.arguments, [MORE]: { type: "string", description: "Only to continue an answer." } },
    required: operation.required,
    additionalProperties: false,
  },
  ...(operation.requests.some(({ method }) => method === "DELETE") && { annotations: { destructiveHint: true } }),
});
