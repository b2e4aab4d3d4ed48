import * as z from "zod";
import { defineTool, type Tool, text } from "../../gate/tool.ts";
import type { Workspace } from "../../workspace/workspace.ts";
import { count, glob, path } from "./arguments.ts";

export const fileList = (workspace: Workspace): Tool =>
  defineTool({
    name: "file_list",
    description:
      "List a folder, or find files by name with `glob`. A file comes with its bytes, mode and time of change.",
    input: z.strictObject({
      path: path.default("."),
      depth: count.describe("Levels of folders: 1 by default, or all with a glob"),
      glob,
      offset: count.describe("The first entry, from 1"),
    }),
    readOnly: true,
    effects: ({ path }) => [{ kind: "read", path }],
    run: async (args, call) => text(await workspace.list(call, args.path, args)),
  });
