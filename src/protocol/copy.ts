// The messages of a file copy.
import path from "node:path";
import picomatch from "picomatch";
import * as z from "zod";
import { NOT_ON_WINDOWS } from "../lib/paths.ts";
import { labelSchema } from "../trust/labels/labels.ts";
import type { Fields } from "../trust/signature.ts";
import { parseJson } from "./json.ts";

/** Takes a call and its bytes in one frame, and answers with the result and its bytes in another. */
export const BYTES_ROUTE = "/bytes";

/** A file up to this size travels whole, in the first call. */
export const SMALL_FILE_BYTES = 64 * 1024;
/** In a folder, a file up to this size travels whole, together with others. */
export const BULK_FILE_BYTES = 1024 * 1024;
export const MAX_CHUNK_BYTES = 4 * 1024 * 1024;

const LINE_FEED = 10;

type Message = { headers: Fields; body: Uint8Array };

/** One line of JSON, and then bytes as they are. */
export const frame = (head: object, bytes: Uint8Array = new Uint8Array()): Message => ({
  headers: {},
  body: Buffer.concat([Buffer.from(`${JSON.stringify(head)}\n`), bytes]),
});

/**
 * The JSON goes in a signed header, and the bytes go with no digest of their own. TLS guards them on the way, and the
 * whole file's signed SHA-256 decides whether they are kept. Hashing each byte twice would be half of a copy's work.
 */
export const bare = (head: object, bytes: Uint8Array = new Uint8Array()): Message => ({
  headers: { "postern-chunk": Buffer.from(JSON.stringify(head)).toString("base64url") },
  body: bytes,
});

export const isBare = (headers: Fields): boolean => "postern-chunk" in headers;

/** Reads either form. */
export function unframe(headers: Fields, body: Uint8Array): { head: unknown; bytes: Uint8Array } {
  const chunk = headers["postern-chunk"];
  if (chunk !== undefined) return { head: parseJson(Buffer.from(chunk, "base64url")), bytes: body };
  const end = body.indexOf(LINE_FEED) + 1 || body.length;
  return { head: parseJson(body.subarray(0, end)), bytes: body.subarray(end) };
}

export const sha256Schema = z.string().regex(/^[0-9a-f]{64}$/, "expected 64 lower-case hexadecimal digits");

export const modeSchema = z.int().min(0).max(0o777);

/** How many levels of folders a copy enters. */
export const MAX_COPY_DEPTH = 64;

/** What an upload is to make. The last three are absent where the source's system has no modes. */
export type Wanted = {
  path: string;
  size: number;
  sha256: string;
  executable?: boolean;
  /** The widest mode that a new file may get. */
  mode?: number;
  /** The same for the folders that have to be made above it, nearest last. */
  folder_modes?: number[];
  /** For `cp -p`, in milliseconds. The file then gets this time, and exactly `mode`. */
  mtime?: number;
};

/** The most files, or folders, that one call names. */
export const MAX_BATCH_FILES = 10_000;

/** The most names of a source that a copy with `--delete` can have. */
export const MAX_NAMES_KEPT = 150_000;

/** A path below a folder. */
const nameSchema = z
  .string()
  .max(4096)
  .refine(
    (name) =>
      !/(^|\/)\.{0,2}(\/|$)|\0/.test(name) &&
      (process.platform !== "win32" || !name.split("/").some((part) => NOT_ON_WINDOWS.test(part))),
    "expected names with / between them",
  );

export const listedSchema = z.strictObject({
  name: nameSchema,
  size: z.int().min(0),
  sha256: sha256Schema,
  executable: z.boolean().optional(),
  mode: modeSchema.optional(),
  mtime: z.int().optional(),
});
export type Listed = z.infer<typeof listedSchema>;

/**
 * The device has the `same` file, takes it in `bulk`, or wants it `alone`, by file_put. On a `clash`, its file system
 * takes the name for an earlier one of the list.
 */
export const needSchema = z.enum(["same", "bulk", "alone", "clash"]);
export type Need = z.infer<typeof needSchema>;

/** The empty folders of a copy. `.` is the folder itself. */
export const foldersSchema = z.array(nameSchema.or(z.literal("."))).max(MAX_BATCH_FILES);

/** One upload of many files. An approval is bound to all of this. `modes` are for folders, named `.` or `NAME/`. */
export const batchSchema = z.strictObject({
  path: z.string().refine((folder) => path.isAbsolute(folder), "expected the path that file_put_list gave"),
  files: z.array(listedSchema).max(MAX_BATCH_FILES),
  folders: foldersSchema,
  remove: z.array(nameSchema).max(10 * MAX_BATCH_FILES),
  modes: z.record(z.string(), modeSchema),
});
export type Batch = z.infer<typeof batchSchema>;

/** The modes of the folders above a name, from `.` down. A folder that `modes` does not name has the mode of `.`. */
export function modesAbove(modes: Batch["modes"], name: string): number[] {
  const top = modes["."] ?? 0o777;
  const above = [top];
  for (let end = name.indexOf("/"); end >= 0; end = name.indexOf("/", end + 1)) {
    const folder = `${name.slice(0, end)}/`;
    above.push(modes[folder] ?? top);
  }
  return above;
}

export const faultSchema = z.object({ name: z.string(), code: z.string(), message: z.string() });
export type Fault = z.infer<typeof faultSchema>;

/** As rsync reads `--exclude`: a glob matches at any depth unless it starts with `/`, and only folders if it ends so. */
export function excluder(globs: readonly string[]): (name: string, isFolder: boolean) => boolean {
  const rules = globs.map((glob) => {
    const body = glob.replace(/^\.?\/|\/$/g, "") || "\0";
    const matches = picomatch(/^\.?\//.test(glob) ? body : `**/${body}`, {
      dot: true,
      nonegate: true,
      noextglob: true,
      nobrace: true,
    });
    return { matches, onlyFolders: glob.endsWith("/") };
  });
  return (name, isFolder) => rules.some(({ matches, onlyFolders }) => (isFolder || !onlyFolders) && matches(name));
}

/** On `closed`, the client must call file_put first. `offset` is how much the device has. */
export const progressSchema = z.object({ state: z.enum(["closed", "open", "done"]), offset: z.int().min(0) });
export type Progress = z.infer<typeof progressSchema>;

const fileSchema = z.object({
  kind: z.literal("file"),
  path: z.string(),
  size: z.int().min(0),
  executable: z.boolean(),
  mode: modeSchema.optional(),
  label: labelSchema.optional(),
  mtime: z.int().optional(),
  /** Differs once the file does. */
  version: z.string(),
  /** Present if the whole file came with this. */
  sha256: sha256Schema.optional(),
});
export type RemoteFile = z.infer<typeof fileSchema>;

const folderSchema = z.object({
  kind: z.literal("folder"),
  path: z.string(),
  mode: modeSchema.optional(),
  names: z.array(z.string()),
  /** Messages about what was left out of `names`. */
  leftOut: z.array(z.string()),
});
export type RemoteFolder = z.infer<typeof folderSchema>;

export const foundSchema = z.discriminatedUnion("kind", [fileSchema, folderSchema]);
export type Found = z.infer<typeof foundSchema>;

/** For each path that file_get_many got to: what is there, or null if it must be asked for alone. */
export const manySchema = z.object({ found: z.array(foundSchema.nullable()) });

/** On `closed`, the client must call file_get first. */
export const pieceSchema = z.object({ state: z.enum(["closed", "open", "changed"]), sha256: sha256Schema.optional() });
export type Piece = z.infer<typeof pieceSchema>;

export const placeSchema = z.object({ path: z.string(), folder: z.boolean() });
