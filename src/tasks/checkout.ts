// A coding run's own branch and checkout. Every git command runs in the sandbox.
import type { Call } from "../gate/tool.ts";
import { Failure } from "../lib/errors.ts";
import type { Jobs } from "../sandbox/jobs/jobs.ts";
import { RUNS_FOLDER } from "../trust/labels/labels.ts";

const MAX_SHOWN_BYTES = 8000;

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
  #base = "";

  /** `call` holds the whole grant. It clones and fetches, and never runs git inside the checkout. */
  constructor(
    private readonly jobs: Jobs,
    private readonly call: Call,
    root: string,
    /** Whether the caller may run commands at this moment. */
    private readonly mayRun: () => Promise<boolean>,
  ) {
    this.folder = `${root}/${RUNS_FOLDER}/${call.id}`;
    this.branch = `postern/${call.id}`;
  }

  async create(): Promise<void> {
    this.#base = (await this.#run(this.call, CLONE)).trim().split("\n").at(-1) ?? "";
  }

  /** Commits what the run did, and puts it on a branch of the original. `narrowed` is limited to the checkout. */
  async publish(narrowed: Call, message: string): Promise<{ where: string; diff: string }> {
    if (narrowed.callerState().tainted) {
      const where = `You are tainted, so nothing could be committed. The changes are in ${this.folder}.`;
      return { where, diff: await this.#run(narrowed, UNCOMMITTED, this.#base) };
    }
    const diff = await this.#run(narrowed, COMMIT, message, this.#base);
    if (diff) await this.#run(this.call, FETCH);
    // A masked file cannot be removed. What is left is ignored by git.
    await this.#run(this.call, REMOVE).catch(() => {});
    return { where: diff ? `The changes are on the branch ${this.branch}.` : "Nothing was changed.", diff };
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
