// Keeps masks from damaging repositories.
import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import { realPath } from "../home/files.ts";
import { Failure } from "../trust/errors.ts";
import { showLabel } from "../trust/labels.ts";
import { within } from "../trust/paths.ts";
import { oneLine, quoted } from "../trust/text.ts";
import { type Bubblewrap, runOnce } from "./bubblewrap.ts";
import { between } from "./layout.ts";
import type { Mount } from "./mounts.ts";
import type { Found } from "./survey.ts";
import { INSIDE } from "./system.ts";

/** Each folder above a mask, where a repository is or may be made, with the masks under it. */
function byFolderAbove(folders: readonly string[], masks: readonly Found[]): Map<string, Found[]> {
  const above = new Map<string, Found[]>();
  for (const mask of masks) {
    const top = folders.find((folder) => folder !== mask.path && within(folder, mask.path));
    for (const folder of top ? [top, ...between(top, mask.path)] : []) {
      above.set(folder, [...(above.get(folder) ?? []), mask]);
    }
  }
  return above;
}

/** In a submodule or a linked work tree, `.git` is a file that names the folder. A command can put anything there. */
function gitFolderOf(tree: string): string {
  const dotGit = `${tree}/.git`;
  let fd: number | undefined;
  try {
    if (!fs.lstatSync(dotGit, { throwIfNoEntry: false })?.isFile()) return dotGit;
    fd = fs.openSync(dotGit, fs.constants.O_NOFOLLOW | fs.constants.O_NONBLOCK);
    const head = Buffer.alloc(4096);
    const named = /^gitdir: ([^\0\r\n]+)/.exec(head.toString("utf8", 0, fs.readSync(fd, head)))?.[1];
    return named ? realPath(path.resolve(tree, named)) : dotGit;
  } catch {
    return dotGit;
  } finally {
    if (fd !== undefined) fs.closeSync(fd);
  }
}

const literal = (name: string): string => name.replace(/[\\*?[ ]/g, "\\$&").replace(/[\n\r]/g, "?");

const inQuotes = (value: string): string => `"${value.replace(/["\\]/g, "\\$&").replace(/\n/g, " ")}"`;

/** The files of the sandbox's system-wide git config: an author, and for each repository its masks as excludes. */
export function gitSettings(author: string, folders: readonly string[], masks: readonly Found[]): [string, string][] {
  const files: [string, string][] = [];
  const config = [
    `[user]\nname = ${inQuotes(author)}\nemail = ${inQuotes(`${author}@${os.hostname()}`)}`,
    // Inside the sandbox, other users' files all seem to belong to nobody.
    "[safe]\ndirectory = *",
    "[http]\nproxyAuthMethod = basic",
  ];
  for (const [tree, under] of byFolderAbove(folders, masks)) {
    const name = `git-${config.length}`;
    config.push(`[includeIf ${inQuotes(`gitdir:${literal(gitFolderOf(tree))}`)}]\npath = ${INSIDE.lease}/${name}`);
    files.push([name, `[core]\nexcludesFile = ${INSIDE.lease}/${name}.excludes\n`]);
    files.push([`${name}.excludes`, under.map((mask) => `${literal(mask.path.slice(tree.length))}\n`).join("")]);
  }
  return [...files, ["gitconfig", `${config.join("\n")}\n`]];
}

function indexStamp(tree: string): string | undefined {
  try {
    const stat = fs.statSync(`${gitFolderOf(tree)}/index`, { throwIfNoEntry: false });
    return stat && `${stat.ino} ${stat.size} ${stat.ctimeMs}`;
  } catch {
    return undefined;
  }
}

/**
 * Fails if a repository tracks a labelled, masked path: git would commit its deletion, and `git show` would print it.
 * Returns a stamp of what was checked. Given back as `passed`, it saves asking git while nothing has changed.
 */
export async function refuseTracked(
  bubblewrap: Bubblewrap,
  folders: readonly string[],
  masks: readonly Found[],
  passed?: string,
): Promise<string> {
  const labelled = masks.filter(({ label }) => label);
  const trees = [...byFolderAbove(folders, labelled)]
    .map(([tree, under]) => ({ tree, under, index: indexStamp(tree) }))
    .filter(({ index }) => index);
  const stamp = JSON.stringify(trees);
  if (stamp === passed) return stamp;
  for (const { tree, under } of trees) {
    // A repository's config can name programs for git to run, so even this runs in a sandbox.
    const git = ["git", "-C", tree, "--git-dir=.git", "--literal-pathspecs", "-c", "core.fsmonitor=", "ls-files", "-z"];
    const mounts = folders.map((at): Mount => ({ kind: "read", at }));
    const names = under.map((mask) => path.relative(tree, mask.path));
    const [first] = (await runOnce(bubblewrap, mounts, [...git, "--", ...names])).stdout.split("\0", 1);
    const mask = first ? under.find((each) => within(each.path, `${tree}/${first}`)) : undefined;
    if (mask) throw tracked(tree, mask);
  }
  return stamp;
}

function tracked(tree: string, { path: file, label, isFolder }: Found): Failure {
  const untrack = `git -C ${quoted(tree)} rm ${isFolder ? "-r " : ""}--cached ${quoted(path.relative(tree, file))}`;
  const lines = [
    `Commands cannot run over the repository ${tree}: it tracks ${file}, which is labelled ${label && showLabel(label)} and so is masked.`,
    "git would take it for deleted, and could print it from its history. The operator can do one of these:",
    `- Stop tracking it (earlier commits still hold it): ${untrack}`,
    `- If it holds nothing secret, label it in the config: { "path": ${JSON.stringify(file)}, "level": "internal" }`,
    "- Grant folders that leave out the repository's .git, or tools without shell_exec.",
  ];
  return new Failure("mask_tracked", lines.map(oneLine).join("\n"));
}
