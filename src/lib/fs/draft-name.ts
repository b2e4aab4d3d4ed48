// New content lies in a draft beside its file until it is whole. The draft's name says whose it is, so that it has
// that file's label and protection.

const DRAFT = /^\.postern-[\w-]{12}(?:\.(.+))?\.draft$/s;
const MAX_NAME_BYTES = 255;

/** `id` has 12 characters. Where the file's name does not fit, the draft is nobody's. */
export function draftName(name: string, id: string): string {
  const named = `.postern-${id}.${name}.draft`;
  return Buffer.byteLength(named) <= MAX_NAME_BYTES ? named : `.postern-${id}.draft`;
}

export const isDraft = (name: string): boolean => DRAFT.test(name);

/** The file that a draft will become, or undefined if its name does not say. Any other path stands for itself. */
export function fileBehind(path: string): string | undefined {
  if (!path.endsWith(".draft")) return path;
  const start = path.lastIndexOf("/") + 1;
  const match = DRAFT.exec(path.slice(start));
  return match ? match[1] && path.slice(0, start) + match[1] : path;
}
