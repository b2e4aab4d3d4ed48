import * as z from "zod";
import { defineTool, failed, type Tool, text } from "../../gate/tool.ts";
import { type Ending, whyUnfinished } from "../../models/ending.ts";
import { buildQuery, effectsWithAttachments, type RelayDeps } from "./relay.ts";

type Completion = { choices: (Ending & { message?: { content?: string | null } })[] };

export const modelQuery = (relay: RelayDeps): Tool =>
  defineTool({
    name: "model_query",
    description: "Ask one of your models. An attached file is sent only if you and the model are both cleared for it.",
    input: z.strictObject({
      prompt: z.string(),
      model: z.string().optional().describe("Default: the first of yours that is cleared for the query."),
      attachments: z.array(z.string()).max(100).optional().describe("Paths of files or folders."),
    }),
    readOnly: true,
    worksUnder: ({ models }) => models.length > 0,
    effects: (query, context) => effectsWithAttachments(relay, query, context),
    async run({ prompt, ...query }, call) {
      const { model, label, messages, attachments } = await buildQuery(relay, call, {
        ...query,
        messages: [{ role: "user", content: prompt }],
      });
      const { choices } = (await relay.models.chat(call, model, label, { messages })) as Completion;
      const notes = attachments.withheld.map(({ path, reason }) => `Withheld ${path}: ${reason}\n`).join("");
      const answer = choices[0]?.message?.content ?? "";
      const why = whyUnfinished(choices[0] ?? {}) ?? (answer ? undefined : "answered with no text. Try again.");
      const fault = why && `The model ${model} ${why}${answer && "\n\nWhat it had written:\n"}`;
      return (fault ? failed : text)(`${notes}${notes && "\n"}${fault ?? ""}${answer}`);
    },
  });
