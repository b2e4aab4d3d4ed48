import { type CallToolResult, Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { Failure } from "../trust/errors.ts";
import { VERSION } from "../trust/version.ts";
import type { Remote } from "./remote.ts";

/** The device bounds each call, so the SDK's own minute is lifted. */
export const PATIENT = { timeout: 2 ** 31 - 1 };

/** The official client, speaking the current protocol to a peer. */
export async function connectMcp(remote: Remote): Promise<Client> {
  const client = new Client(
    { name: "postern", version: VERSION },
    { versionNegotiation: { mode: { pin: "2026-07-28" } } },
  );
  let refusal: Failure | undefined;
  const fetch: typeof remote.fetch = (input, init) =>
    remote.fetch(input, init).catch((error) => {
      if (error instanceof Failure) refusal = error;
      throw error;
    });
  try {
    await client.connect(new StreamableHTTPClientTransport(remote.url("/mcp"), { fetch }));
  } catch (error) {
    // The SDK reports a failed first request as a failed negotiation, which hides the cause.
    throw refusal ?? error;
  }
  return client;
}

/** One call, on a connection of its own. */
export async function callOnce(remote: Remote, name: string, args: Record<string, unknown>): Promise<CallToolResult> {
  const client = await connectMcp(remote);
  return client
    .request({ method: "tools/call", params: { name, arguments: args } }, PATIENT)
    .finally(() => client.close());
}
