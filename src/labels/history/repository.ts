// Finds the labelled files in one repository's history. It goes by objects and not by branches, because git prints a
// dropped stash or an amended commit as readily as any other. Each pack and each loose object is read once.

import crypto from "node:crypto";
import fs from "node:fs";
import path from "node:path";
import * as z from "zod";
import { readStored, writeStored } from "../../home/stored.ts";
import { attempt, Failure, messageOf } from "../../lib/errors.ts";
import { headOf, statOf } from "../../lib/fs/files.ts";
import { parentOf } from "../../lib/fs/watched-tree.ts";
import type { RunSandboxed } from "../../trust/git.ts";
import { sha256 } from "../../trust/keys.ts";
import { type ContentKind, holdsCredential, searchedBytes, urlCredentials } from "../../trust/labels/credentials.ts";
import { type Label, labelSchema } from "../../trust/labels/labels.ts";
import { resolved } from "../aliases.ts";
import { GitObjects, type Version } from "./git-objects.ts";

const MAX_VERSIONS = 50_000;
/** The most of the tracked, labelled files that is kept in memory, to show to commands in place of the real ones. */
const MAX_TRACKED_BYTES = 16 * 2 ** 20;
const MAX_HASHED_BYTES = 2 ** 18;
/** A fetch writes a commit before its trees. One that stays unreadable for this long closes the history. */
export const INCOMPLETE_MS = 30_000;

const EMPTY_BLOB =
  /^(e69de29bb2d1d6434b8b29ae775ad8c2e48c5391|473a0f4c3be8a93681a267e3b1e9a7dcda1185436fe141f7749120a303721813)$/;

const findingSchema = z.object({ path: z.string(), blob: z.string(), label: labelSchema });
export const findingsSchema = z.array(findingSchema);

/** A labelled version of a file. */
export type Finding = z.infer<typeof findingSchema>;

/** A labelled file that an index holds. `file` is its real path. */
export type Tracked = Finding & { file: string; executable?: boolean; content?: Uint8Array };

const cacheSchema = z.object({ key: z.string(), packs: z.record(z.string(), findingsSchema) });

type Holds = (kind: ContentKind, name: string) => boolean;

export interface RepositoryDeps {
  run: RunSandboxed;
  /** The label of a path in these work trees, if it is above what the repository has anyway. */
  labelOf(gitDir: string, trees: readonly string[], path: string, holds: Holds): Label | undefined;
  /** Changes whenever `labelOf` may answer otherwise for these work trees. */
  keyOf(trees: readonly string[]): string;
  /** The work trees whose `.git` is a file or a link that leads to this repository. */
  treesOf(gitDir: string): string[];
  /** The labelled files that are in a work tree now. */
  labelledIn(tree: string): string[];
  /** Where the findings of its packs are kept, and whether this process may write there. */
  cache: { folder: string; writes: boolean };
}

const namesIn = (folder: string): string[] => attempt(() => fs.readdirSync(folder)) ?? [];

const textOf = (file: string): string => String(headOf(file, 2 ** 20) ?? "");

/** A small file's content, and the id that git would give it. */
export function hashed(file: string, hash: string): { blob: string; content: Buffer } | undefined {
  const content = (statOf(file)?.size ?? 0) <= MAX_HASHED_BYTES ? headOf(file, MAX_HASHED_BYTES) : undefined;
  return (
    content && {
      content,
      blob: crypto.createHash(hash).update(`blob ${content.length}\0`).update(content).digest("hex"),
    }
  );
}

export const hashOf = (blob: string): "sha1" | "sha256" => (blob.length === 64 ? "sha256" : "sha1");

export class Repository {
  findings: Finding[] = [];
  tracked: Tracked[] = [];
  /** Why its history could not be checked. */
  fault: string | undefined;
  /** Its work trees, the main one first. A bare repository counts as its own work tree. */
  trees: string[];
  /** Since when some commit has been unreadable. */
  incompleteSince: number | undefined;
  #whole = true;
  #cruft = { key: "", ids: [] as string[] };
  #key = "";
  #packs: Record<string, Finding[]> = {};
  #loose = { read: new Set<string>(), named: new Set<string>(), findings: [] as Finding[] };
  #indexes = "";
  /** Objects have come since an index last changed, so the next change may stage one of them. */
  #mayStage = true;
  #staged: Finding[] = [];

  constructor(
    readonly gitDir: string,
    private readonly deps: RepositoryDeps,
  ) {
    this.trees = [this.#mainTree("")];
  }

  /** Whether the rules are still those that it was checked by. */
  get isCurrent(): boolean {
    const isKnown = (tree: string): boolean => this.trees.includes(tree);
    return this.#key === this.deps.keyOf(this.trees) && this.deps.treesOf(this.gitDir).every(isKnown);
  }

  /** Brings `findings`, `tracked` and `fault` up to date. One call at a time. */
  async check(folders: readonly string[]): Promise<void> {
    const config = textOf(`${this.gitDir}/config`);
    const linked = namesIn(`${this.gitDir}/worktrees`).map((name) => `${this.gitDir}/worktrees/${name}`);
    const treeOf = (folder: string): string =>
      parentOf(resolved(path.resolve(folder, textOf(`${folder}/gitdir`).trim())));
    this.trees = [this.#mainTree(config), ...linked.map(treeOf)];
    this.trees.push(...this.deps.treesOf(this.gitDir).filter((tree) => !this.trees.includes(tree)));
    this.#whole = true;
    if (!this.isCurrent) this.#startOver();
    const git = new GitObjects(
      this.deps.run,
      folders,
      this.gitDir,
      /objectformat\s*=\s*sha256/i.test(config) ? "sha256" : "sha1",
    );
    try {
      const loose = this.#looseIds();
      const packed = await this.#checkPacks(git);
      await this.#checkLoose(git, loose);
      await this.#checkIndexes(git, [this.gitDir, ...linked]);
      await this.#checkUnnamed(git, loose);
      const all = [...packed, ...this.#loose.findings, ...this.#staged, ...this.tracked, ...this.#inReflog()];
      const distinct = new Map(all.map(({ path, blob, label }) => [`${blob} ${path}`, { path, blob, label }]));
      this.findings = [...distinct.values()].filter(({ blob }) => !EMPTY_BLOB.test(blob));
      this.incompleteSince = this.#whole ? undefined : (this.incompleteSince ?? performance.now());
      const isStuck = performance.now() - (this.incompleteSince ?? Infinity) >= INCOMPLETE_MS;
      this.fault = isStuck ? "some commits lack their trees (see git fsck)" : undefined;
    } catch (error) {
      this.fault = messageOf(error);
    }
  }

  /** Loads what commands are shown in place of its tracked, labelled files. That is needed only while it is open. */
  async loadTracked(folders: readonly string[]): Promise<void> {
    const lacking = this.tracked.filter(({ content }) => !content);
    if (lacking.length === 0) return;
    const contents = new Map<string, Uint8Array>();
    let room = MAX_TRACKED_BYTES;
    const git = new GitObjects(this.deps.run, folders, this.gitDir, hashOf(lacking[0]?.blob ?? ""));
    await git
      .blobs([...new Set(lacking.map(({ blob }) => blob))], room, (blob, content) => {
        room -= content.length;
        if (room >= 0) contents.set(blob, Buffer.from(content));
      })
      .catch(() => {});
    for (const each of lacking) each.content = contents.get(each.blob);
    if (lacking.some(({ content }) => !content)) {
      this.fault = `it tracks over ${MAX_TRACKED_BYTES / 2 ** 20} MiB of labelled files, which git would take for deleted`;
    }
  }

  #mainTree(config: string): string {
    const named = /^\s*worktree\s*=\s*"?([^"\r\n]+)/m.exec(config)?.[1];
    if (named) return resolved(path.resolve(this.gitDir, named));
    // After `git submodule deinit`, nothing but its name says where a submodule was.
    if (this.gitDir.includes("/.git/modules/"))
      return this.gitDir.replace("/.git/modules/", "/").replaceAll("/modules/", "/");
    return path.basename(this.gitDir).startsWith(".git") ? parentOf(this.gitDir) : this.gitDir;
  }

  get #cacheFile(): string {
    return `${this.deps.cache.folder}/${sha256(this.gitDir)}.json`;
  }

  #startOver(): void {
    this.#key = this.deps.keyOf(this.trees);
    this.#loose = { read: new Set(), named: new Set(), findings: [] };
    [this.#packs, this.#staged, this.#indexes, this.#mayStage] = [{}, [], "", true];
    const cached = attempt(() => readStored(this.#cacheFile, cacheSchema));
    if (cached?.key === this.#key) this.#packs = cached.packs;
  }

  #looseIds(): Set<string> {
    const objects = `${this.gitDir}/objects`;
    const ids = namesIn(objects).flatMap((start) =>
      start.length === 2 ? namesIn(`${objects}/${start}`).map((rest) => start + rest) : [],
    );
    return new Set(ids.filter((id) => /^[0-9a-f]{40}([0-9a-f]{24})?$/.test(id)));
  }

  async #checkPacks(git: GitObjects): Promise<Finding[]> {
    const names = new Set(namesIn(`${this.gitDir}/objects/pack`));
    const packs = [...names].filter((name) => name.endsWith(".idx") && names.has(name.replace(/idx$/, "pack")));
    const before = Object.keys(this.#packs).join();
    const [kept, all]: [Record<string, Finding[]>, Finding[][]] = [{}, []];
    for (const pack of packs) {
      let [findings, whole] = [this.#packs[pack], true];
      findings ??= await this.#labelled(git, async (take) => {
        whole = await git.changes({ pack }, take);
      });
      if (whole) kept[pack] = findings;
      else this.#whole = false;
      all.push(findings);
    }
    this.#packs = kept;
    if (Object.keys(kept).join() !== before) {
      this.#mayStage = true;
      // If this fails, the packs are read again after a restart.
      if (this.deps.cache.writes) attempt(() => writeStored(this.#cacheFile, { key: this.#key, packs: kept }));
    }
    return all.flat();
  }

  async #checkLoose(git: GitObjects, present: Set<string>): Promise<void> {
    if ([...this.#loose.read].some((id) => !present.has(id)))
      this.#loose = { read: new Set(), named: new Set(), findings: [] };
    const { read, named } = this.#loose;
    const ids = [...present].filter((id) => !read.has(id));
    if (ids.length === 0) return;
    this.#mayStage = true;
    let whole = true;
    const findings = await this.#labelled(git, async (take) => {
      whole = await git.changes({ ids }, (version) => {
        if (present.has(version.blob)) named.add(version.blob);
        take(version);
      });
    });
    const isNew = ({ path, blob }: Finding): boolean =>
      whole || !this.#loose.findings.some((known) => known.blob === blob && known.path === path);
    this.#loose.findings = this.#loose.findings.concat(findings.filter(isNew));
    if (whole) for (const id of ids) read.add(id);
    else this.#whole = false;
  }

  async #checkIndexes(git: GitObjects, folders: string[]): Promise<void> {
    const stats = folders.map((folder) => statOf(`${folder}/index`));
    const stamp = stats.map((stat) => `${stat?.ino} ${stat?.size} ${stat?.ctimeMs}`).join();
    // git rewrites an index at many a `git status`. With nothing labelled and no new object, it need not be read again.
    const mayHaveChanged = this.#mayStage || this.findings.length > 0 || this.tracked.length > 0;
    if (stamp === this.#indexes || !mayHaveChanged) return;
    const tracked: Tracked[] = [];
    for (const [at, folder] of folders.entries()) {
      if (!stats[at]?.isFile()) continue;
      const findings = await this.#labelled(git, (take) =>
        git.tracked(`${folder}/index`, (version) => {
          if (
            this.#loose.read.has(version.blob) &&
            !this.deps.labelOf(this.gitDir, this.trees, version.path, () => false)
          ) {
            this.#loose.named.add(version.blob);
          }
          take(version);
        }),
      );
      // These paths are used to write files, so a forged index must not climb out with `..`.
      const plain = findings.filter(({ path }) => !/(^|\/)\.{0,2}(\/|$)/.test(path));
      for (const finding of plain) tracked.push({ ...finding, file: `${this.trees[at]}/${finding.path}` });
    }
    const contents = new Map(this.tracked.map(({ blob, content }) => [blob, content]));
    this.#staged = this.#staged.concat(
      this.tracked.filter(({ blob }) => !this.#staged.some((known) => known.blob === blob)),
    );
    this.tracked = tracked.map((each) => ({ ...each, content: contents.get(each.blob) }));
    [this.#indexes, this.#mayStage] = [stamp, false];
  }

  /** `git add .env` and then `git reset` leave its content behind with no name. It is known by the file that it came from. */
  async #checkUnnamed(git: GitObjects, loose: Set<string>): Promise<void> {
    const [tree = ""] = this.trees;
    const candidates = new Map(this.#staged.map((finding) => [finding.blob, finding]));
    for (const file of this.deps.labelledIn(tree)) {
      const { blob, content } = hashed(file, git.hash) ?? {};
      if (!blob || !content || this.#loose.named.has(blob)) continue;
      const name = file.slice(tree.length + 1);
      const label = this.deps.labelOf(this.gitDir, this.trees, name, (kind) => holdsCredential(kind, content));
      if (label) candidates.set(blob, { path: name, blob, label });
    }
    // `git gc` moves the objects that nothing names into "cruft" packs.
    const cruft = namesIn(`${this.gitDir}/objects/pack`).filter((name) => name.endsWith(".mtimes"));
    const key = [...cruft, ...candidates.keys()].join();
    if (key !== this.#cruft.key) {
      const ids: string[] = [];
      for (const name of candidates.size > 0 ? cruft : [])
        ids.push(...(await git.inPack(name.replace(/mtimes$/, "idx"), [...candidates.keys()])));
      this.#cruft = { key, ids };
    }
    this.#staged = [...candidates.values()].filter(({ blob }) => loose.has(blob) || this.#cruft.ids.includes(blob));
  }

  /** `git pull URL` writes the URL into the reflog as it was typed. */
  #inReflog(): Finding[] {
    const credentials = new Set(urlCredentials(textOf(`${this.gitDir}/logs/HEAD`)));
    return [...credentials].map((credential) => ({
      path: ".git/logs/HEAD",
      blob: sha256(credential),
      label: { level: "secret", compartments: [] },
    }));
  }

  /** The labelled ones among the versions that `list` gives. */
  async #labelled<T extends Version>(
    git: GitObjects,
    list: (take: (version: T) => void) => Promise<void>,
  ): Promise<(T & Finding)[]> {
    const found = new Map<string, T & Finding>();
    const keep = (version: T, label: Label | undefined): void => {
      if (label) found.set(`${version.blob} ${version.path}`, { ...version, label });
      if (found.size > MAX_VERSIONS) throw new Failure("git_failed", `it holds over ${MAX_VERSIONS} labelled versions`);
    };
    const labelOf = (path: string, holds: Holds): Label | undefined =>
      this.deps.labelOf(this.gitDir, this.trees, path, holds);
    const byName = new Map<string, { label: Label | undefined; searched: number }>();
    const unsure = new Map<string, T[]>();
    const sizes = new Map<number, Set<string>>();
    await list((version) => {
      let known = byName.get(version.path);
      if (!known) {
        if (byName.size >= MAX_VERSIONS) byName.clear();
        let searched = 0;
        const label = labelOf(version.path, (_, name) => {
          searched = Math.max(searched, searchedBytes(name));
          return false;
        });
        known = { label, searched };
        byName.set(version.path, known);
      }
      keep(version, known.label);
      if (known.searched === 0) return;
      const others = unsure.get(version.blob) ?? [];
      if (!others.some(({ path }) => path === version.path)) unsure.set(version.blob, [...others, version]);
      sizes.set(known.searched, (sizes.get(known.searched) ?? new Set<string>()).add(version.blob));
    });
    for (const [size, ids] of sizes) {
      await git.blobs([...ids], size, (blob, content) => {
        for (const version of unsure.get(blob) ?? [])
          keep(
            version,
            labelOf(version.path, (kind) => holdsCredential(kind, content)),
          );
      });
    }
    return [...found.values()];
  }
}
