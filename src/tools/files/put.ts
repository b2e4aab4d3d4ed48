import * as z from "zod";
import type { Gate } from "../../gate/gate.ts";
import { type Call, defineTool, type EffectsContext, type Tool } from "../../gate/tool.ts";
import { forEachAtOnce } from "../../lib/parallel.ts";
import { foldersSchema, MAX_COPY_DEPTH, modeSchema, sha256Schema, type Wanted } from "../../protocol/copy.ts";
import type { Effect } from "../../trust/effects.ts";
import { previewUpload, Uploads } from "../../workspace/copy/uploads.ts";
import type { Workspace } from "../../workspace/workspace.ts";
import { path } from "./arguments.ts";
import { answer, approvalReasons, refuseTooLarge } from "./copy.ts";
import { filePutManyTools } from "./put-many.ts";

const folderModes = z.array(modeSchema).max(MAX_COPY_DEPTH).optional();

/** An approval is bound to all of these. */
const wantedSchema = z.strictObject({
  path,
  size: z.int().min(0),
  sha256: sha256Schema,
  executable: z.boolean().optional(),
  mode: modeSchema.optional(),
  folder_modes: folderModes,
  mtime: z.int().optional(),
  data: z.base64().optional(),
});

const partSchema = wantedSchema.extend({ offset: z.int().min(0).optional(), cancel: z.literal(true).optional() });

const decoded = (data: string | undefined): Buffer | undefined =>
  data === undefined ? undefined : Buffer.from(data, "base64");

function writing({ path, size }: Wanted, context: EffectsContext): Effect[] {
  refuseTooLarge(size, context);
  return [{ kind: "write", path }];
}

export function filePutTools(workspace: Workspace, gate: Gate): Tool[] {
  const uploads = new Uploads(workspace);
  const asks = (call: Call, wanted: Wanted): Promise<string[]> => approvalReasons(gate, call, "file_put", wanted);
  const helper = { unlisted: true, comesWith: "file_put" };

  const filePut = defineTool<z.infer<typeof wantedSchema>>({
    name: "file_put",
    unlisted: true,
    description: "Copy a file to the device: whole if `data` is given, else in chunks with file_put_part.",
    input: wantedSchema,
    async effects({ path, size }, context) {
      refuseTooLarge(size, context);
      return [await workspace.replacing(context.dryRun(), path)];
    },
    preview: ({ data, ...wanted }, call) => previewUpload(workspace, call, wanted, decoded(data)),
    async run({ data, ...wanted }, call) {
      const bytes = decoded(wanted.size === 0 ? (data ?? "") : data);
      call.notes.size = wanted.size;
      if (bytes) return answer(call, await uploads.whole(call, wanted, bytes));
      return answer(call, await uploads.open(call, wanted, await asks(call, wanted)));
    },
  });

  const filePutPart = defineTool<z.infer<typeof partSchema>>({
    ...helper,
    name: "file_put_part",
    neverAsks: true,
    description: "Add a chunk to the upload that file_put opened, or cancel it. Without `offset`, say how far it is.",
    input: partSchema,
    effects: writing,
    async run({ data, offset, cancel, ...wanted }, call) {
      if (cancel) return answer(call, await uploads.cancel(call, wanted));
      const bytes = decoded(data) ?? call.bytes?.sent ?? new Uint8Array();
      const chunk = offset === undefined ? undefined : { offset, bytes };
      const progress = await uploads.add(call, wanted, await asks(call, wanted), chunk);
      Object.assign(call.notes, progress);
      return answer(call, progress);
    },
  });

  const filePutFolder = defineTool({
    ...helper,
    name: "file_put_folder",
    description: "Make a folder, and any that are missing above it.",
    input: z.strictObject({ path, folder_modes: folderModes }),
    effects: ({ path }) => [{ kind: "write", path }],
    preview: async ({ path }) => ({ text: `Make the empty folder ${path}` }),
    run: async (args, call) => answer(call, { path: await workspace.makeFolder(call, args.path, args.folder_modes) }),
  });

  const filePutPlace = defineTool({
    ...helper,
    name: "file_put_place",
    neverAsks: true,
    readOnly: true,
    description:
      "Say what a path leads to, and whether that is a folder. With `folders`, also which of those it lacks.",
    input: z.strictObject({ path, folders: foldersSchema.optional() }),
    effects: ({ path }) => [{ kind: "read", path }],
    async run({ path, folders }, call) {
      const place = await workspace.resolve(call, path);
      const isThere = (name: string): Promise<boolean> =>
        workspace.resolve(call, `${place.path}/${name}`).then(
          ({ folder }) => folder,
          () => false,
        );
      const missing: string[] = [];
      await forEachAtOnce(folders ?? [], 1, async (name) => void ((await isThere(name)) || missing.push(name)));
      return answer(call, { ...place, ...(folders && { missing }) });
    },
  });

  return [filePut, filePutPart, filePutFolder, filePutPlace, ...filePutManyTools(workspace, gate, uploads)];
}
