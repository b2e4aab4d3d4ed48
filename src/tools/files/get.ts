import * as z from "zod";
import type { Gate } from "../../gate/gate.ts";
import { type Call, defineTool, type Tool } from "../../gate/tool.ts";
import { oneLine } from "../../lib/text.ts";
import { MAX_BATCH_FILES, MAX_CHUNK_BYTES, sha256Schema } from "../../protocol/copy.ts";
import { Downloads } from "../../workspace/copy/downloads.ts";
import { plural } from "../../workspace/reply.ts";
import type { Workspace } from "../../workspace/workspace.ts";
import { path } from "./arguments.ts";
import { answer, ownApprovalReasons, refuseTooLarge } from "./copy.ts";

export function fileGetTools(workspace: Workspace, gate: Gate): Tool[] {
  const downloads = new Downloads(workspace);
  const reading = { unlisted: true, readOnly: true };
  const asks = (call: Call): string[] => ownApprovalReasons(gate, call, "file_get");

  const fileGet = defineTool({
    ...reading,
    name: "file_get",
    description: "Start to copy a file from the device, or list the names in a folder. A small file comes whole.",
    input: z.strictObject({ path }),
    effects: ({ path }) => [{ kind: "read", path }],
    run: async ({ path }, call) => answer(call, await downloads.find(call, path, asks(call))),
  });

  const fileGetMany = defineTool({
    ...reading,
    name: "file_get_many",
    comesWith: "file_get",
    description: "As file_get, for as many of these paths as one answer holds.",
    input: z.strictObject({
      files: z.array(z.strictObject({ path, has: sha256Schema.optional() })).max(MAX_BATCH_FILES),
      omit_data: z.boolean().optional(),
    }),
    effects: ({ files }) => files.map(({ path }) => ({ kind: "read", path })),
    run: async (request, call) => answer(call, await downloads.findMany(call, request, asks(call))),
  });

  const fileGetPart = defineTool({
    ...reading,
    name: "file_get_part",
    comesWith: "file_get",
    neverAsks: true,
    description: "Give a range of the file that file_get described. Without a range, give its SHA-256.",
    input: z.strictObject({
      path,
      version: z.string().max(64),
      range: z.strictObject({ offset: z.int().min(0), length: z.int().min(0).max(MAX_CHUNK_BYTES) }).optional(),
    }),
    effects: ({ path }) => [{ kind: "read", path }],
    run: async (request, call) => answer(call, await downloads.piece(call, request, asks(call))),
  });

  // The bridge calls this before its `download` writes, so that the mode, the policy and the journal cover that too.
  const fileGetSave = defineTool({
    unlisted: true,
    name: "file_get_save",
    comesWith: "file_get",
    description:
      "Ask whether a file or an empty folder may be saved on the caller's own machine. It does nothing else.",
    input: z.strictObject({
      path,
      local: path,
      size: z.int().min(0),
      /** An approval is bound to both: the source's version, and that of the local file which would be replaced. */
      version: z.string().max(64).optional(),
      replaces: z.string().max(64).optional(),
    }),
    effects({ path, local, size, replaces }, context) {
      refuseTooLarge(size, context);
      const what = `${replaces ? "replace" : "create"} ${local} on the caller's machine`;
      return [
        { kind: "read", path },
        { kind: "act", what, risk: replaces ? "R2" : "R1" },
      ];
    },
    preview: async ({ path, local, size, replaces }) => ({
      text:
        `${replaces ? "Replace" : "Create"} ${oneLine(local)} on the caller's machine ` +
        `with a copy of ${oneLine(path)} (${plural(size, "byte")}).${replaces ? " What it holds now is lost." : ""}`,
    }),
    run: async (_, call) => answer(call, {}),
  });

  return [fileGet, fileGetMany, fileGetPart, fileGetSave];
}
