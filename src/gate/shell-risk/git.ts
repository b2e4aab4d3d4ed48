import { isPreference } from "../../trust/git-settings.ts";
import { has, hidesFlag, operands, type Rule, rule, table } from "./words.ts";

/** A subcommand that only lists, if it has no operand or has `--list`. Otherwise `changing` scores it. */
const listsOr =
  (listing: string, changing: Rule): Rule =>
  (args, scorer) => {
    const lists = args.every(
      ({ value, known }) => known && (!value.startsWith("-") || listing.split(" ").includes(value)),
    );
    if (!lists || (operands(args).length > 0 && !has(args, "-l --list"))) changing(args, scorer);
  };

/** Scores by the word after the subcommand, as in `stash drop`. */
const byAction =
  (reading: RegExp, destroying?: RegExp): Rule =>
  (args, scorer) => {
    const action = operands(args)[0]?.value ?? "";
    rule(destroying?.test(action) ? "R2" : reading.test(action) ? "R0" : "R1", { R1: "--output" })(args, scorer);
    if (operands(args)[0]?.known === false) scorer.unjudged();
  };

/** Discarding the changes to one file is R1, like removing it. Discarding those of a whole folder is R2. */
const discards: Rule = (args, scorer) => {
  rule("R1", { R2: "-f --force --discard-changes" })(args, scorer);
  const onlyIndex = has(args, "-S --staged") && !has(args, "-W --worktree");
  if (!onlyIndex && args.some(({ value }) => /(^|\/)\.{0,2}$|\*/.test(value))) scorer.raise("R2");
};

const runsOthers: Rule = (args, scorer) => {
  if (args.some(({ value, known }) => !known || /^(foreach|run|-x|--extcmd)/.test(value))) scorer.opaque();
  else scorer.unjudged();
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
  rm(args, scorer) {
    rule("R1", has(args, "--cached") ? undefined : { R2: "-r" })(args, scorer);
  },
  clean(args, scorer) {
    const dry = args.every(({ value }) => /^-[ndxX]+$|^--dry-run$/.test(value)) && has(args, "-n --dry-run");
    scorer.raise(dry ? "R0" : "R2");
  },
  push: rule("R2", { runs: "--receive-pack --exec" }),
  "send-email filter-branch": (_, scorer) => {
    scorer.raise("R2");
    scorer.opaque();
  },
  branch: listsOr("-l --list -a --all -r -v -vv --show-current", rule("R1", { R2: "-D -f --force" })),
  tag: listsOr("-l --list -n", rule("R1")),
  stash: byAction(/^(list|show)$/, /^(drop|clear)$/),
  remote: byAction(/^(|get-url)$/),
  reflog: byAction(/^(|show)$/, /^(expire|delete|drop)$/),
  config(args, scorer) {
    const [first] = args.filter(({ value }) => !/^(--local|--add|--unset|set|unset)$/.test(value));
    // Many settings name a program for git to run later.
    if (first?.known && (/^user\.\w+$/.test(first.value) || isPreference(first.value.toLowerCase())))
      scorer.raise("R1");
    else if (!/^(--get|--list|-l|get|list)$/.test(first?.value ?? "")) scorer.unjudged();
  },
  submodule(args, scorer) {
    const action = operands(args)[0]?.value ?? "status";
    if (!/^(status|summary|init|update|sync|add|set-url|set-branch)$/.test(action) || hidesFlag(args))
      runsOthers(args, scorer);
    else if (args.some(({ known }) => !known)) scorer.opaque();
    else rule(/^(status|summary)$/.test(action) ? "R0" : "R1", { R2: "-f --force" })(args, scorer);
  },
  worktree(args, scorer) {
    byAction(/^list$/)(args, scorer);
    if (has(args, "-f --force")) scorer.raise("R2");
  },
  "bisect difftool mergetool": runsOthers,
});

export const git: Rule = (args, scorer) => {
  let at = 0;
  for (let flag = args[at]?.value; flag?.startsWith("-"); flag = args[at]?.value) {
    const valued = /^(-C|-c|--git-dir|--work-tree|--namespace|--config-env)$/.test(flag);
    if (flag === "-c" && /^(user|color)\./.test(args[at + 1]?.value ?? "")) scorer.unjudged();
    else if (!/^(-C|-P|--no-pager|--version|--no-optional-locks)$/.test(flag)) scorer.opaque();
    at += valued ? 2 : 1;
  }
  const name = args[at];
  if (name?.known === false || args.slice(0, at).some(({ many }) => many)) scorer.opaque();
  const rest = args.slice(at + 1);
  if (name) (SUBCOMMANDS.get(name.value) ?? rule("unjudged"))(rest, scorer);
};
