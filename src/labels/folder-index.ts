// Some labels cannot be told from a path: that of a link's target, and that of a repository. This finds those things.

import fs from "node:fs";
import { attempt } from "../lib/errors.ts";
import { statOf } from "../lib/fs/files.ts";
import { WatchedTree } from "../lib/fs/watched-tree.ts";
import { Mutex } from "../lib/mutex.ts";
import type { RuleSet } from "../trust/labels/rules.ts";
import { resolved } from "./aliases.ts";

/** Large, and other people's code. */
const DEPENDENCIES = new Set(["node_modules", "site-packages", "dist-packages", "__pycache__"]);
/** Mercurial, Subversion, Jujutsu and Bazaar keep old versions too, in forms that postern cannot read. */
const OTHER_HISTORIES = new Set([".hg", ".svn", ".jj", ".bzr"]);
/** Folders that cannot be watched are read again at most this often, and for at most a twentieth of the time. */
const POLL_MS = 2000;
const MAX_FILES_FOR_A_FOLDER = 100;

export interface Indexed {
  path: string;
  /**
   * A `work tree` has a file or a link in place of `.git`. A `link` passes its label to its target. A `folder` is the
   * uppermost that a rule labels. A `file` may be labelled.
   */
  kind: "repository" | "other history" | "work tree" | "link" | "folder" | "file";
}

export const isDependency = (path: string): boolean => path.split("/").some((name) => DEPENDENCIES.has(name));

export class FolderIndex {
  entries: Indexed[] = [];
  lastUsed = performance.now();
  readonly #tree: WatchedTree<Indexed>;
  readonly #mutex = new Mutex();
  #nextPoll = 0;

  /** `touched` hears of each folder that is read, which is each one in which a name has come or gone. */
  constructor(
    readonly root: string,
    private readonly rules: RuleSet,
    private readonly touched: (folder: string) => void,
  ) {
    this.#tree = new WatchedTree([root], { read: (folder, inner) => this.#read(folder, inner) });
  }

  /** With `poll`, it also reads every folder that cannot be watched. */
  update(poll: boolean): Promise<unknown> {
    this.lastUsed = performance.now();
    return this.#mutex.run(async () => {
      const started = performance.now();
      const due = poll || started >= this.#nextPoll;
      this.entries = await this.#tree.scan(due);
      if (due) this.#nextPoll = performance.now() + Math.max(POLL_MS, 20 * (performance.now() - started));
    });
  }

  close(): void {
    void this.#mutex.run(() => this.#tree.close());
  }

  *#read(folder: string, inner: string[]): Generator<Indexed | undefined> {
    const entries = statOf(folder)?.isDirectory() && attempt(() => fs.readdirSync(folder, { withFileTypes: true }));
    if (!entries) return;
    const { rules } = this;
    const has = (wanted: string): boolean => entries.some(({ name }) => name === wanted);
    if (has("objects") && (folder.endsWith("/.git") || (has("HEAD") && has("refs"))))
      yield { path: folder, kind: "repository" };
    this.touched(folder);
    const label = JSON.stringify(rules.raised(folder));
    let files = 0;
    const kindOf = (entry: fs.Dirent, path: string): Indexed["kind"] | undefined => {
      if (entry.name === ".git" && !entry.isDirectory()) return "work tree";
      if (entry.isSymbolicLink()) return rules.labelsThrough(path, resolved(path)) ? "link" : undefined;
      if (!entry.isDirectory()) {
        const mayBeLabelled = (rules.kindOf(path) ?? "key") !== "key" || rules.raised(path);
        return mayBeLabelled && !path.includes("/.git/") && files++ < MAX_FILES_FOR_A_FOLDER ? "file" : undefined;
      }
      if (OTHER_HISTORIES.has(entry.name)) return "other history";
      if (DEPENDENCIES.has(entry.name)) return undefined;
      inner.push(path);
      return JSON.stringify(rules.raised(path)) === label ? undefined : "folder";
    };
    for (const entry of entries) {
      const path = `${folder}/${entry.name}`;
      const kind = kindOf(entry, path);
      yield kind && { path, kind };
    }
  }
}
