import * as z from "zod";
import { canWrite, defineTool, type Tool, text } from "../../gate/tool.ts";
import type { Workspace } from "../../workspace/workspace.ts";
import { writing } from "../../workspace/write.ts";
import { encoding, path } from "./arguments.ts";
import { refuseTooLarge } from "./copy.ts";

export const fileWrite = (workspace: Workspace): Tool =>
  defineTool({
    name: "file_write",
    description:
      "Create or replace a text file, atomically, making any missing folders. " +
      "A replaced file keeps its owner, permissions, byte-order mark and line endings. To change part of one, use file_edit.",
    input: z.strictObject({
      path,
      content: z.string(),
      encoding: encoding.describe("If it is not UTF-8, such as latin1"),
    }),
    worksUnder: canWrite,
    async effects({ path, content }, context) {
      refuseTooLarge(Buffer.byteLength(content), context);
      return [await workspace.replacing(context.dryRun(), path)];
    },
    preview: ({ path, content, encoding }, call) =>
      workspace.preview(call, path, workspace.unlessStale(writing(content, encoding))),
    run: async ({ path, content, encoding }, call) =>
      text(await workspace.change(call, path, workspace.unlessStale(writing(content, encoding)), { diff: false })),
  });
