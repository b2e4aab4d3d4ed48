// A program reports what a sandbox lacks as if the device lacked it. These lines say what is hidden, and what shows it.
import fs from "node:fs";
import path from "node:path";
import { withinAny } from "../../lib/paths.ts";
import { quoted } from "../../lib/text.ts";
import type { Command } from "../command.ts";
import { dataFolders, isInSystem } from "../system.ts";
import type { View } from "../view.ts";
import { flagFor, foldersFor, isOnPath, needsOf, rustupHome } from "./toolchains.ts";

const MAX_LOOKUPS = 3;
const NOT_FOUND =
  /(?<![\w.+-])([\w.+-]+)['\u2019]?: (?:command )?not found|(?:env: ['\u2018]?|make(?:\[\d+\])?: |\/bin\/)([\w.+-]+)['\u2019]?: No such file/g;
const NO_FILE = /no such file|ENOENT|cannot (open|access)|does not exist/i;
const ABSOLUTE_PATH = /(?<![\w.:/~-])(?:\/[\w@+.-]+){2,}/g;
/** The sandbox has its own of these, or no grant should open them. */
const NOT_TO_GRANT = /^\/(tmp|var\/tmp|run|var\/run|proc|sys|etc\/(ssh|ssl|wireguard))\/|\/\./;
/** The least that a folder's path must be: anything shorter holds much else. */
const NARROW_ENOUGH = /^\/(?:home\/[^/]+|var\/(?:lib|cache)|usr\/local\/(?:etc|var)|(?!home\/)[^/]+)\/[^/]+/;

const OTHER_CAUSES: [RegExp, string][] = [
  [
    /sudo: |are you root|must be (run as )?root|superuser privilege/i,
    "Commands have no privileges, and sudo cannot give them any. Install into the project or $HOME, or ask the operator to install a package.",
  ],
  [
    /not been booted with systemd|Failed to connect to bus/,
    "Commands cannot reach systemd. host_read and host_restart work on units that the operator grants with --units.",
  ],
  [
    /No usable sandbox|without --no-sandbox/,
    "A browser cannot make its own sandbox in this one. Give it --no-sandbox.",
  ],
];
const WANTS_INPUT =
  /EOFError|not a (tty|terminal)|\/dev\/tty\b.*No such device|Inappropriate ioctl|a terminal is required|\[y\/n\]|\(y\/n\)/i;

function aboutPath(file: string, grant: string): string | undefined {
  if (file.startsWith("/dev/")) return `Commands have only granted devices. For ${file}, ${grant} --devices ${file}`;
  const least = NARROW_ENOUGH.exec(file)?.[0];
  // What begins with no folder of the device is more likely part of a URL.
  if (!least || NOT_TO_GRANT.test(file) || !fs.existsSync(file.split("/", 2).join("/"))) return undefined;
  if (file.startsWith("/opt/"))
    return `${file} is outside the sandbox. If the device has it, ${grant} --tool-folders ${least}`;
  // A file right in /etc, /srv or a home has no folder of its own to grant.
  const folder =
    least !== file ? path.dirname(file) : file.startsWith("/etc/") || path.extname(file) ? undefined : file;
  const remedy = folder
    ? `If the device has it, ${grant} --read ${quoted(folder)}`
    : "The operator can copy it into one of your folders.";
  if (!file.startsWith("/etc/")) return `${file} is outside the sandbox. ${remedy}`;
  return `Commands see only unchanged files of packages in /etc, and ${file} is not one. ${remedy}`;
}

/** The paths that a command missed, and that its sandbox does not have. Whether the device has them is not looked up. */
function pathsMissed({ read, toolFolders, devices }: View, said: string): string[] {
  const lines = said.split("\n").filter((line) => NO_FILE.test(line));
  // What comes before the first colon is the program that complains.
  const files = lines.flatMap((line) => line.replace(/^\S+: (line \d+: )?(?=.*\/)/, "").match(ABSOLUTE_PATH) ?? []);
  const isShown = (file: string): boolean =>
    withinAny([...read, ...toolFolders, ...devices, "/dev/shm", "/dev/fd", "/bin", "/sbin", "/lib"], file) ||
    (isInSystem(file) && !withinAny(dataFolders(), file));
  return [...new Set(files.map((file) => path.resolve(file.replace(/\.$/, ""))))].filter((file) => !isShown(file));
}

/** `said` is the command line with some of its output. `places` are the folders that it worked in. */
export function toolchainHints(command: Command, said: string, code: number | undefined, places: string[]): string[] {
  const { view } = command.setting;
  const programs = [...new Set([...said.matchAll(NOT_FOUND)].map(([, first, second]) => first ?? second ?? ""))];
  if (code === undefined || (code === 0 && programs.length === 0)) return [];
  const grant = `the operator can run: postern grant ${command.call.caller.name} --add`;
  const words = new Set(said.split(/[^\w.+-]+/));
  const projects = places.filter((place) => withinAny(view.read, place)).slice(0, MAX_LOOKUPS);
  const need = projects
    .flatMap((each) => needsOf(each, view))
    .find((each) => each.programs.some((name) => words.has(name)));
  if (need) return [`${need.cause} needs a toolchain that is outside the sandbox. For that, ${grant} ${flagFor(need)}`];

  const files = pathsMissed(view, said);
  for (const program of programs.slice(0, MAX_LOOKUPS)) {
    const named = files.find((file) => path.basename(file) === program);
    const find = (wanted?: (install: string) => boolean) => foldersFor(program, view.start ?? "/", view, wanted);
    const exact = named ? find((install) => named.startsWith(`${install}/`)) : [];
    const folders = exact.length > 0 || isOnPath(program, view) ? exact : find();
    if (folders.length > 0)
      return [`${program} is installed outside the sandbox. To put it on PATH, ${grant} ${flagFor({ folders })}`];
  }
  if (code === 0) return [];
  const rustup = /rustup could not choose|rustup default stable/.test(said) && rustupHome();
  if (rustup)
    return [
      `rustup's toolchains are outside the sandbox. For those, ${grant} ${flagFor({ folders: [rustup] })} --env ${quoted(`RUSTUP_HOME=${rustup}`)}`,
    ];
  const hints = OTHER_CAUSES.flatMap(([symptom, hint]) => (symptom.test(said) ? [hint] : []));
  if (!command.streams.input && !view.commands && WANTS_INPUT.test(said))
    hints.push('It had no input. With "tty": true it gets a terminal, and job_write answers it.');
  const granted = files.filter((file) => !(view.shut && file.startsWith("/dev/")));
  return hints.length > 0 ? hints : granted.flatMap((file) => aboutPath(file, grant) ?? []).slice(0, 1);
}
