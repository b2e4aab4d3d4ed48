import type { ConfigFile } from "../home/config/config.ts";
import type { Home } from "../home/home.ts";
import { fileBehind } from "../lib/fs/draft-name.ts";
import { gitFolderAt, headOf, statOf } from "../lib/fs/files.ts";
import { expandTilde } from "../lib/fs/user-path.ts";
import { caughtUp } from "../lib/fs/watch.ts";
import { parentOf } from "../lib/fs/watched-tree.ts";
import { outermost, slashed, within } from "../lib/paths.ts";
import { VERSION } from "../protocol/version.ts";
import type { RunSandboxed } from "../trust/git.ts";
import { sha256 } from "../trust/keys.ts";
import { type ContentKind, isGitConfig, withoutCredentials } from "../trust/labels/credentials.ts";
import {
  covers,
  INTERNAL,
  join,
  type Label,
  type Labels,
  outsideCheckout,
  SEALED,
  SECRET,
  type StandIn,
} from "../trust/labels/labels.ts";
import { folded, type Labelling, Rule, RuleSet, raises } from "../trust/labels/rules.ts";
import { fileAdvice, filesOf, historyAdvice } from "./advice.ts";
import { type Access, Aliases } from "./aliases.ts";
import { fileHoldsCredential } from "./content.ts";
import { FolderIndex, type Indexed } from "./folder-index.ts";
import { type Closure, Histories } from "./history/histories.ts";

/** A folder that no call has needed for this long is no longer watched. */
const IDLE_MS = 60 * 60_000;
const MAX_LINKS = 2000;
/** In each granted folder, the labelled files and folders that are recognised after a rename. */
const MAX_MARKED = 200;
/** Of the labelled files in a work tree, those that are looked for among its repository's objects. */
const MAX_HASHED = 200;
const MAX_NAMED_IN_A_DENIAL = 5;

/** Shown in place of a hidden `.git`. git stops at this, but would skip an empty one for the repository around it. */
const UNREADABLE_REPOSITORY: StandIn = Object.entries({
  "/HEAD": "ref: refs/heads/none\n",
  "/config": "[core]\nrepositoryformatversion = 1\n[extensions]\nlabelled-history = true\n",
  "/objects/none": "",
  "/refs/none": "",
}).map(([name, text]) => ({ name, content: Buffer.from(text) }));

export interface LabellerDeps {
  home: Home;
  config: ConfigFile;
  /** Whether this process holds the home's lock. */
  writes: boolean;
  run: RunSandboxed;
  /** The folders of a pinned key's whole grant. */
  foldersOf(root: string): Access;
  /** The folders that any caller can write. */
  writable(): string[];
}

type Folders = () => Access;

/** For labelling a git history. All callers share that label, so a symlink that one of them made must not raise it. */
const NOBODY: Folders = () => ({ read: [], write: [] });

/** Labels a path by the rules, its content, its other names (`aliases`) and, in `.git`, all that was ever committed. */
export class Labeller {
  readonly aliases: Aliases;
  readonly histories: Histories;
  /** Called when labels at and below a path may have changed for a reason that no file watch would report. */
  onChange: (path: string) => void = () => {};
  #rules = new RuleSet([]);
  #compiledFrom: unknown;
  #bases: Labels["rules"] | undefined;
  #namesChanged = false;
  /** The gate asks for one key's labels again for each path. They hold no state of their own. */
  #last: { root: string | undefined; labels: Labels } | undefined;
  /** The git work trees, by the repository that their `.git` leads to. */
  #workTrees = new Map<string, string[]>();
  readonly #marked = new WeakSet<Indexed>();
  readonly #indexes = new Map<string, FolderIndex>();

  constructor(private readonly deps: LabellerDeps) {
    const { home, writes, writable, run } = deps;
    const changed = (real: string): void => {
      [this.#bases, this.#namesChanged] = [undefined, true];
      this.onChange(real);
    };
    this.aliases = new Aliases({ file: home.state("labels.json"), writes, writable, changed });
    this.histories = new Histories(
      home.config("accepted.json"),
      {
        run,
        cache: { folder: home.state("histories"), writes },
        keyOf: (trees) => this.#keyOf(trees),
        treesOf: (gitDir) => this.#workTrees.get(gitDir) ?? [],
        labelledIn: (tree) =>
          this.indexed("file", [tree])
            .sort((a, b) => a.length - b.length)
            .slice(0, MAX_HASHED),
        labelOf: (gitDir, [main, ...linked], path, holds) => {
          const own = this.#labelling(`${main}/${path}`, NOBODY, holds).label;
          const label = linked.flatMap((tree) => this.#rules.raised(`${tree}/${path}`) ?? []).reduce(join, own);
          return covers(join(INTERNAL, this.#rules.raised(gitDir) ?? INTERNAL), label) ? undefined : label;
        },
      },
      (gitDir) => this.onChange(gitDir),
    );
    this.refresh();
  }

  get rules(): RuleSet {
    const { labels } = this.deps.config.current;
    if (labels === this.#compiledFrom) return this.#rules;
    const before = this.#compiledFrom;
    this.#compiledFrom = labels;
    if (JSON.stringify(labels) === JSON.stringify(before)) return this.#rules;
    const pin = (base: string): string => this.aliases.pin(base);
    const rules = labels.flatMap(({ path, ...label }) =>
      path === undefined ? [] : new Rule({ ...label, path: slashed(expandTilde(path)) }, pin),
    );
    this.#rules = new RuleSet(rules, (path) => this.#grantedFolderOf(path));
    const bases = rules.map(({ base }) => base);
    this.aliases.keep(
      bases,
      (name) =>
        this.#raisingBases().some((base) => within(name, base)) ||
        this.#rules.raised(name) !== undefined ||
        this.#rules.kindOf(name) === "secret",
    );
    this.aliases.follow(this.#raisingBases());
    for (const index of this.#indexes.values()) index.close();
    this.#indexes.clear();
    [this.#bases, this.#namesChanged] = [undefined, true];
    this.onChange("/");
    return this.#rules;
  }

  /** Records where the symlinks in the rules' paths lead now. */
  refresh(): void {
    if (this.rules.rules.length > 0) this.aliases.follow(this.#raisingBases());
    this.aliases.save();
  }

  /** Called periodically. It also stops watching idle folders. */
  review(): void {
    this.refresh();
    for (const [root, index] of this.#indexes) {
      if (performance.now() - index.lastUsed < IDLE_MS) continue;
      index.close();
      this.#indexes.delete(root);
    }
  }

  /** Rescans the symlinks and git repositories in a grant's folders and in `more`. Labels are right only after this. */
  async prepare(
    root: string,
    more: readonly string[] = [],
    { poll = false, withoutTimeout = false } = {},
  ): Promise<void> {
    await caughtUp();
    const folders = outermost([...this.deps.foldersOf(root).read, ...more].map((folder) => slashed(folder)));
    for (let rules: RuleSet | undefined; rules !== this.rules; ) {
      rules = this.rules;
      for (const folder of folders) await this.#update(folder, poll);
    }
    this.refresh();
    if (this.#namesChanged) this.histories.touchAll();
    this.#namesChanged = false;
    await this.histories.update(folders, withoutTimeout);
  }

  /** The labels for the key `root`, whose folders (with `more`) decide which symlinks count. With no key, all do. */
  for(root: string | undefined, more?: readonly string[]): Labels {
    if (more) return this.#labelsFor(root, more);
    if (!this.#last || this.#last.root !== root) this.#last = { root, labels: this.#labelsFor(root, []) };
    return this.#last.labels;
  }

  #labelsFor(root: string | undefined, more: readonly string[]): Labels {
    const access = (): Access => {
      const { read, write } = this.deps.foldersOf(root ?? "");
      return { read: [...read, ...more], write };
    };
    const folders = root === undefined ? undefined : access;
    const rules = (): Labels["rules"] => this.#rulesWithBases();
    const isOpen = (gitDir: string, hides: (label: Label) => boolean): boolean =>
      !hides(this.#withHistory(gitDir, this.#ruled(gitDir, folders)) ?? INTERNAL);
    return {
      of: (path) => this.#withHistory(slashed(path), this.#labelling(slashed(path), folders).label) ?? INTERNAL,
      ofAllIn: (folder) => this.#withHistory(slashed(folder), this.#ruled(slashed(folder), folders)),
      advice: (path) => this.#advice(slashed(path), folders),
      standIn: (path, hides) => this.#standIn(path, (gitDir) => isOpen(gitDir, hides)),
      hasAcceptedUnder: (folder) => this.histories.mayHoldAccepted(folder),
      isAccepted: (path, hides) =>
        (statOf(path)?.isDirectory() || this.histories.trackedUnder(path).length > 0) &&
        this.histories
          .acceptedUnder(path)
          .some(([gitDir, tree]) => isOpen(gitDir, hides) && this.histories.holdsAccepted(tree, path)),
      isUnsettled: (path) => this.histories.isUnsettled(path),
      get rules() {
        return rules();
      },
    };
  }

  /** The label that a path would have if its content held a credential. */
  highestAt(path: string): Label {
    return this.#labelling(slashed(path), undefined, () => true).label;
  }

  /** What the last `prepare` found of one kind in these folders. */
  indexed(kind: Indexed["kind"], folders: readonly string[] = ["/"]): string[] {
    const entries = [...this.#indexes.values()].flatMap(({ entries }) =>
      entries.filter((entry) => entry.kind === kind),
    );
    const isWanted = (path: string): boolean => folders.some((folder) => folder === "/" || within(folder, path));
    return [...new Set(entries.map(({ path }) => path).filter(isWanted))];
  }

  /** The files that give a git history its label, if they are still tracked and only the built-in rules label them. */
  relabellable(closure: Closure): string[] {
    const files = new Set(filesOf(closure));
    const tracked = closure.tracked.filter(({ path, file }) => files.has(path) && file === `${closure.tree}/${path}`);
    return tracked.map(({ file }) => file).filter((file) => !raises(this.#ruled(file) ?? INTERNAL));
  }

  close(): void {
    for (const index of this.#indexes.values()) index.close();
    this.aliases.save();
  }

  #raisingBases(): string[] {
    return [...new Set(this.#rules.rules.filter(({ label }) => raises(label)).map(({ base }) => base))];
  }

  #rulesWithBases(): Labels["rules"] {
    const { rules } = this.rules;
    this.#bases ??= rules.flatMap(({ path, base, pinned, label }) => {
      const moved = this.aliases.all
        .filter(({ name }) => within(name, base))
        .map(({ name, real }) => real + base.slice(name.length));
      return [...new Set([pinned, ...moved])].map((real) => ({ path, base: real, ...label }));
    });
    return this.#bases;
  }

  async #update(folder: string, poll: boolean): Promise<void> {
    const index =
      this.#indexes.get(folder) ?? new FolderIndex(folder, this.#rules, (touched) => this.histories.touch(touched));
    this.#indexes.set(folder, index);
    const before = index.entries;
    await index.update(poll);
    const links = index.entries.filter(({ kind }) => kind === "link").slice(0, MAX_LINKS);
    for (const { path } of links) this.aliases.addLink(path, folder);
    if (index.entries === before) return;
    const marked = index.entries.filter(
      ({ path, kind }) => kind === "folder" || (kind === "file" && this.#rules.kindOf(path) === "secret"),
    );
    for (const entry of marked.slice(0, MAX_MARKED)) {
      if (!this.#marked.has(entry) && !this.#rules.isNamed(entry.path)) this.aliases.mark(entry.path, entry.path);
      this.#marked.add(entry);
    }
    this.#findWorkTrees();
    this.histories.setKnown(new Set(this.indexed("repository")), new Set(this.indexed("other history")));
  }

  #findWorkTrees(): void {
    const found = new Map<string, string[]>();
    for (const dotGit of this.indexed("work tree").slice(0, MAX_LINKS)) {
      const gitDir = gitFolderAt(dotGit);
      found.set(gitDir, [...(found.get(gitDir) ?? []), parentOf(dotGit)]);
    }
    this.#namesChanged ||= JSON.stringify([...found]) !== JSON.stringify([...this.#workTrees]);
    this.#workTrees = found;
  }

  #grantedFolderOf(path: string): string {
    let top = "";
    for (const root of this.#indexes.keys()) if (root.length > top.length && within(root, path)) top = root;
    return top;
  }

  #keyOf(trees: readonly string[]): string {
    const touches = (real: string): boolean => trees.some((tree) => within(tree, real) || within(real, tree));
    const rules = this.#rules.rules.filter(
      ({ base, pinned }) =>
        touches(pinned) ||
        trees.some((tree) => within(folded(base), folded(tree)) || within(folded(tree), folded(base))) ||
        this.aliases.all.some(({ name, real }) => touches(real) && (within(name, base) || within(base, name))),
    );
    const aliases = this.aliases.all.filter(({ real, via }) => !via && touches(real));
    return sha256(
      JSON.stringify([VERSION, trees, rules.map(({ path, pinned, label }) => [path, pinned, label]), aliases]),
    );
  }

  /** Without `folders`, every symlink counts. `holds` tests for a credential, by default in the file at the path. */
  #labelling(path: string, folders?: Folders, holds?: (kind: ContentKind, name: string) => boolean): Labelling {
    const { rules } = this;
    const original = outsideCheckout(path);
    const file = fileBehind(original);
    if (file === undefined) return { label: SEALED };
    const aliases = [...this.aliases.namesOf(file, folders), ...(file === original ? [] : [original])];
    return rules.labelling(file, aliases, holds ?? ((kind, name) => fileHoldsCredential(path, kind, name)));
  }

  #ruled(folder: string, folders?: Folders): Label | undefined {
    const { rules } = this;
    const original = outsideCheckout(folder);
    const own = rules.ruled(original);
    const others = this.aliases.namesOf(original, folders).flatMap((name) => rules.raised(name) ?? []);
    return own || others.length > 0 ? others.reduce(join, own ?? INTERNAL) : undefined;
  }

  /** The labelled git histories around a path. None if it does not exist, so that an upload can still add to them. */
  #closuresAround(path: string): Closure[] {
    const closures = this.histories.around(path).filter(({ gitDir }) => !this.#rules.isNamed(outsideCheckout(gitDir)));
    return closures.length > 0 && statOf(path) ? closures : [];
  }

  #withHistory(path: string, own: Label | undefined): Label | undefined {
    const closures = this.#closuresAround(path);
    if (closures.length === 0) return own;
    // What cannot be checked may hold anything that a rule labels.
    const worst = (): Label => this.#rules.rules.map(({ label }) => label).reduce(join, SECRET);
    return closures.map(({ label }) => label ?? worst()).reduce(join, own ?? INTERNAL);
  }

  /** The git histories in these folders that are "closed": they have held a labelled file, or cannot be checked. */
  closedIn(folders: readonly string[]): Closure[] {
    return this.histories
      .within(folders)
      .filter(({ gitDir }) => this.#closuresAround(gitDir).some((each) => each.gitDir === gitDir));
  }

  #advice(path: string, folders?: Folders): string | undefined {
    const closure = this.#closuresAround(path).at(-1);
    if (closure) return historyAdvice(closure, this.relabellable(closure), MAX_NAMED_IN_A_DENIAL);
    const { cause } = this.#labelling(path, folders);
    const original = outsideCheckout(path);
    return cause && fileAdvice(original, cause, this.aliases.namesOf(original, folders).includes(cause.name));
  }

  /** What a sandbox shows for a hidden file: git's version, if the caller may read that, so that git sees no change. */
  #standIn(path: string, isOpen: (gitDir: string) => boolean): StandIn | undefined {
    if (isGitConfig(path) && this.#labelling(path).cause?.by === "content") {
      const config = headOf(path, 2 ** 20);
      return config && [{ name: "", content: withoutCredentials(config) }];
    }
    if (this.histories.isNested(path)) return UNREADABLE_REPOSITORY;
    const tracked = this.histories.trackedUnder(path);
    const open = new Set([...new Set(tracked.map(([gitDir]) => gitDir))].filter(isOpen));
    const files = tracked.flatMap(([gitDir, { file, content, executable }]) =>
      content && open.has(gitDir) ? { name: file.slice(path.length), content, executable } : [],
    );
    return files.length > 0 ? files : undefined;
  }
}
