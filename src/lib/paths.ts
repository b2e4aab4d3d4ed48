import path, { type PlatformPath } from "node:path";

/** A path with `/` between its parts, also on Windows. */
export const slashed = (file: string, { sep }: PlatformPath = path): string =>
  sep === "/" ? file : file.replaceAll(sep, "/");

/** Whether a path is a folder or lies in it. Both are absolute and normal. */
export function within(folder: string, file: string, paths: PlatformPath = path): boolean {
  const [outer, inner] = [slashed(folder, paths), slashed(file, paths)];
  return (
    inner.startsWith(outer) && (inner.length === outer.length || inner[outer.length] === "/" || outer.endsWith("/"))
  );
}

export const withinAny = (folders: readonly string[], file: string): boolean =>
  folders.some((folder) => within(folder, file));

/** Folds case and Unicode form, so that names which some file system treats as one compare equal. */
export const foldName = (name: string): string =>
  name
    .replace(/\p{Default_Ignorable_Code_Point}/gu, "")
    .toUpperCase()
    .toLowerCase()
    .normalize();

/** Names that Windows refuses, or takes for something else: another file, a stream in one, or a device. */
export const NOT_ON_WINDOWS =
  /[\\:*?"<>|\p{Cc}]|[. ]$|^(con|prn|aux|nul|(com|lpt)[\d\u00b9\u00b2\u00b3]|conin\$|conout\$) *(\.|$)/iu;

/** The folders that lie in no other. */
export const outermost = (folders: readonly string[]): string[] =>
  [...new Set(folders)].filter((folder) => !folders.some((other) => other !== folder && within(other, folder)));

/** The folders on the way from `top` down to a path, without `top` and the path itself. */
export function between(top: string, file: string): string[] {
  const parent = path.dirname(file);
  return parent.length > top.length ? [...between(top, parent), parent] : [];
}
