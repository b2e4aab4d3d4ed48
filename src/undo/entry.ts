// What undo knows of a path at one moment, and of a change to it.
import * as z from "zod";
import { labelSchema } from "../trust/labels/labels.ts";

const BLOCK_BYTES = 4096;

const access = { mode: z.int(), uid: z.int(), gid: z.int() };

const fileSchema = z.object({
  kind: z.literal("file"),
  ...access,
  size: z.number(),
  /** Inode, size and mtime. It identifies content that is not kept, also after a rename. */
  stamp: z.string(),
  /** Zero if the file was read so soon after a write that another write could leave its times as they are. */
  ctime: z.number(),
  /** The SHA-256 of its content, under which the store holds that. Absent if the content is not kept. */
  hash: z.hex().length(64).optional(),
  /** In place of `hash`, for a file that a copy has made: undoing that takes no content, only proof of no change. */
  digest: z.hex().length(64).optional(),
  /** Its label at that moment, if above `internal`. */
  label: labelSchema.optional(),
  /** No command can open it, so there is no need for a copy of such a secret. */
  masked: z.literal(true).optional(),
});

const folderSchema = z.object({
  kind: z.literal("folder"),
  ...access,
  /** Its inode. */
  stamp: z.string(),
  /** What is in it is `listed`, left out as a `build` folder, or `closed`: unreadable, or too many names. */
  state: z.enum(["listed", "build", "closed"]).optional(),
});

/** `target` is Latin-1, which carries any bytes. */
const linkSchema = z.object({ kind: z.literal("link"), target: z.string() });

export const entrySchema = z.discriminatedUnion("kind", [fileSchema, folderSchema, linkSchema]);

export type Entry = z.infer<typeof entrySchema>;
export type FileEntry = z.infer<typeof fileSchema>;
export type FolderState = NonNullable<z.infer<typeof folderSchema>["state"]>;

/** One path going from one state to another. An absent state means that nothing was there. */
export const rowSchema = z.object({
  path: z.string(),
  before: entrySchema.optional(),
  after: entrySchema.optional(),
  /** Orders the rows of all changes. */
  seq: z.int(),
  /** Device time. */
  time: z.number(),
});

export type Row = z.infer<typeof rowSchema>;

/** Who made a change. */
export const authorSchema = z.object({
  /** The call's id. Background processes get one of their own. */
  id: z.string(),
  /** The caller's name, and its chain of keys. */
  caller: z.string(),
  owner: z.string(),
  /** `other` is a change that no call is known to have made. */
  kind: z.enum(["write", "command", "background", "undo", "other"]),
  /** The folders that it could write. */
  folders: z.array(z.string()),
  /** Device time. */
  time: z.number(),
});

export type Author = z.infer<typeof authorSchema>;

/** Whether two states are the same to a user: times and inodes do not count, where the content is known. */
export function same(a: Entry | undefined, b: Entry | undefined): boolean {
  if (a?.kind === "link" && b?.kind === "link") return a.target === b.target;
  if (a?.kind === "folder" && b?.kind === "folder") return a.mode === b.mode;
  if (a?.kind === "file" && b?.kind === "file") return a.mode === b.mode && sameContent(a, b);
  return a === b;
}

export function sameContent(a: FileEntry, b: FileEntry): boolean {
  const [first, second] = [a.hash ?? a.digest, b.hash ?? b.digest];
  return first && second ? first === second : a.stamp === b.stamp;
}

export const hashOf = (entry: Entry | undefined): string | undefined =>
  entry?.kind === "file" ? entry.hash : undefined;

/** Undo could not bring it back, and no build would. */
export const isUncovered = (entry: Entry | undefined): boolean =>
  entry?.kind === "file" ? !entry.hash : entry?.kind === "folder" && entry.state === "closed";

export const isBuildFolder = (entry: Entry | undefined): boolean => entry?.kind === "folder" && entry.state === "build";

export const blocksOf = (size: number): number => Math.ceil(size / BLOCK_BYTES) * BLOCK_BYTES;

/** The disk space that its kept content takes. */
export const keptBytes = (entry: Entry | undefined): number =>
  entry?.kind === "file" && entry.hash ? blocksOf(entry.size) : 0;
