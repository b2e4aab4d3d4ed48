// Finds the toolchains that a project needs and a sandbox does not show, such as those of pyenv, nvm and rustup. The
// remedy is always one installed version as a tool folder: that needs no shim or variable, and holds no credential.
import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import { attempt } from "../../lib/errors.ts";
import { namesIn, realPath } from "../../lib/fs/files.ts";
import { within, withinAny } from "../../lib/paths.ts";
import { quoted } from "../../lib/text.ts";
import { isInSystem, SYSTEM_PATH } from "../system.ts";

const MAX_PIN_BYTES = 4096;
const MAX_LINKS = 8;
/** Of a project's subfolders, so many are looked at. */
const MAX_SUBFOLDERS = 100;

/** Where programs are installed, relative to a home folder. Each is a folder with a `bin`, or is one itself. */
const INSTALLS = [
  ...[".pyenv/versions/*", ".local/share/uv/python/*", ".rbenv/versions/*", ".rustup/toolchains/*"],
  ...[".nvm/versions/node/*", ".local/share/fnm/node-versions/*/installation", ".volta/tools/image/node/*"],
  ...[".asdf/installs/*/*", ".local/share/mise/installs/*/*", ".sdkman/candidates/*/*"],
  ...[".local/bin", ".cargo/bin", ".bun/bin", ".deno/bin", "go/bin", "miniconda3", "miniforge3", "anaconda3"],
  ...["/usr/local/go", "/usr/local/cuda", "/usr/local/rustup/toolchains/*", "/opt/*"],
];
/** The variables that move one of those. */
const MOVED_BY: Record<string, string> = { ".pyenv": "PYENV_ROOT", ".rustup": "RUSTUP_HOME", ".nvm": "NVM_DIR" };

interface Language {
  /** The program that is looked for, then others of its toolchain. */
  programs: [string, ...string[]];
  /** Files that show that a project uses it. */
  markers?: string[];
  /** Files that name its version, and its name in .tool-versions. */
  pins?: string[];
  tool?: string;
}

const LANGUAGES: Language[] = [
  { programs: ["python3", "python", "pip", "pip3", "pytest"], pins: [".python-version"], tool: "python" },
  { programs: ["node", "npm", "npx", "yarn", "pnpm"], pins: [".nvmrc", ".node-version"], tool: "nodejs" },
  {
    programs: ["cargo", "rustc"],
    markers: ["Cargo.toml"],
    pins: ["rust-toolchain.toml", "rust-toolchain"],
    tool: "rust",
  },
  { programs: ["ruby", "bundle", "gem", "rake"], markers: ["Gemfile"], pins: [".ruby-version"], tool: "ruby" },
  { programs: ["java", "javac"], markers: ["pom.xml", "gradlew"], pins: [".sdkmanrc"], tool: "java" },
  { programs: ["go"], markers: ["go.mod"], tool: "golang" },
  { programs: ["mvn"], markers: ["pom.xml"] },
  { programs: ["uv", "uvx"], markers: ["uv.lock"] },
  { programs: ["poetry"], markers: ["poetry.lock"] },
  { programs: ["pnpm"], markers: ["pnpm-lock.yaml"] },
  { programs: ["bun"], markers: ["bun.lock", "bun.lockb"] },
  { programs: ["deno"], markers: ["deno.json"] },
];

export interface Need {
  /** What needs it: a file of the project, or a program's name. */
  cause: string;
  /** The programs that fail without it. */
  programs: string[];
  folders: string[];
}

/** The folders that commands have. */
export interface Shown {
  read: readonly string[];
  toolFolders: readonly string[];
}

export const flagFor = ({ folders }: Pick<Need, "folders">): string => `--tool-folders ${quoted(folders.join(","))}`;

const isProgram = (file: string): boolean =>
  attempt(() => {
    const stat = fs.statSync(file);
    return stat.isFile() && (stat.mode & 0o111) !== 0;
  }) ?? false;

const listed = (folder: string): string[] => attempt(() => namesIn(folder)) ?? [];

/** A caller can write a project's files, so none is followed or waited for, and what it holds is never repeated. */
function pinText(file: string): string {
  const { O_NOFOLLOW, O_NONBLOCK } = fs.constants;
  const fd = attempt(() => fs.openSync(file, O_NOFOLLOW | O_NONBLOCK));
  if (fd === undefined) return "";
  const buffer = Buffer.alloc(MAX_PIN_BYTES);
  const length = attempt(() => fs.readSync(fd, buffer, { position: 0 })) ?? 0;
  fs.closeSync(fd);
  return buffer.toString("utf8", 0, length);
}

/** The version that a project asks for, and the file that says so. */
function pinOf(project: string, { pins = [], tool }: Language): { file: string; version: string } | undefined {
  const named = new RegExp(`^(?:${tool}[ =]+|channel *= *")v?([\\w.-]+)`, "m");
  for (const file of tool ? [...pins, ".tool-versions"].map((name) => `${project}/${name}`) : []) {
    const text = pinText(file);
    const version = (named.exec(text) ?? /^v?([\w.-]+)\s*$/m.exec(text))?.[1];
    if (version) return { file, version };
  }
  return undefined;
}

/** The installs on this device, the likeliest first. A project in a user's home may use that user's. */
function installs(project: string): string[] {
  const newestFirst = (a: string, b: string): number => b.localeCompare(a, "en", { numeric: true });
  const expand = (folders: string[], part: string): string[] =>
    folders.flatMap((at) => (part === "*" ? listed(at).sort(newestFirst) : [part]).map((name) => path.join(at, name)));
  const homes = new Set([/^\/home\/[^/]+/.exec(project)?.[0] ?? os.homedir(), os.homedir()]);
  return INSTALLS.flatMap((pattern) => {
    const [first = "", ...rest] = pattern.split("/");
    const moved = process.env[MOVED_BY[first] ?? ""];
    const roots = first ? [...(moved ? [moved] : []), ...[...homes].map((home) => `${home}/${first}`)] : ["/"];
    return rest.reduce(expand, roots);
  });
}

/** The programs in ~/.cargo/bin only start those of a toolchain in this folder. */
export const rustupHome = (): string | undefined =>
  [process.env.RUSTUP_HOME ?? `${os.homedir()}/.rustup`].find((folder) => fs.existsSync(folder));

const fileIn = (install: string, program: string): string =>
  install.endsWith("/bin") ? `${install}/${program}` : `${install}/bin/${program}`;

/** The folder that a program needs: the one above its `bin`, unless that holds more than programs. */
function prefixOf(file: string): string {
  const folder = path.dirname(file);
  return path.basename(folder) === "bin" && !INSTALLS.some((each) => folder.endsWith(`/${each}`))
    ? path.dirname(folder)
    : folder;
}

/** The folders through which a link to a program leads. uv has a link for each minor version, beside the real one. */
function foldersBehind(link: string, depth = 0): string[] {
  const target = depth < MAX_LINKS && isProgram(link) ? attempt(() => fs.readlinkSync(link)) : undefined;
  if (target === undefined) return [];
  const next = path.resolve(path.dirname(link), target);
  const prefix = prefixOf(next);
  const real = realPath(prefix);
  const isBeside = real !== prefix && path.dirname(real) === path.dirname(prefix);
  return [isBeside ? path.dirname(real) : real, ...foldersBehind(next, depth + 1)];
}

const hidden = (folders: string[], { read, toolFolders }: Shown): string[] =>
  [...new Set(folders)].filter(
    (folder) => !isInSystem(folder) && !withinAny([...read, ...toolFolders], folder) && !within(folder, os.homedir()),
  );

/** The tool folders that would give commands a program, in the version or the place asked for. */
export function foldersFor(
  program: string,
  project: string,
  shown: Shown,
  wanted?: (install: string) => boolean,
): string[] {
  const install = installs(project).find((each) => isProgram(fileIn(each, program)) && (wanted?.(each) ?? true));
  if (!install || shown.toolFolders.includes(realPath(install))) return [];
  // pipx and uv link to a program in a virtual environment, which links to its Python.
  const behind = foldersBehind(fileIn(install, program));
  const pythons = behind.flatMap((folder) => foldersBehind(`${folder}/bin/python`));
  return [
    ...new Set([
      realPath(install),
      ...hidden([...behind, ...pythons], shown).filter((each) => !within(realPath(install), each)),
    ]),
  ];
}

export const isOnPath = (program: string, { toolFolders }: Shown): boolean =>
  program === "node" ||
  [...toolFolders.flatMap((folder) => [`${folder}/bin`, folder]), ...SYSTEM_PATH].some((folder) =>
    isProgram(`${folder}/${program}`),
  );

/** Whether an install's name, such as `v18.20.4` or `stable-x86_64`, begins with all the parts of a version. */
function hasVersion(install: string, version: string): boolean {
  const parts = (text: string): string => `${text.replace(/^(v|cpython-)/, "").replaceAll("-", ".")}.`;
  return parts(path.basename(install.replace(/\/installation$/, ""))).startsWith(parts(version));
}

function languageNeed(project: string, language: Language, shown: Shown): Need[] {
  const { programs, markers = [] } = language;
  const pin = pinOf(project, language);
  const isPinned = (install: string): boolean => pin !== undefined && hasVersion(install, pin.version);
  const isInstalled = pin && installs(project).some((each) => isPinned(each) && isProgram(fileIn(each, programs[0])));
  const cause = pin?.file ?? markers.map((name) => `${project}/${name}`).find((file) => fs.existsSync(file));
  if (!cause || (!isInstalled && isOnPath(programs[0], shown))) return [];
  const folders = foldersFor(programs[0], project, shown, isInstalled ? isPinned : undefined);
  const isOwnNode = folders[0] === prefixOf(process.execPath);
  return folders.length > 0 && !isOwnNode ? [{ cause, programs, folders }] : [];
}

/** What the project in a folder needs, by its virtual environments and the files that name its tools. */
export function needsOf(project: string, shown: Shown): Need[] {
  const [python, ...others] = LANGUAGES as [Language, ...Language[]];
  const environments = listed(project)
    .filter((name) => /^\.?(venv|env)|venv$/.test(name))
    .slice(0, MAX_SUBFOLDERS)
    .map((name) => `${project}/${name}`)
    .filter((folder) => fs.existsSync(`${folder}/pyvenv.cfg`));
  const interpreters = environments.map((cause) => {
    // A caller can make this link, and must not steer the advice to just any folder.
    const isPython = /\/(python|pypy)[\d.t]*$/.test(attempt(() => realPath(`${cause}/bin/python`)) ?? "");
    const folders = isPython ? hidden(foldersBehind(`${cause}/bin/python`), shown) : [];
    return { cause, programs: [...python.programs, path.basename(cause)], folders };
  });
  const languages = environments.length > 0 ? others : LANGUAGES;
  return [...interpreters, ...languages.flatMap((each) => languageNeed(project, each, shown))].filter(
    ({ folders }) => folders.length > 0,
  );
}

/** The same for a granted folder, which may hold several projects. */
export function needsBelow(folder: string, shown: Shown): Need[] {
  const entries = attempt(() => fs.readdirSync(folder, { withFileTypes: true })) ?? [];
  const inner = entries.filter((entry) => entry.isDirectory() && !entry.name.startsWith("."));
  const projects = [folder, ...inner.slice(0, MAX_SUBFOLDERS).map(({ name }) => `${folder}/${name}`)];
  return projects.flatMap((project) => needsOf(project, shown));
}
