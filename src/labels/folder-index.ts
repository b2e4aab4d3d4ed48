// Some labels cannot be told from a path: that of a link's target, and that of a repository. This finds those things.
import fs from "node:fs";
import { WatchedTree } from "../lib/fs/watched-tree.ts";
import { credentialKind } from "../trust/labels/credentials.ts";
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
  /** A `link` lends its label to its target. A `folder` is the uppermost that a rule labels. A `file` may be labelled. */
  kind: "repository" | "other history" | "link" | "folder" | "file";
}

export const isDependency = (path: string): boolean => path.split("/").some((name) => DEPENDENCIES.has(name));

export class FolderIndex {
  entries: Indexed[] = [];
  lastUsed = performance.now();
  readonly #tree: WatchedTree<Indexed>;
  #queue: Promise<unknown> = Promise.resolve();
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
    const updated = this.#queue.then(async () => {
      const started = performance.now();
      const due = poll || started >= this.#nextPoll;
      this.entries = await this.#tree.scan(due);
      if (due) this.#nextPoll = performance.now() + Math.max(POLL_MS, 20 * (performance.now() - started));
    });
    this.#queue = updated.catch(() => {});
    return updated;
  }

  close(): void {
    this.#queue = this.#queue.then(() => this.#tree.close());
  }

  #read(folder: string, inner: string[]): Indexed[] {
    let entries: fs.Dirent[];
    try {
      if (!fs.lstatSync(folder).isDirectory()) return [];
      entries = fs.readdirSync(folder, { withFileTypes: true });
    } catch {
      return [];
    }
    const { rules } = this;
    const has = (wanted: string): boolean => entries.some(({ name }) => name === wanted);
    const found: Indexed[] = [];
    if (has("objects") && (folder.endsWith("/.git") || (has("HEAD") && has("refs"))))
      found.push({ path: folder, kind: "repository" });
    this.touched(folder);
    const label = JSON.stringify(rules.raised(folder));
    let files = 0;
    for (const entry of entries) {
      const path = `${folder}/${entry.name}`;
      if (entry.isSymbolicLink()) {
        if (rules.labelsThrough(path, resolved(path))) found.push({ path, kind: "link" });
      } else if (!entry.isDirectory()) {
        const mayBeLabelled = /secret|settings/.test(credentialKind(path) ?? "") || rules.raised(path);
        if (mayBeLabelled && !path.includes("/.git/") && files++ < MAX_FILES_FOR_A_FOLDER)
          found.push({ path, kind: "file" });
      } else if (OTHER_HISTORIES.has(entry.name)) found.push({ path, kind: "other history" });
      else if (!DEPENDENCIES.has(entry.name)) {
        inner.push(path);
        if (JSON.stringify(rules.raised(path)) !== label) found.push({ path, kind: "folder" });
      }
    }
    return found;
  }
}
