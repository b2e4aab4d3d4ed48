// Which commits and file versions did not come from a caller. Anyone can put any name on a commit, so this goes by when
// a ref came to point at it: while no command could have written the repository, or by a fetch.
import { createHash } from "node:crypto";
import fs from "node:fs";
import path from "node:path";
import { text } from "node:stream/consumers";
import * as z from "zod";
import { readStored, writeStored } from "../../home/stored.ts";
import { attempt, messageOf } from "../../lib/errors.ts";
import { gitFolderAt, headOf, realPath, statOf } from "../../lib/fs/files.ts";
import { log } from "../../lib/log.ts";
import { between, withinAny } from "../../lib/paths.ts";
import { inspect } from "../inspect.ts";

/** Of each kind. The oldest are forgotten. */
const MAX_REMEMBERED = 10_000;
/** Of one repository. Branches come first. */
const MAX_REFS = 2000;
export const MAX_PACKED_BYTES = 4 * 1024 * 1024;
/** A file that a history does not vouch for by then is held for approval. */
const SEARCH_S = 10;

const ID = /^[0-9a-f]{40}([0-9a-f]{24})?$/;

const schema = z.object({ trusted: z.array(z.string()), callers: z.array(z.string()) });

/**
 * $1 is the repository, $2 its kind of hash, $3 a path, and the rest are blobs. The input has the commits to start from,
 * and after an empty line the commits and committers to pass over. It prints a commit that gave the path such a blob.
 * git sees none of the repository's own settings, grafts or replacements.
 */
const FIND_COMMIT = `
cd /run/scratch && mkdir refs && echo 'ref: refs/heads/none' >HEAD && cat >input || exit
[ "$2" = sha1 ] || printf '[core]\\nrepositoryformatversion=1\\n[extensions]\\nobjectformat=%s\\n' "$2" >config
[ -f "$1"/shallow ] && grep -axE '[0-9a-f]{40}([0-9a-f]{24})?' "$1"/shallow >shallow
export GIT_DIR=/run/scratch GIT_OBJECT_DIRECTORY=$1/objects GIT_LITERAL_PATHSPECS=1 GIT_FLUSH=1
sed '1,/^$/d' input >passed
git cat-file -e "$4" || git cat-file -e "$5" || exit
while read -r first second _ blob _; do
  if [ "$first" = commit ]; then commit=$second committer=$blob
  elif [[ $second = 1[02]0* && ($blob = "$4" || $blob = "$5") ]] && ! grep -qxFe "$commit" -e "$committer" passed; then
    echo "$commit"; exit
  fi
done < <(
  sed '/^$/,$d' input | git cat-file --batch-check='%(objectname) %(objecttype)' | sed -nE 's/ (commit|tag)$//p' |
    timeout ${SEARCH_S} git -c core.commitGraph=false log --stdin --full-history -m --root --raw --no-abbrev --no-renames \\
      --format='commit %H by <%ce>' -- "$3"
)`;

/** Whether a file with this name can be read by `tipsOf`. */
export const holdsRefs = (file: string): boolean => /\/refs\/|HEAD$|packed-refs$/.test(file);

/** The objects that a repository's refs point at, each with its ref's name. */
function tipsOf(gitDir: string): [id: string, name: string][] {
  const tips: [string, string][] = [];
  const names = ["HEAD", "FETCH_HEAD", "refs/stash", "refs/heads", "refs/remotes", "refs/tags"];
  for (const name of names) {
    const file = `${gitDir}/${name}`;
    if (!statOf(file)?.isDirectory()) tips.push([/^\w*/.exec(String(headOf(file, 65)))?.[0] ?? "", name]);
    else
      for (const inner of attempt(() => fs.readdirSync(file)) ?? [])
        if (names.length < MAX_REFS) names.push(`${name}/${inner}`);
  }
  const packed = String(headOf(`${gitDir}/packed-refs`, MAX_PACKED_BYTES)).split("\n", MAX_REFS);
  return [...tips, ...packed.map((line) => line.split(" ") as [string, string])].filter(([id]) => ID.test(id));
}

/** The folder with a repository's objects and refs, which a linked work tree shares with the main one. */
export function commonFolderOf(gitDir: string): string {
  const named = /^[^\0\r\n]+/.exec(String(headOf(`${gitDir}/commondir`, 4096) ?? ""))?.[0];
  return (named && attempt(() => realPath(path.resolve(gitDir, named)))) || gitDir;
}

export class Provenance {
  /** Commits, and the ids of file versions. */
  readonly #trusted: Set<string>;
  /** Commits, and callers' addresses as committers. */
  readonly #callers: Set<string>;
  #unsaved = false;

  constructor(private readonly file: string) {
    let stored: z.infer<typeof schema> | undefined;
    try {
      stored = readStored(file, schema);
    } catch (error) {
      log("warn", `What was known of callers' commits is left out. ${messageOf(error)}`);
    }
    [this.#trusted, this.#callers] = [new Set(stored?.trusted), new Set(stored?.callers)];
  }

  isTrusted(id: string): boolean {
    return this.#trusted.has(id);
  }

  trust(id: string): void {
    this.#add(this.#trusted, id);
  }

  addCommitter(email: string): void {
    this.#add(this.#callers, `<${email}>`);
  }

  /** Counts the commits that a caller's file would have refs point at as callers', unless they are trusted already. */
  distrust(content: Buffer): void {
    const ids = content
      .toString("latin1")
      .split("\n", MAX_REFS)
      .map((line) => /^\w*/.exec(line)?.[0] ?? "");
    for (const id of ids) if (ID.test(id) && !this.#trusted.has(id)) this.#add(this.#callers, id);
  }

  /** Sorts the commits that a repository's refs have come to point at. `by` is who could have moved them. */
  observe(gitDir: string, by: "operator" | "command" | "connected command"): void {
    const tips = tipsOf(gitDir);
    const isTrusted = (name = ""): boolean =>
      by === "operator" || (by === "connected command" && /^(refs\/(remotes|tags)\/|FETCH_HEAD)/.test(name));
    for (const [id, name] of tips) if (isTrusted(name) && !this.#callers.has(id)) this.trust(id);
    for (const [id] of tips) this.#add(this.#trusted.has(id) ? this.#trusted : this.#callers, id);
  }

  /** Whether a commit that no caller made gave a file this content. `observe` is called for its repository first. */
  async isCheckedOut(
    file: string,
    content: Buffer,
    folders: readonly string[],
    observe: (gitDir: string) => void,
  ): Promise<boolean> {
    const tree = between("/", file).findLast((folder) => statOf(`${folder}/.git`));
    const gitDir = tree && commonFolderOf(gitFolderAt(`${tree}/.git`));
    if (!gitDir || !withinAny(folders, gitDir)) return false;
    observe(gitDir);
    const hash = tipsOf(gitDir)[0]?.[0].length === 64 ? "sha256" : "sha1";
    // git may have converted the line endings.
    const blobs = [content, Buffer.from(content.toString("latin1").replaceAll("\r\n", "\n"), "latin1")].map((bytes) =>
      createHash(hash).update(`blob ${bytes.length}\0`).update(bytes).digest("hex"),
    );
    const starts = [...this.#trusted].filter((id) => ID.test(id));
    const argv = ["bash", "-c", FIND_COMMIT, "git", gitDir, hash, file.slice(tree.length + 1), ...blobs];
    let found = "";
    await inspect(folders, argv, ["none", ...starts, "", ...this.#callers, ""].join("\n"), async (output) => {
      found = await text(output);
    });
    return found !== "";
  }

  save(): void {
    if (!this.#unsaved) return;
    this.#unsaved = false;
    try {
      writeStored(this.file, { trusted: [...this.#trusted], callers: [...this.#callers] });
    } catch (error) {
      log("warn", `Cannot record which commits callers made: ${messageOf(error)}`);
    }
  }

  /** The sets are kept in the order of use. */
  #add(set: Set<string>, id: string): void {
    this.#unsaved = !set.delete(id) || this.#unsaved;
    set.add(id);
    if (set.size > MAX_REMEMBERED) set.delete(set.values().next().value as string);
  }
}
