// The unlisted tools behind MCP's resources/list and resources/read.
import { pathToFileURL } from "node:url";
import type { ResourceLink } from "@modelcontextprotocol/server";
import * as z from "zod";
import { defineTool, type Tool } from "../../gate/tool.ts";
import { codeOf, Failure } from "../../lib/errors.ts";
import { outermost } from "../../lib/paths.ts";
import { showLabel } from "../../trust/labels/labels.ts";
import { imageType, MAX_WHOLE_BYTES } from "../../workspace/read.ts";
import { textFile } from "../../workspace/text/text-file.ts";
import type { Workspace } from "../../workspace/workspace.ts";
import { path } from "./arguments.ts";

/** Editors fetch the whole list when they connect. Any other file is read through the template. */
const MAX_LISTED = 1000;

export const fileResources = (workspace: Workspace): Tool =>
  defineTool({
    name: "file_resources",
    description: "The files in your folders, as resource links.",
    input: z.strictObject({}),
    unlisted: true,
    comesWith: "file_list",
    readOnly: true,
    effects: (_, { scope }) => outermost(scope.read).map((path) => ({ kind: "read", path })),
    async run(_, call) {
      const folders = outermost(call.callerState().scope.read);
      const content: ResourceLink[] = [];
      for (const [index, folder] of folders.entries()) {
        try {
          for await (const { name, verdict, stat } of workspace.files(call, folder)) {
            // Each folder gets its share, and what the ones before it left over.
            if (content.length >= (MAX_LISTED * (index + 1)) / folders.length) break;
            const { what, taints, label } = verdict;
            const description = taints ? `Labelled ${showLabel(label)}: reading it taints you.` : undefined;
            const uri = pathToFileURL(what).href;
            content.push({ type: "resource_link", uri, name, size: stat()?.size, description });
          }
        } catch (error) {
          // An unplugged drive must not hide the other folders.
          if (codeOf(error) !== "not_found") throw error;
        }
      }
      return { content };
    },
  });

export const fileResource = (workspace: Workspace): Tool =>
  defineTool({
    name: "file_resource",
    description: "A whole file, as a resource.",
    input: z.strictObject({ path }),
    unlisted: true,
    comesWith: "file_read",
    readOnly: true,
    effects: ({ path }) => [{ kind: "read", path }],
    run: ({ path }, call) =>
      workspace.open(call, path, async (file) => {
        workspace.shown(call, file);
        const { name, bytes, format } = textFile(call, file);
        const { size } = file.stat;
        if (size > MAX_WHOLE_BYTES) {
          const why = `${name} has ${size} bytes, and a resource holds ${MAX_WHOLE_BYTES}.`;
          throw new Failure("too_large", `${why} file_read takes it in parts.`);
        }
        const [uri, whole] = [pathToFileURL(file.verdict.what).href, await bytes.read(0, size)];
        const image = imageType(whole);
        const resource =
          !image && !format.binary && format.decodes(whole)
            ? { uri, mimeType: "text/plain", text: format.decode(whole.subarray(format.start)) }
            : { uri, mimeType: image ?? "application/octet-stream", blob: whole.toString("base64") };
        return { content: [{ type: "resource", resource }] };
      }),
  });
