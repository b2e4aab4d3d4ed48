import * as z from "zod";
import { defineTool, failed, type Tool, text } from "../../gate/tool.ts";
import { CHAT } from "../../models/apis.ts";
import { contentText, type Ending, whyUnfinished } from "../../models/ending.ts";
import { buildQuery, effectsWithAttachments, type RelayDeps } from "./relay.ts";

type Completion = { choices: Ending[] };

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
    async run({ prompt, attachments: paths }, call) {
      const messages = [{ role: "user", content: prompt }];
      const { model, label, body, attachments } = await buildQuery(relay, call, CHAT, { messages }, paths);
      const { choices } = (await relay.models.send(call, model, label, { api: CHAT, body })) as Completion;
      const notes = attachments.withheld.map(({ path, reason }) => `Withheld ${path}: ${reason}\n`).join("");
      const answer = contentText(choices[0]?.message?.content);
      const why = whyUnfinished(choices[0] ?? {}) ?? (answer ? undefined : "answered with no text. Try again.");
      const fault = why && `The model ${model} ${why}${answer && "\n\nWhat it had written:\n"}`;
      return (fault ? failed : text)(`${notes}${notes && "\n"}${fault ?? ""}${answer}`);
    },
  });
