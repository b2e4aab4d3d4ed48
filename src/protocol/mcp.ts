// The little of MCP that postern needs where it passes a tool's call on without the SDK, which would double its cost.
import * as z from "zod";

/** The revision that two posterns speak. */
export const MCP_REVISION = "2026-07-28";

/** Keys of `_meta`. */
export const MCP_META = {
  protocolVersion: "io.modelcontextprotocol/protocolVersion",
  clientInfo: "io.modelcontextprotocol/clientInfo",
  clientCapabilities: "io.modelcontextprotocol/clientCapabilities",
  serverInfo: "io.modelcontextprotocol/serverInfo",
} as const;

const id = z.union([z.string(), z.int()]);
const isObject = (value: unknown): boolean => typeof value === "object" && value !== null && !Array.isArray(value);
const object = z.custom<Record<string, unknown>>(isObject);

const plainCallSchema = z.strictObject({
  jsonrpc: z.literal("2.0"),
  id,
  method: z.literal("tools/call"),
  params: z.strictObject({
    name: z.string(),
    arguments: object.optional(),
    _meta: z
      .looseObject({
        progressToken: id.optional(),
        [MCP_META.protocolVersion]: z.literal(MCP_REVISION).optional(),
        [MCP_META.clientCapabilities]: object.optional(),
        [MCP_META.clientInfo]: z.object({ name: z.string(), version: z.string() }).optional(),
      })
      .optional(),
  }),
});

export interface PlainCall {
  id: string | number;
  name: string;
  arguments?: Record<string, unknown>;
  progressToken?: string | number;
  /** The client's. Only a request in `MCP_REVISION` has them. */
  capabilities?: Record<string, unknown>;
}

/** A well-formed `tools/call` with only a name and arguments. Any other message is for the SDK, to serve or refuse. */
export function plainCallOf(message: unknown): PlainCall | undefined {
  const call = Object(message).method === "tools/call" ? plainCallSchema.safeParse(message).data : undefined;
  if (!call) return undefined;
  const { name, arguments: args, _meta = {} } = call.params;
  const capabilities = _meta[MCP_META.clientCapabilities];
  if (!capabilities !== !_meta[MCP_META.protocolVersion]) return undefined;
  return { id: call.id, name, arguments: args, progressToken: _meta.progressToken, capabilities };
}

/** Before `MCP_REVISION` a structured result must be an object. Any other value is wrapped, as the SDK wraps it. */
export function forLegacyClient<Result extends { structuredContent?: unknown }>(result: Result): Result {
  const value = result.structuredContent;
  return value === undefined || isObject(value) ? result : { ...result, structuredContent: { result: value } };
}

export const RPC_INTERNAL_ERROR = -32603;

/** A JSON-RPC error. The SDK's server sends on the code and the data of whatever a handler throws. */
export class RpcError extends Error {
  constructor(
    readonly code: number,
    message: string,
    readonly data?: unknown,
  ) {
    super(message);
  }
}
