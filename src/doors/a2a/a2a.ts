// A2A over JSON-RPC, in versions 1.0 and 0.3.
import { AgentCard } from "@a2a-js/sdk";
import { LegacyJsonRpcTransportHandler } from "@a2a-js/sdk/compat/v0_3/server";
import { ContentTypeNotSupportedError } from "@a2a-js/sdk/errors";
import { JsonRpcTransportHandler, ServerCallContext, validateVersion } from "@a2a-js/sdk/server";
import { messageOf } from "../../lib/errors.ts";
import { labelField } from "../../protocol/propagation.ts";
import type { Door } from "../admit/admit.ts";
import { eventStream } from "../http/event-stream.ts";
import type { Skill } from "./card.ts";
import { type A2aDeps, Handler } from "./handler.ts";

/** Streams the events. An error before the first one is sent as a plain JSON answer. */
async function streamed(events: AsyncGenerator<unknown>, errorAnswer: (error: unknown) => object): Promise<Response> {
  let first: IteratorResult<unknown>;
  try {
    first = await events.next();
  } catch (error) {
    return Response.json(errorAnswer(error));
  }
  const stream = eventStream();
  const pump = async (): Promise<void> => {
    await stream.send(first.value);
    for await (const event of events) await stream.send(event);
  };
  pump()
    .catch((error) => stream.send(errorAnswer(error)))
    .finally(stream.end);
  return stream.response;
}

/** `card` gives the signed card, with the given skills in place of the default one. */
export function a2aDoor(deps: A2aDeps, card: (skills?: Skill[]) => object): Door {
  return async ({ caller, request, json }) => {
    const context = new ServerCallContext({
      requestedVersion: request.headers.get("a2a-version")?.replace(/^(\d+\.\d+)\.\d+$/, "$1"),
    });
    const legacy = context.requestedVersion === "0.3";
    const Transport = legacy ? LegacyJsonRpcTransportHandler : JsonRpcTransportHandler;
    const errorOf = legacy
      ? LegacyJsonRpcTransportHandler.mapToLegacyJSONRPCError
      : JsonRpcTransportHandler.mapToJSONRPCError;
    let body: Record<string, unknown> = {};
    const answerWith = (error: object): object => ({ jsonrpc: "2.0", id: body.id ?? null, error });
    const refuse = (error: object): Response => Response.json(answerWith(error));
    if (!/^application\/(a2a\+)?json\b/i.test(request.headers.get("content-type") ?? ""))
      return refuse(errorOf(new ContentTypeNotSupportedError("Content-Type must be application/json.")));
    try {
      body = Object(json());
    } catch (error) {
      return refuse({ code: -32700, message: messageOf(error) });
    }
    if (body.jsonrpc !== "2.0" || typeof body.method !== "string")
      return refuse({ code: -32600, message: 'A request needs "jsonrpc": "2.0" and a method.' });
    try {
      validateVersion(context.requestedVersion, AgentCard.fromJSON(card()), "JSONRPC");
    } catch (error) {
      return refuse(errorOf(error));
    }
    if (legacy && /^[A-Z]/.test(body.method))
      return refuse({ code: -32601, message: "That is a method of A2A 1.0. Send the header A2A-Version: 1.0." });
    const handler = new Handler(deps, card, caller, request.signal);
    const answer = await new Transport(handler).handle(body, context);
    if (Symbol.asyncIterator in answer) return streamed(answer, (error) => answerWith(errorOf(error)));
    return Response.json(answer, { headers: labelField(handler.marking) });
  };
}
