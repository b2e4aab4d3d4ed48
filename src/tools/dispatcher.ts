// tool_search and tool_call reach tools that a caller holds but is not shown, so a long list never floods an editor.
import * as z from "zod";
import { inputSchemaOf } from "../gate/catalog.ts";
import type { Gate } from "../gate/gate.ts";
import { defineTool, type Tool, text } from "../gate/tool.ts";
import { clip } from "../lib/text.ts";
import { LIMITS } from "../protocol/limits.ts";

const MAX_IN_FULL = 8;

function relevance({ name, description }: Tool, words: string[]): number {
  const about = description.toLowerCase();
  return words.reduce(
    (sum, word) => sum + (name === word ? 10 : name.includes(word) ? 3 : Number(about.includes(word))),
    0,
  );
}

export const toolSearch = (gate: Gate): Tool =>
  defineTool({
    name: "tool_search",
    description: "Find your tools, also unlisted ones, with their arguments. Run one with tool_call.",
    input: z.strictObject({
      query: z.string().max(500).describe("Words for the job, or a tool's name. Empty lists all."),
    }),
    readOnly: true,
    neverAsks: true,
    effects: () => [],
    async run({ query }, { caller }) {
      const words = query.toLowerCase().match(/[\p{L}\p{N}_]+/gu) ?? [];
      const found = (await gate.toolsOf(caller))
        .filter(({ unlisted }) => !unlisted)
        .map((tool) => ({ tool, score: relevance(tool, words) }))
        .filter(({ score }) => score > 0 || words.length === 0)
        .sort((a, b) => b.score - a.score)
        .map(({ tool }) => tool);
      if (found.length === 0) return text("No tool of yours matches. Try other words, or an empty query for all.");
      const entries: string[] = [];
      for (const tool of words.length > 0 ? found.slice(0, MAX_IN_FULL) : []) {
        const entry = `${tool.name}: ${tool.description}\nArguments: ${JSON.stringify(inputSchemaOf(tool))}`;
        if (entries.length > 0 && entries.join("").length + entry.length > LIMITS.replyBytes * 0.75) break;
        entries.push(entry);
      }
      const rest = found.slice(entries.length).map(({ name }) => name);
      const others = clip(rest.join(", "), entries.length > 0 ? LIMITS.replyBytes / 4 : LIMITS.replyBytes);
      if (rest.length > 0) entries.push(`Search for a name to see its arguments: ${others}`);
      return text(entries.join("\n\n"));
    },
  });

export const toolCall: Tool = defineTool({
  name: "tool_call",
  description: "Call a tool that tool_search found. It is judged as a direct call is.",
  input: z.strictObject({
    tool: z.string().refine((name) => name !== "tool_call", "name the tool that does the work"),
    arguments: z.record(z.string(), z.unknown()).optional(),
  }),
  neverAsks: true,
  effects: () => [],
  run: async (args, call) =>
    (await call.dispatch(args.tool, args.arguments, { emit: call.emit, untilDone: call.untilDone })).result,
});
