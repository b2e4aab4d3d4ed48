import * as z from "zod";
import { defineTool, failed, type Tool } from "../gate/tool.ts";
import { type Json, UpstreamFault } from "../models/models.ts";
import { attach, chooseModel, type Relay } from "./relay.ts";

/** The tool behind `/v1/chat/completions`. Its result's structure is the completion, or `{status, code}` on a fault. */
export const modelChat = (relay: Relay): Tool =>
  defineTool({
    name: "model_chat",
    description: "An OpenAI chat completion, with attachments.",
    input: z.looseObject({
      messages: z.array(z.looseObject({})).min(1),
      model: z.string().optional(),
      stream: z.boolean().nullish(),
      attachments: z.array(z.string()).max(100).optional(),
    }),
    unlisted: true,
    comesWith: "model_query",
    effects: ({ model }, context) => [{ kind: "model", name: chooseModel(relay, model, context) }],
    async run({ model, attachments, stream, ...request }, call) {
      const name = chooseModel(relay, model, call.standing());
      const { messages, withheld } = await attach(relay, call, name, request.messages, attachments);
      let postern: Json | undefined = { verdict: call.verdict, withheld };
      const onChunk = (chunk: Json): unknown => {
        const marked = { ...chunk, postern };
        postern = undefined;
        return call.emit?.({ chunk: marked });
      };
      try {
        const completion = await relay.models.chat(call, name, { ...request, messages }, stream ? onChunk : undefined);
        return { content: [], structuredContent: { ...completion, postern } };
      } catch (error) {
        if (!(error instanceof UpstreamFault)) throw error;
        return { ...failed(error.message), structuredContent: { status: error.status, code: error.code } };
      }
    },
  });
