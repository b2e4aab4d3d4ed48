// The files that git or an editor acts on although their names do not say so: those that a config or a link leads to,
// and those of a repository that is not called `.git`.
import fs from "node:fs";
import path from "node:path";
import { attempt } from "../../lib/errors.ts";
import { gitFolderAt, headOf, namesIn, realPath, statOf } from "../../lib/fs/files.ts";
import { between, within } from "../../lib/paths.ts";
import { EDITOR_NAMES, editorFilesIn, isProtected } from "../../trust/labels/protected.ts";
import { parseSync } from "./git-config.ts";
import { commonFolderOf } from "./provenance.ts";
import { MAX_FILE_BYTES } from "./version.ts";

/** Of the files that one config includes, at any depth. */
const MAX_INCLUDED = 32;

const EDITOR_TOPS = EDITOR_NAMES.filter((name) => !name.includes("/"));

const HOOK_NAME =
  /^((applypatch|pre|post|prepare|commit|proc|reference|push|sendemail|fsmonitor|p4)-[a-z-]+|update|h)$/;

const REPOSITORY_PART = /[\\/](config|config\.worktree|commondir|hooks|objects|refs)([\\/]|$)/;

/** The files that git or an editor reads in turn, and the folders in which git looks for hooks. */
export interface Leads {
  files: string[];
  hooks: string[];
}

export const leadsTo = ({ files, hooks }: Leads, file: string): boolean =>
  files.includes(file) || (hooks.includes(path.dirname(file)) && HOOK_NAME.test(path.basename(file)));

/** With the hooks that exist now, and without folders. */
export function filesOf({ files, hooks }: Leads): string[] {
  const inFolder = (folder: string) => (attempt(() => namesIn(folder)) ?? []).filter((name) => HOOK_NAME.test(name));
  const all = [...files, ...hooks.flatMap((folder) => inFolder(folder).map((name) => `${folder}/${name}`))];
  return all.filter((file) => !statOf(file)?.isDirectory());
}

/** The folders on the way from `source` count as files, since a link in the place of one would lead elsewhere. */
function resolved(source: string, files: string[], hooks: string[]): Leads {
  const real = (names: string[]): string[] => names.flatMap((name) => attempt(() => realPath(name)) ?? []);
  const named = [...files, ...hooks];
  const onTheWay = [...named, ...real(named)].flatMap((each) => [...between("/", each), each]);
  return { files: [...new Set(onTheWay)].filter((each) => !within(each, source)), hooks: real(hooks) };
}

export function leadsOfLink(file: string, link: string): Leads {
  const target = path.resolve(path.dirname(file), link);
  return resolved(
    file,
    editorFilesIn(file).map((name) => `${target}/${name}`),
    [target],
  );
}

/** `tree` is the work tree, where a relative `core.hooksPath` starts. */
export function leadsOfConfig(file: string, content: Buffer | undefined, tree?: string): Leads {
  const [configs, hooks] = [[file], [] as string[]];
  let start = tree;
  for (const config of configs) {
    const text = config === file ? content : attempt(() => headOf(realPath(config), MAX_FILE_BYTES));
    if (!text || !/hookspath|include/i.test(`${text}`)) continue;
    const settings = parseSync(text);
    start ??= path.resolve(path.dirname(file), settings.get("core.worktree")?.at(-1) ?? "..");
    for (const folder of settings.get("core.hookspath") ?? []) hooks.push(path.resolve(start, folder));
    const included = [...settings].flatMap(([key, values]) => (/^include(if\..*)?\.path$/.test(key) ? values : []));
    for (const name of included.slice(0, MAX_INCLUDED + 1 - configs.length))
      configs.push(path.resolve(path.dirname(config), name));
  }
  // husky's hooks in `.husky/_` run those beside that folder.
  const husky = hooks.filter((folder) => path.basename(folder) === "_").map((folder) => path.dirname(folder));
  return resolved(file, configs.slice(1), [...hooks, ...husky]);
}

function leadsOfLinks(files: string[]): Leads[] {
  return files.flatMap((file) => {
    const link = statOf(file)?.isSymbolicLink() && attempt(() => fs.readlinkSync(file));
    return link ? leadsOfLink(file, link) : [];
  });
}

/** What the editors' files and the repository of one folder lead to. */
function leadsFrom(folder: string): Leads[] {
  if (!fs.existsSync(folder)) return [];
  const present = EDITOR_TOPS.filter((top) => statOf(`${folder}/${top}`));
  const names = EDITOR_NAMES.filter((name) => present.some((top) => within(top, name)));
  const editors = leadsOfLinks(names.map((name) => `${folder}/${name}`));
  if (!statOf(`${folder}/.git`)) return editors;
  const gitDir = gitFolderAt(`${folder}/.git`);
  const common = commonFolderOf(gitDir);
  const files = [`${common}/config`, `${gitDir}/config.worktree`];
  const configs = files.map((file) => leadsOfConfig(file, headOf(file, MAX_FILE_BYTES), folder));
  const hooks = [{ files: [], hooks: [`${common}/hooks`] }, ...configs].flatMap(filesOf);
  return [...editors, ...configs, ...leadsOfLinks([...files, `${common}/hooks`, ...hooks])];
}

/**
 * git takes any folder with a HEAD, and with `objects` and `refs` or a `commondir`, for a repository. Completing one is
 * harmless only where its config and hooks are protected by name.
 */
function setsUpRepository(file: string): boolean {
  if (path.basename(file) === ".git") return !statOf(file)?.isDirectory();
  // A repository's own logs and refs have files named HEAD, and nobody runs git in those folders.
  if (/\/\.git\/(logs|refs)\//.test(file)) return false;
  // Whatever lies beside it now, since one call can make all the rest too.
  if (path.basename(file) === "HEAD" && !statOf(file)) return !isProtected(`${path.dirname(file)}/config`);
  if (!REPOSITORY_PART.test(file)) return false;
  return [...between("/", file), file].some((each) => {
    const [folder, name] = [path.dirname(each), path.basename(each)];
    const isSetting = /^(config|config\.worktree|commondir|hooks)$/.test(name);
    const completes = /^(objects|refs)$/.test(name) && !statOf(each) && !isProtected(`${folder}/config`);
    return (isSetting || completes) && statOf(`${folder}/HEAD`) !== undefined;
  });
}

/** By folder. A call can write thousands of files, so this is kept until the next turn of the event loop. */
const recent = new Map<string, Leads[]>();

/** Those of a folder, and of all above it. */
function leadsAround(folder: string): Leads[] {
  if (folder === path.dirname(folder)) return [];
  const leads = recent.get(folder) ?? [...leadsAround(path.dirname(folder)), ...leadsFrom(folder)];
  if (recent.size === 0) setImmediate(() => recent.clear()).unref();
  recent.set(folder, leads);
  return leads;
}

/** Whether the operator's git or editor would act on a write to this real path, as the disk stands now. */
export const isActedOn = (file: string): boolean =>
  isProtected(file) || setsUpRepository(file) || leadsAround(path.dirname(file)).some((each) => leadsTo(each, file));
