import * as z from "zod";
import { defineTool, type Tool, text } from "../gate/tool.ts";
import type { Workspace } from "../workspace/workspace.ts";

export const fileWrite = (workspace: Workspace): Tool =>
  defineTool({
    name: "file_write",
    description: "Create or replace a text file in one of your writable folders.",
    input: z.strictObject({ path: z.string(), content: z.string() }),
    effects: ({ path }) => [{ kind: "write", path }],
    async run({ path, content }, call) {
      const bytes = await workspace.write(call, path, content);
      return text(`Wrote ${bytes} bytes to ${path}.`);
    },
  });
