// The shell's own commands, and the programs whose job is to start another.
import { type Arg, has, hidesFlag, type Rule, rule, type Scorer, table } from "./words.ts";

/**
 * These variables affect which code runs. Bash evaluates what is assigned to the last five, which can run a command.
 */
const AFFECTS_EXECUTION =
  /^(PATH|ENV|SHELL|SHELLOPTS|EXECIGNORE|PS4|GCONV_PATH|EDITOR|VISUAL|\w*PAGER|(LD_|BASH|GIT_(?!AUTHOR_|COMMITTER_)|RIPGREP_)\w*|S?RANDOM|OPTIND|HISTCMD|SECONDS)$/;
/** A name in lower case is by custom the script's own. */
const HARMLESS = /^([a-z_][a-z0-9_]*|LANG|LC_\w+|TZ|NO_COLOR|COLUMNS)$/;

export function assigns(name: string, scorer: Scorer): void {
  if (AFFECTS_EXECUTION.test(name) || !/^[A-Za-z_]\w*$/.test(name)) scorer.opaque();
  else if (!HARMLESS.test(name)) scorer.unjudged();
}

const declares: Rule = (args, scorer) => {
  for (const { value, many } of args) {
    // Bash expands a quoted array's elements again.
    if (many || value.includes("=(")) scorer.opaque();
    else if (value !== "-r") assigns(value.replace(/\+?=.*/s, ""), scorer);
  }
};

/** `-v` evaluates the subscript in the name that follows it. */
const test: Rule = (args, scorer) => {
  const evaluates = ({ value, mayBeFlag, many }: Arg, index: number): boolean => {
    const next = args[index + 1];
    return (mayBeFlag || value === "-v") && (many || next?.known === false || next?.value.includes("[") === true);
  };
  if (args.some(evaluates)) scorer.opaque();
};

/** They start no program, so a grant need not list them. */
export const BUILTINS = table({
  ": true false cd pushd popd pwd echo exit return break continue shift type": rule("R0"),
  "test [": test,
  "export local readonly unset read": declares,
  printf([format], scorer) {
    if (format?.value.startsWith("-v") || format?.mayBeFlag) scorer.opaque();
  },
  wait: rule("R0", { runs: "-p" }),
  set(args, scorer) {
    if (!args.every(({ value }) => /^([-+][euxo]+|pipefail|errexit|nounset|xtrace)$/.test(value))) scorer.opaque();
  },
  "eval trap"(args, scorer) {
    scorer.script({ value: args.map(({ value }) => value).join(" "), known: false });
  },
  "source . alias hash enable declare typeset let mapfile readarray getopts shopt fc jobs bind compgen complete": (
    _,
    scorer,
  ) => scorer.opaque(),
});

/** Skips the flags before a command. `valued` ones take the next word, and one that is in neither list is opaque. */
function afterFlags(args: readonly Arg[], scorer: Scorer, valued: string, bare: string): readonly Arg[] {
  let at = 0;
  for (let arg = args[at]; arg?.value.startsWith("-"); arg = args[at]) {
    const { value } = arg;
    at++;
    if (value === "--") break;
    const flag = value.startsWith("--") ? value.replace(/=.*/s, "") : value.slice(0, 2);
    if (valued.split(" ").includes(flag)) at += flag === value ? 1 : 0;
    else if (!bare.split(" ").includes(value)) scorer.opaque();
  }
  if (args.slice(0, at).some(({ many }) => many)) scorer.opaque();
  return args.slice(at);
}

/** `skipped` is how many operands come before the command. */
const wrapper =
  (valued = "", bare = "", skipped = 0): Rule =>
  (args, scorer, input) => {
    scorer.unjudged();
    const rest = afterFlags(args, scorer, valued, bare);
    if (rest.slice(0, skipped).some(({ known }) => !known)) scorer.opaque();
    scorer.command(rest.slice(skipped), input);
  };

const withVariables =
  (valued: string, bare: string): Rule =>
  (args, scorer, input) => {
    if (args.length > 0) scorer.unjudged();
    const rest = afterFlags(args, scorer, valued, bare);
    let at = 0;
    for (; rest[at]?.value.includes("="); at++) declares(rest.slice(at, at + 1), scorer);
    scorer.command(rest.slice(at), input);
  };

/** Marks an argument as unknown if it holds the placeholder that `find` or `xargs` fills in. */
export const filledIn = (arg: Arg, mark: string): Arg =>
  arg.value.includes(mark) ? { value: arg.value, known: false, mayBeFlag: true, many: true, wildcard: true } : arg;

const xargs: Rule = (args, scorer) => {
  scorer.unjudged();
  const rest = afterFlags(
    args,
    scorer,
    "-I -n -P -L -d -a -s --max-args --max-procs",
    "-0 -r -t --null --no-run-if-empty",
  );
  const flags = args.slice(0, args.length - rest.length);
  if (flags.some(({ known }) => !known)) scorer.opaque();
  const at = flags.findLastIndex(({ value }) => value.startsWith("-I"));
  const mark = flags[at]?.value.slice(2) || (at >= 0 && flags[at + 1]?.value) || "{}";
  const added = { value: mark, known: false };
  if (rest.length > 0) scorer.command([...rest, added].map((arg) => filledIn(arg, mark)));
};

const shell: Rule = (args, scorer, input) => {
  scorer.unjudged();
  const at = args.findIndex(
    ({ value }, index) => !/^[-+]/.test(value) && !/^[-+]\w*o$/.test(args[index - 1]?.value ?? ""),
  );
  const flags = at < 0 ? args : args.slice(0, at);
  const plain = flags.every(({ value }) => /^(-[ceuxo]+|--|pipefail)$/.test(value));
  if (!plain || hidesFlag(args.slice(0, at + 1))) scorer.opaque();
  const script = flags.some(({ value }) => /^-\w*c/.test(value)) ? args[at] : at < 0 ? input : undefined;
  // Another shell reads bash's own syntax differently.
  if (script)
    scorer.script({ ...script, known: script.known && script !== input && !/\$'|\(\(|\[\[|&>/.test(script.value) });
  else scorer.opaque();
};

export const WRAPPERS = table({
  "sh bash dash ash zsh": shell,
  "nohup setsid builtin busybox": wrapper(),
  command(args, scorer, input) {
    if (!args[0]?.known || !has(args.slice(0, 1), "-v -V")) wrapper("", "-p")(args, scorer, input);
  },
  exec: wrapper("-a", "-c -l"),
  time: wrapper("-f -o", "-p -v"),
  nice: wrapper("-n --adjustment"),
  stdbuf: wrapper("-i -o -e"),
  timeout: wrapper("-s -k --signal --kill-after", "-v --foreground --preserve-status", 1),
  env: withVariables("-C --chdir -u --unset", "-i - -0"),
  "sudo doas": withVariables("-u -g", "-n -E -H"),
  xargs,
});
