// Passes an editor's usual `tools/call` on, and its result back, without building either anew through the SDK's server.
import type { CallToolResult } from "@modelcontextprotocol/server";
import { messageOf } from "../../lib/errors.ts";
import { forLegacyClient, MCP_META, type PlainCall, plainCallOf } from "../../protocol/mcp.ts";
import type { RequestOptions } from "../mcp-client.ts";
import type { ToolCall, Tools } from "./device-tools.ts";
import type { EditorStdio } from "./stdio.ts";

type RequestId = PlainCall["id"];

/** Progress is asked for only if the editor asked: it turns the answer into a stream, whose body is not signed. */
export const progressTo = (
  progressToken: RequestId | undefined,
  notify: (notification: { method: string; params: Record<string, unknown> }) => Promise<void>,
): RequestOptions["onprogress"] =>
  progressToken === undefined
    ? undefined
    : (progress) =>
        void notify({ method: "notifications/progress", params: { ...progress, progressToken } }).catch(() => {});

/** Tells the device which questions of a connector the editor can answer. */
export function exchangeOf(capabilities: Record<string, unknown> = {}): object {
  const { elicitation, sampling, roots } = capabilities;
  return { _meta: { [MCP_META.clientCapabilities]: { elicitation, sampling, roots } } };
}

/** A failure comes as a result, which the model gets to read. */
export async function callTool(tools: Tools, call: ToolCall): Promise<CallToolResult> {
  try {
    return await tools.call(call);
  } catch (error) {
    return { isError: true, content: [{ type: "text", text: messageOf(error) }] };
  }
}

export class PlainCalls {
  /** Set once the SDK has seen which era of MCP the editor speaks. A legacy one gives its capabilities only once. */
  editor: { era: "legacy" | "modern"; capabilities(): Record<string, unknown> | undefined } | undefined;
  readonly #running = new Map<RequestId, AbortController>();
  readonly #results = new Map<RequestId, CallToolResult>();

  constructor(
    private readonly tools: Tools,
    private readonly stdio: EditorStdio,
  ) {}

  /** Returns whether it answers the message. If not, the SDK must. */
  take(message: unknown): boolean {
    const { method, params } = Object(message);
    if (method === "notifications/cancelled") this.#running.get(params?.requestId)?.abort();
    const call = plainCallOf(message);
    if (!call || this.editor?.era !== (call.capabilities ? "modern" : "legacy")) return false;
    const capabilities = call.capabilities ?? this.editor.capabilities();
    if (capabilities) void this.#answer(message, call, capabilities);
    return capabilities !== undefined;
  }

  /** The result of a call that was made here and then handed to the SDK, which must not make it again. */
  takeResult(id: RequestId): CallToolResult | undefined {
    const result = this.#results.get(id);
    this.#results.delete(id);
    return result;
  }

  async #answer(message: unknown, call: PlainCall, capabilities: Record<string, unknown>): Promise<void> {
    const { id, name, progressToken } = call;
    const cancel = new AbortController();
    const onprogress = progressTo(progressToken, (sent) => this.stdio.send({ jsonrpc: "2.0", ...sent }));
    const [options, exchange] = [{ signal: cancel.signal, onprogress }, exchangeOf(capabilities)];
    this.#running.set(id, cancel);
    const result = await callTool(this.tools, { name, arguments: call.arguments, options, exchange });
    this.#running.delete(id);
    if (cancel.signal.aborted) return;
    if (result.resultType === "input_required") {
      this.#results.set(id, result);
      return this.stdio.deliver(message);
    }
    if (call.capabilities) result.resultType = "complete";
    await this.stdio.send({ jsonrpc: "2.0", id, result: call.capabilities ? result : forLegacyClient(result) });
  }
}
