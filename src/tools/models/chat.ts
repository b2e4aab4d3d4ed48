import * as z from "zod";
import { defineTool, failed, type Tool } from "../../gate/tool.ts";
import type { Json } from "../../models/chunks.ts";
import { UpstreamFault } from "../../models/fault.ts";
import type { Effect } from "../../trust/effects.ts";
import { buildQuery, effectsWithAttachments, type RelayDeps } from "./relay.ts";

/** Checked before the messages are, since each invalid one would add a validation error. */
const MAX_MESSAGES = 10_000;

const FETCHING: Effect = { kind: "act", what: "a URL for the model's server to fetch", reaches: true, risk: "R0" };

/** A model's server downloads an `image_url` or the like that is not inline, so even a local model can leak data. */
function linksOut(messages: Json[]): boolean {
  const members = messages
    .flatMap(({ content }) => [content].flat())
    .flatMap((part) => (typeof part === "object" && part ? Object.entries(part) : []));
  return members.some(
    ([name, value]) => name.endsWith("_url") && !String(Object(value).url ?? value).startsWith("data:"),
  );
}

/** The tool behind `/v1/chat/completions`. Its result's structure is the completion, or the fault's status and code. */
export const modelChat = (relay: RelayDeps): Tool =>
  defineTool({
    name: "model_chat",
    description: "An OpenAI chat completion, with attachments.",
    input: z.looseObject({
      messages: z
        .array(z.unknown())
        .min(1)
        .max(MAX_MESSAGES)
        .pipe(z.array(z.looseObject({}))),
      model: z.string().optional(),
      stream: z.boolean().nullish(),
      attachments: z.array(z.string()).max(100).optional(),
      dry_run: z.boolean().optional(),
    }),
    unlisted: true,
    verbatim: true,
    comesWith: "model_query",
    effects: async (query, context) => [
      ...(await effectsWithAttachments(relay, query, context)),
      ...(linksOut(query.messages) ? [FETCHING] : []),
    ],
    async run(query, call) {
      const { attachments: _, stream, dry_run: dry, ...request } = query;
      const { model, label, messages, attachments } = await buildQuery(relay, call, query);
      const { sent, withheld } = attachments;
      let postern: Json | undefined = { verdict: call.verdict, withheld };
      if (dry) return { content: [], structuredContent: { model, choices: [], postern: { ...postern, sent } } };
      const onChunk = (chunk: Json): unknown => {
        const marked = { ...chunk, postern };
        postern = undefined;
        return call.emit?.({ chunk: marked, label: call.label });
      };
      const listener = stream ? onChunk : undefined;
      try {
        const completion = await relay.models.chat(call, model, label, { ...request, messages }, listener);
        return { content: [], structuredContent: { ...completion, postern } };
      } catch (error) {
        if (!(error instanceof UpstreamFault)) throw error;
        const { status, code, advice } = error;
        return { ...failed(error.message), structuredContent: { status, code, retryAfter: advice.retryAfter } };
      }
    },
  });
