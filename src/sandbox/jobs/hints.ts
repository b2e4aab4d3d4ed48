// A program reports a mask or a limit as a plain failure. These lines give the cause.
import path from "node:path";
import { within, withinAny } from "../../lib/paths.ts";
import { oneLine, quoted } from "../../lib/text.ts";
import { covers, showLabel } from "../../trust/labels/labels.ts";
import type { Command, Setting } from "../command.ts";
import { credentialHints } from "../credential-hints.ts";
import type { Found } from "../masks/scanner.ts";
import { networkHints } from "../network-hints.ts";
import { toolchainHints } from "../toolchains/hints.ts";

const MAX_MASKS_NAMED = 3;
const MAX_NOTES = 10;
const MAX_PLACES = 8;
const SIGXFSZ = 128 + 25;

const WHY: Partial<Record<Found["why"], string>> = {
  closed: "it cannot be checked for labelled files",
  socket: "it is a socket (keep your own in /tmp)",
  pipe: "it is a named pipe",
};

const SHUT = {
  taint: "You have read data that taints, so commands have read-only folders and no network. whoami says more.",
  plan: "In plan mode, commands have read-only folders and no network. So has an R0 command of a pack.",
};

/** The folders that a command line seems to work in. */
function placesOf({ start = "/" }: Setting["view"], said: string): string[] {
  const entered = [...said.matchAll(/(?:\bcd|\s-C) +["']?([^\s"';&|)]+)/g)].map(([, folder = ""]) =>
    path.resolve(start, folder),
  );
  return entered.length > 0 ? entered.slice(0, MAX_PLACES) : [start];
}

/** Only the masks that a command named, since each hint may carry the command that would open one. */
function masksMeant({ view, masks }: Setting, said: string, code: number | undefined): Found[] {
  const start = view.start ?? "/";
  const places = placesOf(view, said);
  const words = [...new Set(said.split(/[\s'"\u2018\u2019`:;,=<>|&()]+/))].filter(Boolean);
  const named = words.flatMap((word) => [...new Set([start, ...places])].map((place) => path.resolve(place, word)));
  const hasFailed = code !== 0 || /denied|busy|special file/i.test(said);
  const isGitFailing = /not a git repository|labelled-history|VCS status/i.test(said);
  const isMeant = ({ path: file, isFolder }: Found): boolean => {
    const tree = /^(.*)\/\.git(\/modules\/.*)?$/.exec(file)?.[1] ?? (file.endsWith(".git") ? file : undefined);
    if (isGitFailing && tree !== undefined && places.some((place) => within(tree, place))) return true;
    return (isFolder || hasFailed) && named.some((each) => within(file, each));
  };
  const meant = masks().filter(isMeant);
  // A script may have changed its folder. A name that only one mask has still tells which it is.
  const byName = masks().filter(
    ({ path: file }) => words.includes(path.basename(file)) || (isGitFailing && file.endsWith(".git")),
  );
  return (meant.length === 0 && hasFailed && byName.length === 1 ? byName : meant).slice(0, MAX_MASKS_NAMED);
}

function aboutMask({ setting: { view, advice }, call }: Command, { path, label, why, isFolder }: Found): string[] {
  if (!label) return [`${path} is masked for commands: ${WHY[why]}.`];
  if (view.secretFiles.includes(path)) return [];
  const masked = `${path} is masked for commands: it is labelled ${showLabel(label)}.`;
  if (covers(view.clearance, label))
    return [`${masked} You are cleared for that: file_read opens it to your commands, and taints you.`];
  const lines = advice?.(path)?.split("\n");
  if (!lines) return [`${masked} file_read says what would open it.`];
  const grant = `postern grant ${call.caller.name} --add --secret-files ${quoted(path)}`;
  if (!isFolder) lines.push(`If a program must load it with its secrets, the operator can run: ${grant}`);
  return [
    isFolder ? masked : `${masked} Keys and settings for a test are not masked in /tmp, or in a folder named fixtures.`,
    ...lines,
  ];
}

/** git says so, and may still exit with 0. */
export const leftMaskedFile = (said: string): boolean =>
  /^(error|warning): unable to unlink .*(busy|Read-only)/m.test(said);

/** `said` is the command line with some of its output. */
export function hintsAbout(command: Command, said: string, code: number | undefined): string[] {
  const { setting, allowance, notes } = command;
  const { view, onHost } = setting;
  const changes = command.changes ? [command.changes] : [];
  if (onHost) return changes;
  const overDisk = allowance?.fileBytes !== undefined;
  const hints = [
    ...changes,
    ...[...notes].slice(0, MAX_NOTES),
    ...masksMeant(setting, said, code).flatMap((mask) => aboutMask(command, mask)),
  ].map(oneLine);
  const readOnly = /read-only file system|resource busy/i.test(said);
  if (leftMaskedFile(said))
    hints.push(
      "git could not replace a masked file, so that is still as it was. It holds changes that only the operator can commit or drop.",
    );
  else if (view.shut && (readOnly || /resolve|connect|unreachable/i.test(said)) && code !== 0)
    hints.push(SHUT[view.shut]);
  else if ((readOnly && code !== 0) || /could not write config file/.test(said)) {
    const where = [...view.write, "$HOME", "/tmp"].join(", ");
    hints.push(`Commands can write in ${where}, but not git hooks, masks or the names of folders above masks.`);
  }
  const outside = /not a git repository: (\/.*?)\/(worktrees|modules)\//.exec(said)?.[1];
  if (outside && !withinAny(view.read, outside)) {
    const grant = `postern grant ${command.call.caller.name} --add --write ${quoted(outside)}`;
    hints.push(oneLine(`This work tree's repository is outside your folders. The operator can run: ${grant}`));
  }
  hints.push(...networkHints(command, said, code), ...credentialHints(command, said, code));
  hints.push(...toolchainHints(command, said, code, placesOf(view, said)).map(oneLine));
  if (!overDisk && (code === SIGXFSZ || (code !== 0 && /file size limit|file too large/i.test(said)))) {
    hints.push(`Your limit for one file is ${view.limits.file_mb} MB.`);
  }
  if (
    code !== 0 &&
    allowance &&
    /fork: |can't start new thread|pthread_create|spawn.* EAGAIN|BlockingIOError/.test(said)
  ) {
    hints.push(`It may have reached ${allowance.describe("processes")}.`);
  }
  if (code !== 0 && allowance && said.includes("/dev/shm") && /no space left/i.test(said)) {
    hints.push(`It may have reached ${allowance.describe("memory_mb")}.`);
  }
  return hints;
}
