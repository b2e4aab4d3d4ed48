import * as z from "zod";
import { canWrite, defineTool, type Tool, text } from "../../gate/tool.ts";
import { editing } from "../../workspace/edit.ts";
import type { Workspace } from "../../workspace/workspace.ts";
import { encoding, path } from "./arguments.ts";

export const fileEdit = (workspace: Workspace): Tool =>
  defineTool({
    name: "file_edit",
    description:
      "Replace exact text in a file, atomically, and get the diff. No other byte changes. " +
      "Write line breaks as \\n: the file keeps its own line endings.",
    input: z
      .strictObject({
        path,
        old: z.string().min(1).describe("The text as it is, without line numbers. It must occur once, unless `all`"),
        new: z.string(),
        all: z.boolean().optional().describe("Replace every occurrence"),
        encoding,
      })
      .refine((edit) => edit.old !== edit.new, "old and new are the same"),
    worksUnder: canWrite,
    effects: ({ path }) => [
      { kind: "write", path },
      { kind: "read", path },
    ],
    preview: (args, call) => workspace.preview(call, args.path, editing(args)),
    run: async (args, call) => text(await workspace.change(call, args.path, editing(args), { diff: true })),
  });
