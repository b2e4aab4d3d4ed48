// What undo needs to know of git. git runs in a read-only sandbox, and none of a repository's settings can start a
// program there.

import fs from "node:fs";
import path from "node:path";
import type { Readable } from "node:stream";
import { text } from "node:stream/consumers";
import { outermost } from "../lib/paths.ts";
import { COPY_FOLDER, type RunSandboxed } from "../trust/git.ts";
import type { Row } from "./entry.ts";

const TIMEOUT_S = "20";

/** The `.git` folder, or bare repository, that is a path or holds it. A submodule counts with its parent. */
export function gitFolderOf(file: string): string | undefined {
  if (!file.includes(".git")) return undefined;
  const [own] = /^.*?\/\.git(?=\/|$)/s.exec(file) ?? [];
  const [bare] = /^.*?[^/]\.git(?=\/|$)/s.exec(file) ?? [];
  return own ?? (bare && fs.existsSync(`${bare}/objects`) && fs.existsSync(`${bare}/HEAD`) ? bare : undefined);
}

/** Objects never change, and one too many does no harm. So an undo adds them, and does not take them away. */
export const isObject = (file: string): boolean =>
  /\/objects\/(?:[0-9a-f]{2}|pack|info)(?:\/|$)/.test(file) &&
  !/\/refs\/.*\/objects\//s.test(file) &&
  gitFolderOf(file) !== undefined;

export const removesObject = ({ path, before, after }: Row): boolean =>
  before?.kind === "file" && !after && isObject(path) && /\/([0-9a-f]{38,62}|pack-\w+\.(pack|idx))$/.test(path);

export const isIndex = (file: string): boolean =>
  file.endsWith("/index") && !file.includes("/refs/") && gitFolderOf(file) !== undefined;

/** git's notes to itself. Nothing depends on them, and editors rewrite some in the background. */
export const isGitNote = (file: string): boolean =>
  /\/(FETCH_HEAD|ORIG_HEAD|COMMIT_EDITMSG|AUTO_MERGE|info\/refs)$/.test(file);

/** git's lock files and that mount point come and go, and are no part of a repository's state. */
export const isTransient = (file: string): boolean =>
  gitFolderOf(file) !== undefined &&
  (file.endsWith(".lock") ||
    (file.endsWith(`/${COPY_FOLDER}`) && fs.existsSync(`${path.dirname(file)}/HEAD`) && !file.includes("/refs/")));

/** The top of the work tree that holds a path. */
function workTreeOf(file: string): string | undefined {
  const folder = path.dirname(file);
  if (folder === file) return undefined;
  return fs.existsSync(path.join(folder, ".git")) ? folder : workTreeOf(folder);
}

/** $1 is the work tree. After this, git sees its objects, index and HEAD, and an empty config. */
const OPEN = `
cd "$1" && printf '[safe]\\ndirectory=*\\n' >/run/scratch/global && export GIT_CONFIG_GLOBAL=/run/scratch/global || exit
{ read -r format; read -r objects; read -r index; read -r exclude; } < <(git rev-parse --show-object-format \\
  --git-path objects --git-path index --git-path info/exclude) || exit
head=$(git rev-parse -q --verify HEAD)
export GIT_DIR=/run/scratch/git GIT_OPTIONAL_LOCKS=0
git init -q --bare --template= --object-format="$format" && git config core.bare false || exit
git config core.excludesFile "$exclude"; [ -z "$head" ] || echo "$head" >$GIT_DIR/HEAD
export GIT_WORK_TREE=$1 GIT_OBJECT_DIRECTORY=$objects GIT_INDEX_FILE=$index
`;

/**
 * git is asked about a file in the folder. Asked about "NAME/", it would match that with the empty pattern that a blank
 * line is in a .gitignore from Windows.
 */
const IGNORED = `${OPEN}
while IFS= read -rd '' name; do
  git check-ignore -q "./$name/postern.probe" &&
    [ -z "$(git --literal-pathspecs ls-files --cached --others --exclude-standard -- "$name" || echo failed)" ] &&
    printf '%s\\0' "$name"
done; exit 0`;

const UNCOMMITTED = `${OPEN}
xargs -0 git --literal-pathspecs status --porcelain -z --no-renames --ignored --ignore-submodules=all --`;

/** Each argument is an index. git rewrites one whenever it looks at the work tree, with only the files' times new. */
const STAGED = `
set -o pipefail; cd /run/scratch && git init -q --template= || exit
for index; do GIT_INDEX_FILE=$index git ls-files --stage -z | sha256sum | tr -d '\\n' || exit; printf '\\0'; done`;

export class Git {
  /** `roots` gives the granted folders. Those are mounted whole, since a caller could swap a folder inside for a link. */
  constructor(
    private readonly run: RunSandboxed,
    private readonly roots: () => readonly string[],
  ) {}

  /** Those of these folders that git ignores with all that is in them, and in which it tracks nothing. */
  async ignored(folders: readonly string[]): Promise<string[]> {
    const found: string[] = [];
    for (const [tree, names] of byWorkTree(folders)) {
      const ignored = await this.#script(IGNORED, [tree], names);
      found.push(...(ignored ?? []).map((name) => path.join(tree, name)));
    }
    return found;
  }

  /** What differs from the last commit at and below these paths, ignored files too. Undefined if git cannot tell. */
  async uncommitted(paths: readonly string[]): Promise<string[] | undefined> {
    if (paths.some((each) => !workTreeOf(each))) return undefined;
    const found: string[] = [];
    for (const [tree, names] of byWorkTree(paths)) {
      const records = await this.#script(UNCOMMITTED, [tree], names);
      if (!records) return undefined;
      for (const record of records) found.push(path.resolve(tree, record.slice(3)));
    }
    return found;
  }

  /** For each index file, a digest of what it stages. Undefined if git cannot read them all. */
  staged(indexes: readonly string[]): Promise<string[] | undefined> {
    return this.#script(STAGED, indexes, []);
  }

  async #script(script: string, paths: readonly string[], input: readonly string[]): Promise<string[] | undefined> {
    let output = "";
    const argv = ["timeout", TIMEOUT_S, "bash", "-c", script, "git", ...paths];
    const read = async (stream: Readable): Promise<void> => {
      output = await text(stream);
    };
    const shown = outermost([...this.roots(), ...paths]);
    const ran = await this.run(shown, argv, input.map((word) => `${word}\0`).join(""), read).catch(() => undefined);
    return ran?.code === 0 ? output.split("\0").slice(0, -1) : undefined;
  }
}

/** Paths relative to their work trees. One that is in none is left out. */
function byWorkTree(paths: readonly string[]): Map<string, string[]> {
  const trees = new Map<string, string[]>();
  for (const each of paths) {
    const tree = workTreeOf(each);
    if (tree) trees.set(tree, [...(trees.get(tree) ?? []), path.relative(tree, each)]);
  }
  return trees;
}
