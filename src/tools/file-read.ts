import * as z from "zod";
import { defineTool, type Tool, text } from "../gate/tool.ts";
import { LIMITS } from "../trust/limits.ts";
import type { Workspace } from "../workspace/workspace.ts";

export const fileRead = (workspace: Workspace): Tool =>
  defineTool({
    name: "file_read",
    description: "Read a text file in one of your folders.",
    input: z.strictObject({ path: z.string() }),
    readOnly: true,
    effects: ({ path }) => [{ kind: "read", path }],
    async run({ path }, call) {
      const file = await workspace.readText(call, path, LIMITS.replyBytes);
      const cut = file.size > LIMITS.replyBytes ? `\n[The first ${LIMITS.replyBytes} of ${file.size} bytes.]` : "";
      return text(file.text + cut);
    },
  });
