// Says what undo covers: for a grant's folders, and for the paths that a command line names.
import path from "node:path";
import picomatch from "picomatch";
import { attempt } from "../lib/errors.ts";
import { realPath, statOf } from "../lib/fs/files.ts";
import { within, withinAny } from "../lib/paths.ts";
import type { Targets, TargetVerdict } from "../trust/effects.ts";
import type { Scope } from "../trust/scope.ts";
import { Baseline, ENTRY_BYTES } from "./baseline.ts";
import type { Limits } from "./budget.ts";
import { hasBuildName } from "./build-folders.ts";
import { Cover, type CoverDeps } from "./cover.ts";
import { blocksOf, isBuildFolder } from "./entry.ts";
import { gitFolderOf } from "./git.ts";

/** Each caller has its own, inside its sandbox. */
const TEMP_FOLDERS = ["/tmp", "/var/tmp"];
const GLOB = /[*?[]/;
/** A removal of more paths than this is not looked into, and waits. */
const MAX_REMOVALS = 1000;

type AssessDeps = Pick<CoverDeps, "baseline" | "git">;

export interface Survey {
  /** Files above the limit, largest first. */
  large: { path: string; size: number }[];
  /** Folders that cannot be read, or that pass the limit on paths. */
  closed: string[];
  /** What a cover of all the rest would take. */
  bytes: number;
}

/** Looks at a folder as a first cover would, and stores nothing. */
export async function survey(root: string, deps: Omit<CoverDeps, "baseline">, limits: Limits): Promise<Survey> {
  const suspects = await new Cover(root, { ...deps, baseline: new Baseline() }, () => undefined).scan();
  const isLarge = (size: number): boolean => size > limits.file;
  return {
    large: suspects
      .flatMap(({ path, size = 0 }) => (isLarge(size) ? { path, size } : []))
      .sort((a, b) => b.size - a.size),
    closed: [...new Set(suspects.flatMap(({ path, state }) => (state === "closed" ? path : [])))],
    bytes: suspects.reduce((sum, { size = 0 }) => sum + ENTRY_BYTES + (isLarge(size) ? 0 : blocksOf(size)), 0),
  };
}

/** The real paths that a word can name. A link as its last part is itself the target, and is also followed. */
function expand(word: string, baseline: Baseline, scope: Scope): string[] {
  const parts = word.split("/");
  const wild = parts.findIndex((part) => GLOB.test(part));
  if (wild < 0) {
    const own = path.join(realPath(path.dirname(word)), path.basename(word));
    return [...new Set([own, realPath(word)])];
  }
  const folder = realPath(parts.slice(0, wild).join("/") || "/");
  if (parts.slice(wild + 1).includes("..")) return ["/"];
  // The granted folders are mounted inside the sandbox, also below its own /tmp.
  const mounted = scope.read.flatMap((each) => (within(folder, each) ? path.relative(folder, each).split("/", 1) : []));
  const matches = picomatch(parts[wild] as string, { dot: true });
  const names = [...baseline.namesIn(folder), ...mounted].filter((name) => name && matches(name));
  return [...names, parts[wild] as string].map((name) => path.join(folder, name));
}

/** Call it once the baseline of the caller's folders is up to date. */
export async function assess(targets: Targets, scope: Scope, deps: AssessDeps): Promise<TargetVerdict> {
  const { baseline } = deps;
  // A `cd` may fail or be skipped, so a relative path may start in any of these.
  const starts = [scope.start ?? "/"];
  for (const next of targets.folders) starts.push(...starts.map((folder) => path.resolve(folder, next)));
  const pathsOf = (words: readonly string[]): string[] => {
    const absolute = words.flatMap((word) => (word.startsWith("/") ? word : starts.map((start) => `${start}/${word}`)));
    return [...new Set(absolute.flatMap((word) => attempt(() => expand(word, baseline, scope)) ?? "/"))];
  };
  const copies = targets.copies.flatMap(({ into, name }) =>
    pathsOf([into]).map((file) => (statOf(file)?.isDirectory() ? `${file}/${name}` : file)),
  );
  const removed = pathsOf(targets.removed ?? []);
  const named = [...pathsOf([...targets.written, ...copies]), ...removed].filter((file) =>
    withinAny(scope.write, file),
  );
  // What exists and is not in the baseline may lie in a closed folder.
  const unknown = named.filter((file) => !baseline.get(file) && statOf(file));
  const uncovered = [...baseline.uncovered].some(
    (file) => withinAny(named, file) || unknown.some((inner) => within(file, inner)),
  );
  if (uncovered || !targets.removed || removed.length > MAX_REMOVALS) return { uncovered, harmless: false };
  const readings = targets.removed.map((word) => pathsOf([word]));
  return { uncovered, harmless: await isHarmless(readings, scope, deps) };
}

/** `readings` has, for each word of a removal, the paths that it may mean. */
async function isHarmless(readings: string[][], scope: Scope, { baseline, git }: AssessDeps): Promise<boolean> {
  const removed = readings.flat();
  const isGranted = (file: string): boolean => withinAny(scope.read, file);
  const isTemporary = (file: string): boolean =>
    !isGranted(file) && TEMP_FOLDERS.some((temp) => within(temp, file) && file !== temp);
  const holdsGrant = (file: string): boolean => scope.read.some((granted) => within(file, granted));
  if (removed.some((file) => holdsGrant(file) || !(isGranted(file) || isTemporary(file)))) return false;

  const buildFolderOf = (file: string): string | undefined => {
    if (!withinAny(scope.write, file) || scope.write.includes(file)) return undefined;
    const mayBeOne = hasBuildName(file) && statOf(file)?.isDirectory() !== false;
    return buildFolderOf(path.dirname(file)) ?? (mayBeOne ? file : undefined);
  };
  const ignored = await git.ignored([...new Set(removed.flatMap((file) => buildFolderOf(file) ?? []))]);
  const isDisposable = (file: string): boolean => isTemporary(file) || withinAny(ignored, file);
  // What is not there yet may be put there by the same line.
  if (!readings.every((paths) => paths.some((file) => isDisposable(file) || statOf(file)))) return false;

  const rest = removed.filter((file) => !isDisposable(file) && statOf(file));
  const holdsRepository = (file: string): boolean =>
    gitFolderOf(file) !== undefined ||
    (baseline.namesIn(file).length > 0 && [...baseline.below(file)].some(([inner]) => inner.endsWith("/.git")));
  const isHeld = (file: string): boolean => baseline.get(file) !== undefined && !isBuildFolder(baseline.get(file));
  if (rest.some((file) => !isHeld(file) || holdsRepository(file))) return false;
  return (await git.uncommitted(rest))?.every((file) => isBuildFolder(baseline.get(file))) ?? false;
}
