// The few names of MCP that postern uses where it passes a call on without the SDK.

/** The revision that two posterns speak. */
export const MCP_REVISION = "2026-07-28";

/** Keys of `_meta`. */
export const MCP_META = {
  protocolVersion: "io.modelcontextprotocol/protocolVersion",
  clientInfo: "io.modelcontextprotocol/clientInfo",
  clientCapabilities: "io.modelcontextprotocol/clientCapabilities",
  serverInfo: "io.modelcontextprotocol/serverInfo",
} as const;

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
