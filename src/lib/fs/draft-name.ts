// New content is written to a draft beside its target, and then renamed over it. A draft's name includes the target's,
// so that it gets the same label and protection.
import { randomBytes } from "node:crypto";

const DRAFT = /^\.postern-[\w-]{12}(?:\.(.+))?\.draft$/s;
const MAX_NAME_BYTES = 255;

/** `id` has 12 characters. The target's name is left out if the result would be too long. */
export function draftName(name: string, id: string): string {
  const named = `.postern-${id}.${name}.draft`;
  return Buffer.byteLength(named) <= MAX_NAME_BYTES ? named : `.postern-${id}.draft`;
}

/** A draft that may hold the only whole copy of a file that is being written in place. No cleanup may remove it. */
export const backupName = (name: string): string => draftName(name, `keep${randomBytes(4).toString("hex")}`);

export const isBackup = (draft: string): boolean => draft.startsWith(".postern-keep");

export const isDraft = (name: string): boolean => DRAFT.test(name);

/** The file that a draft will become, or undefined if its name does not say. Any other path is returned as it is. */
export function fileBehind(path: string): string | undefined {
  if (!path.endsWith(".draft")) return path;
  const start = path.lastIndexOf("/") + 1;
  const match = DRAFT.exec(path.slice(start));
  return match ? match[1] && path.slice(0, start) + match[1] : path;
}
