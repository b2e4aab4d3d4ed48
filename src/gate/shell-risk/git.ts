import { has, operands, type Rule, rule, table } from "./words.ts";

/** Lists when it is given no name, or is told to. */
const listsOr =
  (listing: string, changing: Rule): Rule =>
  (args, tally) => {
    const lists = args.every(
      ({ value, known }) => known && (!value.startsWith("-") || listing.split(" ").includes(value)),
    );
    if (!lists || (operands(args).length > 0 && !has(args, "-l --list"))) changing(args, tally);
  };

/** By the word after the subcommand. */
const byAction =
  (reading: RegExp, destroying?: RegExp): Rule =>
  (args, tally) => {
    const action = operands(args)[0]?.value ?? "";
    rule(destroying?.test(action) ? "R2" : reading.test(action) ? "R0" : "R1", { R1: "--output" })(args, tally);
    if (operands(args)[0]?.known === false) tally.unjudged();
  };

/** Taking back one file is like removing one. Taking back a whole folder is not. */
const discards: Rule = (args, tally) => {
  rule("R1", { R2: "-f --force --discard-changes" })(args, tally);
  const onlyIndex = has(args, "-S --staged") && !has(args, "-W --worktree");
  if (!onlyIndex && args.some(({ value }) => /(^|\/)\.{0,2}$|\*/.test(value))) tally.raise("R2");
};

const SUBCOMMANDS = table({
  "status blame ls-files ls-tree rev-parse describe merge-base cat-file show-ref check-ignore version": rule("R0"),
  "diff log show shortlog rev-list": rule("R0", { R1: "--output", unjudged: "--ext-diff" }),
  grep: rule("R0", { runs: "-O --open-files-in-pager" }),
  "add commit mv init apply cherry-pick revert": rule("R1"),
  merge: rule("R1", { unjudged: "-s --strategy" }),
  rebase: rule("R1", { runs: "-x --exec" }),
  "fetch pull ls-remote": rule("R1", { runs: "--upload-pack --exec" }),
  clone: rule("R1", { runs: "-u -c --upload-pack --config --template" }),
  "checkout switch restore": discards,
  reset: rule("R1", { R2: "--hard" }),
  rm(args, tally) {
    rule("R1", has(args, "--cached") ? undefined : { R2: "-r" })(args, tally);
  },
  clean(args, tally) {
    const dry = args.every(({ value }) => /^-[ndxX]+$|^--dry-run$/.test(value)) && has(args, "-n --dry-run");
    tally.raise(dry ? "R0" : "R2");
  },
  push: rule("R2", { runs: "--receive-pack --exec" }),
  "send-email filter-branch": (_, tally) => {
    tally.raise("R2");
    tally.opaque();
  },
  branch: listsOr("-l --list -a --all -r -v -vv --show-current", rule("R1", { R2: "-D -f --force" })),
  tag: listsOr("-l --list -n", rule("R1")),
  stash: byAction(/^(list|show)$/, /^(drop|clear)$/),
  remote: byAction(/^(|get-url)$/),
  reflog: byAction(/^(|show)$/, /^(expire|delete|drop)$/),
  config(args, tally) {
    const [first] = args;
    // Many settings name a program for git to run later.
    if (/^user\.\w+$/.test(first?.value ?? "")) tally.raise("R1");
    else if (!/^(--get|--list|-l|get|list)$/.test(first?.value ?? "")) tally.unjudged();
  },
  "submodule bisect difftool mergetool"(args, tally) {
    if (args.some(({ value, known }) => !known || /^(foreach|run|-x|--extcmd)/.test(value))) tally.opaque();
    else tally.unjudged();
  },
});

export const git: Rule = (args, tally) => {
  let at = 0;
  for (let flag = args[at]?.value; flag?.startsWith("-"); flag = args[at]?.value) {
    const valued = /^(-C|-c|--git-dir|--work-tree|--namespace|--config-env)$/.test(flag);
    if (flag === "-c" && /^(user|color)\./.test(args[at + 1]?.value ?? "")) tally.unjudged();
    else if (!/^(-C|-P|--no-pager|--version|--no-optional-locks)$/.test(flag)) tally.opaque();
    at += valued ? 2 : 1;
  }
  const name = args[at];
  if (name?.known === false || args.slice(0, at).some(({ many }) => many)) tally.opaque();
  const rest = args.slice(at + 1);
  if (name) (SUBCOMMANDS.get(name.value) ?? rule("unjudged"))(rest, tally);
};
