// A program reports a mask or a limit as a plain failure. These lines give the cause.
import path from "node:path";
import { oneLine } from "../../lib/text.ts";
import { showLabel } from "../../trust/labels/labels.ts";
import type { Command } from "../command.ts";
import type { Found } from "../masks/scanner.ts";

const MAX_MASKS_NAMED = 3;
const SIGXFSZ = 128 + 25;
const CURL_UNREACHED = 7;

const WHY: Partial<Record<Found["why"], string>> = {
  closed: "it cannot be checked for labelled files",
  socket: "it is a socket (keep your own in /tmp)",
  pipe: "it is a named pipe",
};

const SHUT = {
  taint: "You have read data that taints, so commands have read-only folders and no network. whoami says more.",
  plan: "In plan mode, commands have read-only folders and no network. So has an R0 command of a pack.",
};

/** `said` is the command line with some of its output. */
export function hintsAbout(
  { setting, call, refusals, allowance, notes }: Command,
  said: string,
  code: number | undefined,
): string[] {
  const { view, onHost } = setting;
  if (onHost) return [];
  const overDisk = allowance?.fileBytes !== undefined;
  const words = new Set(said.split(/[\s/'"‘’`:;,=<>|&()]+/));
  const isGitFailing =
    /not a git repository|labelled-history|VCS status/i.test(said) || (code !== 0 && words.has("git"));
  const isMeant = ({ path: file, label }: Found): boolean =>
    words.has(path.basename(file)) || (isGitFailing && label !== undefined && /\.git(\/modules\/.*)?$/.test(file));
  const aboutMask = ({ path, label, why }: Found): string[] => {
    const advice = (label && setting.advice?.(path)?.split("\n")) ?? [];
    const next = advice.length > 0 ? "" : ". file_read says what would open it";
    return [
      `${path} is masked for commands: ${label ? `it is labelled ${showLabel(label)}${next}` : WHY[why]}.`,
      ...advice,
    ].map(oneLine);
  };
  const hints = [
    ...[...notes].slice(0, MAX_MASKS_NAMED).map(oneLine),
    ...setting.masks().filter(isMeant).slice(0, MAX_MASKS_NAMED).flatMap(aboutMask),
  ];
  const readOnly = /read-only file system|resource busy/i.test(said);
  if (view.shut && (readOnly || /resolve|connect|unreachable/i.test(said)) && code !== 0) hints.push(SHUT[view.shut]);
  else if (readOnly && code !== 0) {
    const where = [...view.write, "$HOME", "/tmp"].join(", ");
    hints.push(
      `Commands can write in ${where}, but not git hooks and config, editors' settings, masks or the names of folders above masks.`,
    );
  }
  const port = Number(/(?:localhost|127\.0\.0\.1)(?::| port )(\d+)/.exec(said)?.[1]);
  const unreached = code === CURL_UNREACHED || /connection refused|ECONNREFUSED|failed to connect/i.test(said);
  if (port && unreached && !view.shut && refusals.size === 0 && !view.loopback.some((each) => each.port === port)) {
    const grant = `postern grant ${call.caller.name} --add --hosts 127.0.0.1:${port}`;
    hints.push(`localhost here is the sandbox's own. For the device's port ${port}, the operator can run: ${grant}`);
  }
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
