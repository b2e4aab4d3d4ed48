import * as z from "zod";
import { defineTool, type Tool, text } from "../gate/tool.ts";
import { attach, chooseModel, type Relay } from "./relay.ts";

export const modelQuery = (relay: Relay): Tool =>
  defineTool({
    name: "model_query",
    description: "Ask one of your models. An attached file is sent only if you and the model are both cleared for it.",
    input: z.strictObject({
      prompt: z.string(),
      model: z.string().optional(),
      attachments: z.array(z.string()).max(100).optional(),
    }),
    readOnly: true,
    effects: ({ model }, context) => [{ kind: "model", name: chooseModel(relay, model, context) }],
    async run({ prompt, model, attachments }, call) {
      const name = chooseModel(relay, model, call.standing());
      const { messages, withheld } = await attach(relay, call, name, [{ role: "user", content: prompt }], attachments);
      const completion = (await relay.models.chat(call, name, { messages })) as {
        choices?: { message?: { content?: string } }[];
      };
      const notes = withheld.map(({ path, reason }) => `Withheld ${path}: ${reason}\n`).join("");
      return text(`${notes}${notes && "\n"}${completion.choices?.[0]?.message?.content ?? ""}`);
    },
  });
