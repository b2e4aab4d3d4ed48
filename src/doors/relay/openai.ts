// The OpenAI-compatible endpoint, which calls the tool model_chat.

import type { Gate } from "../../gate/gate.ts";
import { type Emitted, type Outcome, textOf } from "../../gate/tool.ts";
import type { ConfigFile } from "../../home/config/config.ts";
import { codeOf, messageOf } from "../../lib/errors.ts";
import { stringifyExact } from "../../protocol/json.ts";
import { labelField } from "../../protocol/propagation.ts";
import { listed } from "../../trust/grant.ts";
import { join, type Label, PUBLIC } from "../../trust/labels/labels.ts";
import type { Door } from "../admit/admit.ts";
import { type EventStream, eventStream } from "../http/event-stream.ts";

export interface RelayDeps {
  gate: Gate;
  config: ConfigFile;
}

const ERROR_TYPES: Record<number, string> = {
  400: "invalid_request_error",
  403: "permission_error",
  429: "rate_limit_error",
};

const apiError = (status: number, message: string, code?: string): object => ({
  message,
  type: ERROR_TYPES[status] ?? "api_error",
  param: null,
  code: code ?? null,
});

function errorOf({ verdict, result }: Outcome): { status: number; body: object; headers: Record<string, string> } {
  const fault = (result.structuredContent ?? {}) as { status?: number; code?: string; retryAfter?: number };
  const refused = verdict.code === "arguments_invalid" ? 400 : 403;
  const status = verdict.code ? refused : (fault.status ?? 502);
  const error = apiError(status, textOf(result), verdict.code ?? fault.code);
  return {
    status,
    body: { error, postern: { verdict } },
    headers: fault.retryAfter === undefined ? {} : { "retry-after": `${fault.retryAfter}` },
  };
}

export const chatDoor =
  ({ gate }: RelayDeps): Door =>
  ({ caller, request, json }) => {
    let body: unknown;
    try {
      body = json();
    } catch (error) {
      return Response.json({ error: apiError(400, messageOf(error), codeOf(error)) }, { status: 400 });
    }
    const labelHeader = (label: Label): Record<string, string> =>
      labelField({ label: join(label, caller.label ?? PUBLIC) });
    // The answer becomes a stream only with the first chunk, so that an early error still gets its own status.
    return new Promise((resolve, reject) => {
      let stream: EventStream | undefined;
      const emit = (event: Emitted): Promise<void> | undefined => {
        if (!("chunk" in event)) return undefined;
        stream ??= eventStream(labelHeader(event.label));
        resolve(stream.response);
        return stream.send(stringifyExact(event.chunk));
      };
      gate.call(caller, "model_chat", body, { signal: request.signal, emit }).then(async (outcome) => {
        const error = outcome.result.isError ? errorOf(outcome) : undefined;
        const headers = { ...labelHeader(outcome.label), ...error?.headers };
        if (!stream)
          return resolve(
            new Response(stringifyExact(error?.body ?? outcome.result.structuredContent), {
              status: error?.status,
              headers: { ...headers, "content-type": "application/json" },
            }),
          );
        await stream.send(error?.body ?? "[DONE]");
        stream.end();
      }, reject);
    });
  };

export const modelsDoor =
  ({ gate, config }: RelayDeps): Door =>
  async ({ caller }) => {
    const canChat = (await gate.toolsOf(caller)).some(({ name }) => name === "model_chat");
    const granted = (canChat && gate.scopeOf(caller)?.models) || [];
    const names = Object.keys(config.current.models).filter((name) => listed(granted, name));
    return Response.json({
      object: "list",
      data: names.map((id) => ({ id, object: "model", created: 0, owned_by: "postern" })),
    });
  };
