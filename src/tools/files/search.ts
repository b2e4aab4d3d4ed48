import * as z from "zod";
import { defineTool, failed, type Tool, text } from "../../gate/tool.ts";
import { compile } from "../../workspace/search/pattern.ts";
import type { Workspace } from "../../workspace/workspace.ts";
import { count, encoding, glob, path } from "./arguments.ts";

export const fileSearch = (workspace: Workspace): Tool =>
  defineTool({
    name: "file_search",
    description:
      "Search a file or a whole folder for lines that match a regular expression, also in huge and .gz logs. " +
      "Gives each file's name, then its hits as NUMBER:LINE. It never taints you.",
    input: z.strictObject({
      path: path.default("."),
      pattern: z.string().min(1).max(4000).describe("JavaScript syntax, tried on each line"),
      ignore_case: z.boolean().optional(),
      glob,
      context: z.int().min(0).max(10).optional().describe("Lines around each hit"),
      offset: count.describe("The first hit to show, from 1"),
      encoding,
    }),
    readOnly: true,
    effects({ path, pattern }) {
      // A pattern that does not parse is a bad argument.
      compile(pattern);
      return [{ kind: "read", path }];
    },
    async run(args, call) {
      const found = await workspace.search(call, args.path, args);
      return (found.failed ? failed : text)(found.text);
    },
  });
