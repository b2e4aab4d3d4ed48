// A coding run's own branch and checkout. Every git command runs in the sandbox.
import type { Call } from "../gate/tool.ts";
import { Failure } from "../lib/errors.ts";
import type { Jobs } from "../sandbox/jobs/jobs.ts";
import { RUNS_FOLDER } from "../trust/labels/labels.ts";

const MAX_SHOWN_BYTES = 8000;
const MAX_UNSEEN = 10;
const MAX_DEPENDENCIES = 32;
const DEPENDENCIES = ["node_modules", "bower_components", ".venv", "venv", "vendor", "deps", "Pods"];

// In each script $1 is the checkout and $2 the branch.

/**
 * A clone and not a linked work tree, which would need the original's .git to be writable. It is shallow, so that it
 * is quick and shows nothing from the history.
 */
const CLONE = `
  git rev-parse -q --verify HEAD >/dev/null || { echo "The repository has no commit yet. Make one first."; exit 1; }
  mkdir -p ${RUNS_FOLDER}
  echo '*' > ${RUNS_FOLDER}/.gitignore
  git -c advice.detachedHead=false clone -q --no-local --depth 1 --no-tags . "$1"
  git -C "$1" checkout -q -b "$2"
  git -C "$1" remote remove origin
  git -C "$1" rev-parse HEAD`;

/** Prints the repository's uncommitted work, and after an empty line the folders that git ignores. */
const SURVEY = `
  export GIT_OPTIONAL_LOCKS=0
  git -c core.quotePath=false status --porcelain | grep -v ${RUNS_FOLDER} | cut -c4-200 | head -n ${MAX_UNSEEN + 1}
  echo
  git -c core.quotePath=false ls-files --others --ignored --exclude-standard --directory |
    grep -E '^([^"/]+/){0,3}(${DEPENDENCIES.join("|")})/$' | grep -v ^${RUNS_FOLDER} | head -n ${MAX_DEPENDENCIES}`;

/**
 * The other arguments are dependency folders, which the checkout gets as links. A node_modules is a real folder with a
 * link for each package, so that tools can keep their caches in it, and a workspace's relative link stays in the checkout.
 */
const LINK = `
  mirror() {
    mkdir -p "$2"
    for from in "$1"/* "$1"/.[!.]*; do
      if [ -L "$from" ] || [ "\${from##*/}" = .bin ]; then cp -RP "$from" "$2/"; continue; fi
      case \${from##*/} in
        @*) mirror "$from" "$2/\${from##*/}" ;;
        .cache | .vite*) ;;
        *) if [ -e "$from" ]; then ln -s "$from" "$2/"; fi ;;
      esac
    done
  }
  checkout=$1
  shift 2
  mkdir -p "$checkout/.git/info"
  for name; do
    if [ ! -d "$checkout/$(dirname -- "$name")" ] || [ -e "$checkout/$name" ]; then continue; fi
    echo "/$name" >>"$checkout/.git/info/exclude"
    if [ "\${name##*/}" = node_modules ]; then mirror "$PWD/$name" "$checkout/$name"; else ln -s "$PWD/$name" "$checkout/$name"; fi
  done`;

/** $3 is the message and $4 the first commit. */
const COMMIT = `
  git add -A
  git diff --cached --quiet || git commit -q --no-verify -m "$3"
  git --no-pager diff --no-color --no-ext-diff --stat --patch "$4" HEAD`;

const FETCH = `git -c core.hooksPath=/dev/null -c gc.auto=0 fetch -q --no-tags --no-write-fetch-head "$1" "HEAD:refs/heads/$2"`;
const REMOVE = `rm -rf "$1"`;
const UNCOMMITTED = `git --no-pager diff --no-color --no-ext-diff "$3"; git status --short`;

export class Checkout {
  readonly folder: string;
  readonly branch: string;
  /** The repository's ignored dependency folders, which the run may read. */
  dependencies: string[] = [];
  /** Says what uncommitted work the checkout lacks, if any. */
  unseen: string | undefined;
  #base = "";

  /** `call` holds the whole grant. It clones and fetches, and never runs git inside the checkout. */
  constructor(
    private readonly jobs: Jobs,
    private readonly call: Call,
    private readonly root: string,
    /** Whether the caller may run commands at this moment. */
    private readonly mayRun: () => Promise<boolean>,
  ) {
    this.folder = `${root}/${RUNS_FOLDER}/${call.id}`;
    this.branch = `postern/${call.id}`;
  }

  async create(): Promise<void> {
    this.#base = (await this.#run(this.call, CLONE)).trim().split("\n").at(-1) ?? "";
    const lines = (await this.#run(this.call, SURVEY)).split("\n");
    const changed = lines.slice(0, lines.indexOf(""));
    const names = `${changed.slice(0, MAX_UNSEEN).join(", ")}${changed.length > MAX_UNSEEN ? " and more" : ""}`;
    if (changed.length > 0)
      this.unseen = `The run starts from HEAD, and does not see the uncommitted work in: ${names}.`;
    const folders = lines.slice(changed.length).flatMap((line) => (line.endsWith("/") ? line.slice(0, -1) : []));
    if (folders.length > 0) await this.#run(this.call, LINK, ...folders);
    this.dependencies = folders.map((folder) => `${this.root}/${folder}`);
  }

  /** Commits what the run did, and puts it on a branch of the original. `narrowed` is limited to the checkout. */
  async publish(narrowed: Call, message: string): Promise<{ where: string; diff: string; isBranch?: boolean }> {
    if (narrowed.callerState().tainted) {
      const where = `You are tainted, so nothing could be committed. The changes are in ${this.folder}.`;
      return { where, diff: await this.#run(narrowed, UNCOMMITTED, this.#base) };
    }
    const diff = await this.#run(narrowed, COMMIT, message, this.#base);
    if (diff) await this.#run(this.call, FETCH);
    // A masked file cannot be removed. What is left is ignored by git.
    await this.#run(this.call, REMOVE).catch(() => {});
    return {
      where: diff ? `The changes are on the branch ${this.branch}.` : "Nothing was changed.",
      diff,
      isBranch: diff !== "",
    };
  }

  async #run(call: Call, script: string, ...args: string[]): Promise<string> {
    // A repository's settings can name programs, and a run can write those of its checkout.
    if (!(await this.mayRun())) {
      throw new Failure(
        "tool_not_granted",
        "A coding run in a repository runs git, so it needs shell_exec. whoami lists your tools.",
      );
    }
    const command = script.trim().replace(/\n\s*/g, "; ");
    const argv = ["bash", "-ec", script, "git", this.folder, this.branch, ...args];
    const job = await this.jobs.start(call, { argv, effect: { kind: "run", command, programs: ["git"] } }, command);
    await call.saw({ what: "a command's output", label: job.record.label });
    await job.ended;
    // The job is the run's own, so its caller cannot read the rest there.
    const cut =
      job.bytes > MAX_SHOWN_BYTES ? `\n[Cut after ${MAX_SHOWN_BYTES} of ${job.bytes} bytes. git has the whole.]` : "";
    const output = String(job.read(0, Math.min(job.bytes, MAX_SHOWN_BYTES))) + cut;
    if (job.record.code === 0) return output;
    throw new Failure("git_failed", `git failed in ${this.folder}: ${job.record.reason ?? output.trim()}`);
  }
}
