import * as z from "zod";
import { defineTool, type Tool, text } from "../gate/tool.ts";

/** A hub relays for the peers that are granted this tool. It makes this call first, and then opens the link. */
export const hubLink: Tool = defineTool({
  name: "hub_link",
  description: "Keep a link to this hub, through which your own callers reach you.",
  input: z.strictObject({}),
  unlisted: true,
  neverAsks: true,
  effects: () => [],
  run: async () => text('This hub carries for you. List it under "hubs" in your config.'),
});
