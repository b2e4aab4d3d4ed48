// Files that the operator's own git or editor acts on unasked.

import { fileBehind } from "../../lib/fs/draft-name.ts";
import { foldName, slashed } from "../../lib/paths.ts";

const GIT = /\/\.git\/((modules|worktrees)\/.+\/)?(hooks(\/.*)?|config|config\.worktree|commondir)$/s;

const EDITOR_FILES = [
  ".mcp.json",
  ".claude/settings.json",
  ".claude/settings.local.json",
  ".codex/config.toml",
  ".cursor/hooks.json",
  ".cursor/mcp.json",
  ".gemini/settings.json",
  ".vscode/launch.json",
  ".vscode/mcp.json",
  ".vscode/settings.json",
  ".vscode/tasks.json",
  ".zed/settings.json",
  ".zed/tasks.json",
  "opencode.json",
  "opencode.jsonc",
].map((name) => `/${name}`);

/** Those files and their folders, relative to a project. */
export const EDITOR_NAMES = [...new Set(EDITOR_FILES.flatMap((name) => [name.slice(1), name.split("/")[1] as string]))];

/** No editor reads such files in a package or a coding run's checkout, and those must stay removable. */
const DEPENDENCY = /\/(node_modules|site-packages|\.postern-runs)\//;

/** A submodule's branch may be named `config` or `hooks/…`, and git runs none of its sample hooks. */
const INERT = /\/\.git\/.*\/refs\/|\/hooks\/[^/]+\.sample$/s;

/** Spares most paths the rest. Any character beyond ASCII may fold into one of these. */
const MAY_BE_LISTED = new RegExp(
  [String.raw`[^ -~]|\.git`, ...new Set(EDITOR_FILES.map((name) => name.slice(name.lastIndexOf("/") + 1)))].join("|"),
  "i",
);

/** Whether a real path is a git hook or config, an editor's task or MCP file, or the draft of one. */
export function isProtected(real: string): boolean {
  if (!MAY_BE_LISTED.test(real)) return false;
  // The file system may ignore case.
  return [slashed(real), foldName(slashed(real))].some((path) => isListed(fileBehind(path) ?? path));
}

/** The protected files that a folder such as `.vscode` may hold. A link in its place could lead to them. */
export function editorFilesIn(folder: string): string[] {
  const start = `${folder.slice(folder.lastIndexOf("/"))}/`;
  const names = EDITOR_FILES.filter((name) => name.startsWith(start)).map((name) => name.slice(start.length));
  return names.length > 0 && !DEPENDENCY.test(folder) ? names : [];
}

/** Whether editors' files in this folder go unprotected. */
export const isDependency = (folder: string): boolean => DEPENDENCY.test(`${folder}/`);

function isListed(path: string): boolean {
  return (
    (GIT.test(path) ? !INERT.test(path) : EDITOR_FILES.some((name) => path.endsWith(name))) && !DEPENDENCY.test(path)
  );
}
