// Asks git what a repository's objects hold. git runs in a sandbox, and sees none of the repository's own settings.

import type { Readable } from "node:stream";
import { text } from "node:stream/consumers";
import { Failure } from "../../lib/errors.ts";
import type { RunSandboxed } from "../../trust/git.ts";

/** One version of a file. `path` is relative to the work tree. */
export interface Version {
  path: string;
  blob: string;
  executable?: boolean;
}

/** $1 is the repository, and $2 its kind of hash. Its config, grafts and replacements could hide a commit, or run a program. */
const PROLOGUE = `
set -o pipefail
ulimit -d 1048576
cd /run/scratch && mkdir refs && echo 'ref: refs/heads/none' >HEAD || exit
[ "$2" = sha1 ] || printf '[core]\\nrepositoryformatversion=1\\n[extensions]\\nobjectformat=%s\\n' "$2" >config
for file in "$1"/sharedindex.*; do [ -f "$file" ] && ln -s "$file" .; done
[ -f "$1"/shallow ] && grep -axE '[0-9a-f]{40}([0-9a-f]{24})?' "$1"/shallow >shallow
export GIT_DIR=/run/scratch GIT_OBJECT_DIRECTORY=$1/objects
git() { nice git -c core.commitGraph=false -c core.multiPackIndex=false -c core.deltaBaseCacheLimit=32m "$@"; }
commits() { git cat-file --batch-check='%(objecttype) %(objectname)' | sed -n 's/^commit //p'; }
changes() { git diff-tree -r -m --root --raw --no-renames --no-commit-id -z "$@"; }
`;

/** A commit whose parent or trees are missing stops git. Up to this many are then tried one by one. */
const MAX_TRIED_SINGLY = 200;

/** $3 is a pack's index, or else the ids come as input. It writes "incomplete" if a commit could not be read in full. */
const CHANGES = `
if [ "$3" ]; then git show-index <"$3" | cut -d' ' -f2; else cat; fi | commits >ids || exit
changes --stdin <ids 2>/dev/null && exit
[ "$(wc -l <ids)" -le ${MAX_TRIED_SINGLY} ] || exit 1
empty=$(git hash-object -t tree /dev/null)
while read -r id; do { changes "$id" || changes "$empty" "$id"; } 2>/dev/null || echo incomplete >&2; done <ids
exit 0`;

const IN_PACK = `cat >ids; git show-index <"$3" | cut -d' ' -f2 | { grep -Fxf ids || [ $? = 1 ]; }`;

const TRACKED = `GIT_INDEX_FILE=$3 git ls-files --stage -z`;

/** $3 is the largest size that is wanted. */
const BLOBS = `
git cat-file --batch-check='%(objecttype) %(objectsize) %(objectname)' | while read -r type size id; do
  if [ "$type" = blob ] && [ "$size" -le "$3" ]; then echo "$id"; fi
done | git cat-file --batch`;

export class GitObjects {
  constructor(
    private readonly run: RunSandboxed,
    /** The granted folders that hold it, and perhaps the objects that it borrows. */
    private readonly folders: readonly string[],
    private readonly gitDir: string,
    readonly hash: "sha1" | "sha256",
  ) {}

  /** Each version that the commits of a pack, or among some objects, bring in. Returns whether all could be read. */
  async changes(among: { pack: string } | { ids: string[] }, take: (version: Version) => void): Promise<boolean> {
    const [pack, input] = "pack" in among ? [`${this.gitDir}/objects/pack/${among.pack}`, []] : ["", among.ids];
    const said = await this.#script(CHANGES, pack, input, async (output) => {
      let fields: string[] | undefined;
      for await (const record of records(output)) {
        if (fields?.[1]?.startsWith("100")) take({ path: record, blob: fields[3] as string });
        fields = fields ? undefined : record.split(" ");
      }
    });
    return !said.includes("incomplete");
  }

  /** Those of these objects that a pack holds. */
  async inPack(pack: string, ids: string[]): Promise<string[]> {
    let found: string[] = [];
    await this.#script(IN_PACK, `${this.gitDir}/objects/pack/${pack}`, ids, async (output) => {
      found = (await text(output)).split("\n").filter(Boolean);
    });
    return found;
  }

  /** Each regular file in an index. */
  async tracked(index: string, take: (version: Version) => void): Promise<void> {
    await this.#script(TRACKED, index, [], async (output) => {
      for await (const record of records(output)) {
        const [mode = "", blob = ""] = record.split(" ", 2);
        if (mode.startsWith("100"))
          take({ path: record.slice(record.indexOf("\t") + 1), blob, executable: mode === "100755" });
      }
    });
  }

  /** The content of those of these blobs that have at most `maxBytes`. */
  async blobs(ids: string[], maxBytes: number, take: (id: string, content: Buffer) => void): Promise<void> {
    if (ids.length === 0) return;
    await this.#script(BLOBS, `${maxBytes}`, ids, async (output) => {
      let rest: Buffer = Buffer.alloc(0);
      for await (const chunk of output) {
        rest = Buffer.concat([rest, chunk]);
        for (let start = rest.indexOf(10) + 1; start > 0; start = rest.indexOf(10) + 1) {
          const [id = "", , size] = rest.toString("latin1", 0, start - 1).split(" ");
          const end = start + Number(size);
          if (!(end < rest.length)) break;
          take(id, rest.subarray(start, end));
          rest = rest.subarray(end + 1);
        }
      }
    });
  }

  async #script(
    script: string,
    argument: string,
    ids: string[],
    read: (output: Readable) => Promise<void>,
  ): Promise<string> {
    const argv = ["bash", "-c", PROLOGUE + script, "git", this.gitDir, this.hash, argument];
    const { code, stderr } = await this.run(this.folders, argv, ids.map((id) => `${id}\n`).join(""), read);
    if (code === 0) return stderr;
    // git's own words may quote any file that a link in the repository leads to, so callers are not shown them.
    throw new Failure("git_failed", code === 127 ? "git is not installed" : "git cannot read all of it (see git fsck)");
  }
}

/** Linux opens no longer path, and a forged tree can hold a name of any length. */
const MAX_RECORD = 8192;

async function* records(output: Readable): AsyncGenerator<string> {
  let rest = "";
  for await (const chunk of output.setEncoding("utf8")) {
    const whole = `${rest}${chunk}`.split("\0");
    rest = (whole.pop() ?? "").slice(-MAX_RECORD);
    yield* whole;
  }
}
