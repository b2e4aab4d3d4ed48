// The routes of the model relay, which all call the tool model_chat.

import type { Gate } from "../../gate/gate.ts";
import { type Emitted, type Outcome, textOf } from "../../gate/tool.ts";
import type { ConfigFile } from "../../home/config/config.ts";
import { codeOf, messageOf } from "../../lib/errors.ts";
import { type Api, CHAT, CLIENT_HEADERS, RESPONSES } from "../../models/apis.ts";
import type { Advice } from "../../models/fault.ts";
import { waysOut } from "../../models/ways-out.ts";
import { stringifyExact } from "../../protocol/json.ts";
import { modelError } from "../../protocol/model-error.ts";
import { labelField } from "../../protocol/propagation.ts";
import { listed } from "../../trust/grant.ts";
import { join, type Label, PUBLIC } from "../../trust/labels/labels.ts";
import type { Door } from "../admit/admit.ts";
import { type EventStream, eventStream } from "../http/event-stream.ts";

export interface RelayDeps {
  gate: Gate;
  config: ConfigFile;
}

function errorOf({ verdict, result }: Outcome, request: Record<string, unknown>) {
  const fault = (result.structuredContent ?? {}) as Advice & { status?: number; code?: string };
  const refused = verdict.code === "arguments_invalid" ? 400 : 403;
  const status = verdict.code ? refused : (fault.status ?? 502);
  const cause =
    verdict.code === "network_closed" && `\nSend the query without ${waysOut(request).kinds.join(", and without ")}.`;
  const headers: Record<string, string> = {};
  if (fault.retryAfter !== undefined) headers["retry-after"] = `${fault.retryAfter}`;
  // OpenAI's and Anthropic's clients obey this header.
  if (fault.again !== undefined) headers["x-should-retry"] = `${fault.again}`;
  const body = modelError(status, textOf(result) + (cause || ""), verdict.code ?? fault.code);
  return { status, headers, body: { ...body, postern: { verdict } } };
}

/** Outside chat completions, each event is also named by its type. */
function send(stream: EventStream, api: Api, event: unknown): Promise<void> {
  const { type } = Object(event);
  return stream.send(stringifyExact(event), api !== CHAT && /^[\w.-]+$/.test(type ?? "") ? type : undefined);
}

export const relayDoor =
  ({ gate }: RelayDeps, api: Api): Door =>
  ({ caller, request, json, headers: given }) => {
    let body: Record<string, unknown>;
    try {
      const headers = Object.fromEntries(CLIENT_HEADERS.flatMap((name) => (given[name] ? [[name, given[name]]] : [])));
      const parsed = json();
      const isObject = typeof parsed === "object" && !Array.isArray(parsed);
      body = { ...(isObject && parsed), "postern/api": { route: api.route, headers } };
    } catch (error) {
      return Response.json(modelError(400, messageOf(error), codeOf(error)), { status: 400 });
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
        return send(stream, api, event.chunk);
      };
      gate.call(caller, "model_chat", body, { signal: request.signal, emit }).then(async (outcome) => {
        const error = outcome.result.isError ? errorOf(outcome, body) : undefined;
        const headers = { ...labelHeader(outcome.label), ...error?.headers };
        if (!stream)
          return resolve(
            new Response(stringifyExact(error?.body ?? outcome.result.structuredContent), {
              status: error?.status,
              headers: { ...headers, "content-type": "application/json" },
            }),
          );
        // Codex takes notice only of this event, and OpenAI's own client only of its member `error`.
        const failed = api === RESPONSES && {
          type: "response.failed",
          response: { status: "failed", error: error?.body.error },
        };
        if (error) await send(stream, api, { ...error.body, ...failed });
        else if (api === CHAT) await stream.send("[DONE]");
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
