import * as z from "zod";
import { defineTool, type Tool, text } from "../../gate/tool.ts";
import type { Workspace } from "../../workspace/workspace.ts";
import { count, encoding, path } from "./arguments.ts";

const MAX_FOLLOW_SECONDS = 300;

export const fileRead = (workspace: Workspace): Tool =>
  defineTool({
    name: "file_read",
    description:
      "Read a text file of any size (also .gz) or an image. Each line comes after its number and a tab. " +
      "A reply holds about 12 KB, and a note in [brackets] says how to go on.",
    input: z
      .strictObject({
        path,
        offset: count.describe("The first line, from 1"),
        limit: count.describe("At most this many lines"),
        tail: count.describe("The last this many lines"),
        byte: z.int().min(0).optional().describe("Start at this byte, from an earlier note"),
        follow_s: z.number().min(0).max(MAX_FOLLOW_SECONDS).optional().describe("Wait up to this long for new lines"),
        encoding,
      })
      .refine(
        ({ offset, tail, byte }) => [offset, tail, byte].filter((start) => start !== undefined).length < 2,
        "give only one of offset, tail and byte",
      ),
    readOnly: true,
    effects: ({ path }) => [{ kind: "read", path }],
    async run(args, call) {
      const reading = await workspace.read(call, args.path, args);
      if ("text" in reading) return text(reading.text);
      return { content: [{ type: "image", data: reading.image.toString("base64"), mimeType: reading.mimeType }] };
    },
  });
