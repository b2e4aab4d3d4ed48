// The common programs. One that is not here is unjudged.

import { filledIn } from "./builtins.ts";
import { git } from "./git.ts";
import { has, hidesFlag, operands, type Rule, rule, table } from "./words.ts";

const rm: Rule = (args, scorer) => {
  const end = args.findIndex(({ value }) => value === "--");
  rule("R1", { R2: "-r -R --recursive" })(end < 0 ? args : args.slice(0, end), scorer);
  if (args.some(({ wildcard }) => wildcard)) scorer.raise("R2");
  else if (args.some(({ many }) => many)) scorer.unjudged();
};

const find: Rule = (args, scorer) => {
  if (hidesFlag(args)) scorer.opaque();
  for (let at = 0; at < args.length; at++) {
    const value = args[at]?.value ?? "";
    if (value === "-delete") scorer.raise("R2");
    if (/^-f(print|ls)/.test(value)) scorer.raise("R1");
    if (!/^-(exec|ok)(dir)?$/.test(value)) continue;
    const start = at + 1;
    const ends = (): boolean => args[at]?.value === ";" || (args[at]?.value === "+" && args[at - 1]?.value === "{}");
    while (at < args.length && !ends()) at++;
    // It may be the value of another test, as in `-name -exec`, and then the real one comes later.
    if (args.slice(start, at).some(({ value }) => /^-(exec|ok|delete)/.test(value))) scorer.opaque();
    scorer.unjudged();
    scorer.command(args.slice(start, at).map((arg) => filledIn(arg, "{}")));
  }
};

/** Where a pattern ends is clear only if no bracket in it holds the delimiter. */
const sedPattern = (end: string): string =>
  String.raw`(?:\\.|\[\^?[^\]\[\n${end}^][^\]\[\n${end}]*\]|[^\\\[\n${end}])*`;
const SED_ADDRESS = String.raw`(?:\d+|\$|/${sedPattern("/")}/)`;
const SED_SUBSTITUTIONS = ["/", "#", "\\|"].map(
  (end) => String.raw`s${end}${sedPattern(end)}${end}(?:\\.|[^\\\n${end}])*${end}[gpiI\d]*`,
);
/** Only printing, deleting and substituting: sed can also write files and run commands. */
const PLAIN_SED = new RegExp(
  String.raw`^(?:(?:${SED_ADDRESS}(?:,(?:${SED_ADDRESS}|\+\d+))?)?!?(?:[pdq=]|${SED_SUBSTITUTIONS.join("|")})(?:; *|$))+$`,
);

const sed: Rule = (args, scorer) => {
  if (has(args, "-i --in-place")) scorer.raise("R1");
  const given = args.filter((_, index) => /^-[nEr]*e$/.test(args[index - 1]?.value ?? ""));
  const scripts = given.length > 0 ? given : operands(args).slice(0, 1);
  const plainFlags = args.every(({ value }) => /^([^-]|-[nErsz]*(i(\.\w+)?)?$|-[nEr]*e$|--in-place$)/.test(value));
  const plainScripts = scripts.every(({ value, known }) => known && PLAIN_SED.test(value));
  if (!plainFlags || !plainScripts || hidesFlag(args)) scorer.opaque();
};

/** Sending is R2, except to the sandbox's own loopback. It has too many ways to write a file to be scored lower. */
const sends =
  (flags: string): Rule =>
  (args, scorer) => {
    const urls = args.filter(({ value }) => /^(\w+:\/\/|localhost|127\.)/.test(value));
    const local = urls.every(({ value }) => /^(https?:\/\/)?(localhost|127\.0\.0\.1|\[::1\])(:\d+)?(\/|$)/.test(value));
    rule("unjudged", urls.length > 0 && local ? undefined : { R2: flags })(args, scorer);
  };

const publishes: Rule = (args, scorer) => {
  scorer.unjudged();
  if (/^(publish|unpublish|deprecate|push|upload|yank)$/.test(operands(args)[0]?.value ?? "")) scorer.raise("R2");
};

export const PROGRAMS = table({
  "ls cat head tail wc grep egrep fgrep zcat cut tr nl tac rev paste column comm cmp diff od hexdump strings jq":
    rule("R0"),
  "stat du df basename dirname realpath readlink which md5sum sha1sum sha256sum sha512sum base64": rule("R0"),
  "seq sleep date id whoami uname hostname nproc uptime free ps printenv": rule("R0"),
  rg: rule("R0", { runs: "--pre --hostname-bin" }),
  sort: rule("R0", { R1: "-o --output", runs: "--compress-program" }),
  tree: rule("R0", { R1: "-o -R" }),
  file: rule("R0", { R1: "-C --compile" }),
  // Its second operand is a file to write.
  uniq(args, scorer) {
    const files = args.filter(({ value }) => !/^-[a-zA-Z]+$/.test(value));
    if (files.length > 1 || files[0]?.many) scorer.raise("R1");
  },
  "mkdir rmdir touch cp mv ln chmod tee mktemp unlink gzip gunzip": rule("R1"),
  "shred truncate": rule("R2"),
  rm,
  find,
  sed,
  git,
  curl: sends(
    "-X -d -F -T --request --data-ascii --data-binary --data-raw --data-urlencode --json --form-string --upload-file",
  ),
  wget: sends("--method --post-data --post-file"),
  "ssh scp sftp"(_, scorer) {
    scorer.raise("R2");
    scorer.unjudged();
  },
  rsync(args, scorer) {
    rule("unjudged", { runs: "-e --rsh" })(args, scorer);
    if (args.some(({ value }) => /^--(del|remove)|^[^-/][^/]*:/.test(value))) scorer.raise("R2");
  },
  tar: rule("unjudged", {
    R2: "--remove-files",
    runs: "-I -F --use-compress-program --to-command --checkpoint-action",
  }),
  "npm pnpm yarn cargo twine gem docker podman": publishes,
});
