import type { JSONRPCMessage, RequestId } from "@modelcontextprotocol/client";

/** An editor's stdio reader dies at 10 MiB, so nothing near that is passed on. */
export const MOST_MESSAGE_BYTES = 8 * 1024 * 1024;

export const TOO_LARGE = `its answer is over ${MOST_MESSAGE_BYTES / 1024 / 1024} MiB. Ask for less at a time`;

/** Stands in for an answer that cannot be delivered, so that its call fails at once and no other call does. */
export const unanswered = (id: RequestId, message: string): JSONRPCMessage => ({
  jsonrpc: "2.0",
  id,
  error: { code: -32603, message },
});
