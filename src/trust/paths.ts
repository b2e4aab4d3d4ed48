/** Whether a path is a folder or lies in it. Both are absolute and normal. */
export const within = (folder: string, path: string): boolean =>
  path.startsWith(folder) && (path.length === folder.length || path[folder.length] === "/" || folder === "/");

export const withinAny = (folders: readonly string[], path: string): boolean =>
  folders.some((folder) => within(folder, path));
