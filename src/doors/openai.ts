// The OpenAI-compatible endpoint, which calls the tool model_chat.
import { type Outcome, textOf } from "../gate/tool.ts";
import type { Parts } from "../operator/parts.ts";
import { codeOf, messageOf } from "../trust/errors.ts";
import { listed } from "../trust/grant.ts";
import type { Door } from "./admit.ts";
import { eventStream } from "./event-stream.ts";

function errorOf({ verdict, result }: Outcome): { status: number; body: object } {
  const fault = (result.structuredContent ?? {}) as { status?: number; code?: string };
  const refused = verdict.code === "arguments_invalid" ? 400 : 403;
  const status = verdict.decision === "allow" ? (fault.status ?? 502) : refused;
  const type = status === 400 ? "invalid_request_error" : status === 403 ? "permission_error" : "api_error";
  return {
    status,
    body: { error: { message: textOf(result), type, code: verdict.code ?? fault.code }, postern: { verdict } },
  };
}

export const chatDoor =
  ({ gate }: Parts): Door =>
  ({ caller, request, json }) => {
    let body: unknown;
    try {
      body = json();
    } catch (error) {
      const refusal = { message: messageOf(error), type: "invalid_request_error", code: codeOf(error) };
      return Response.json({ error: refusal }, { status: 400 });
    }
    // The answer becomes a stream only with the first chunk, so that an early fault still gets its own status.
    return new Promise((resolve, reject) => {
      let stream: ReturnType<typeof eventStream> | undefined;
      const send = (data: unknown): Promise<void> => {
        stream ??= eventStream();
        resolve(stream.response);
        return stream.send(data);
      };
      gate
        .call(caller, "model_chat", body, {
          signal: request.signal,
          emit: (event) => ("chunk" in event ? send(event.chunk) : undefined),
        })
        .then(async (outcome) => {
          const error = outcome.result.isError ? errorOf(outcome) : undefined;
          if (!stream)
            return resolve(Response.json(error?.body ?? outcome.result.structuredContent, { status: error?.status }));
          await send(error?.body ?? "[DONE]");
          stream.end();
        }, reject);
    });
  };

export const modelsDoor =
  ({ gate, config }: Parts): Door =>
  async ({ caller }) => {
    const holds = (await gate.held(caller)).some(({ name }) => name === "model_chat");
    const granted = (holds && gate.scopeOf(caller)?.models) || [];
    const names = Object.keys(config.current.models).filter((name) => listed(granted, name));
    return Response.json({
      object: "list",
      data: names.map((id) => ({ id, object: "model", created: 0, owned_by: "postern" })),
    });
  };
