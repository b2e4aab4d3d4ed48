// The operator's label rules, and how they combine with the built-in ones.
import picomatch from "picomatch";
import { within } from "../../lib/paths.ts";
import { type ContentKind, credentialKind, inOriginalFolders, isExample, originalsOf } from "./credentials.ts";
import { covers, INTERNAL, join, type Label, type LabelRule, SECRET } from "./labels.ts";

const WILDCARD = /(?<!\\)[*?[{]/;

/** A path as a rule that matches nothing else. */
export const literalRule = (path: string): string => path.replace(/[\\*?[{]/g, "\\$&");

const unescaped = (part: string): string => part.replace(/\\([\\*?[{])/g, "$1");

/** Without the differences that a reader does not see or that a typist does not mean: case, accents' encoding, spaces. */
export const folded = (path: string): string =>
  path
    .normalize()
    .toLowerCase()
    .replace(/\s+(?=\/|$)|(?<=\/)\s+/g, "");

// "s" lets a wildcard match a line break in a name.
const matcher = (globs: string[]): ((path: string) => boolean) =>
  picomatch(
    globs.map((glob) => glob.replace(/[()|]/g, "\\$&")),
    { dot: true, nonegate: true, flags: "s" },
  );

const below = (base: string, path: string): string => path.slice(base === "/" ? 1 : base.length + 1);

export class Rule {
  readonly path: string;
  readonly label: Label;
  /** The part before the first wildcard, as it was typed. */
  readonly base: string;
  readonly isLiteral: boolean;
  /** Where `base` led when the rule was first seen. */
  readonly pinned: string;
  readonly #foldedBase: string;
  readonly #loosely: (rest: string) => boolean;
  readonly #exactly: (rest: string) => boolean;
  readonly #partly: (rest: string) => boolean;
  readonly #anyDepth: (rest: string) => boolean;
  readonly #namesCredentials: boolean;

  constructor({ path, level, compartments }: LabelRule, pin: (base: string) => string) {
    const parts: string[] = [];
    for (const part of path.split("/")) {
      if (part === "..") parts.pop();
      else if (part !== "." && part.trim() !== "") parts.push(part);
    }
    while (parts.at(-1)?.trim() === "**") parts.pop();
    const wild = parts.findIndex((part) => WILDCARD.test(part));
    const globs = wild < 0 ? [] : parts.slice(wild);
    const root = /^[A-Za-z]:/.test(path) ? "" : "/";
    this.path = path;
    this.label = { level, compartments };
    this.base = root + unescaped(parts.slice(0, parts.length - globs.length).join("/"));
    this.isLiteral = wild < 0;
    this.pinned = pin(this.base);
    this.#foldedBase = folded(this.base);

    const glob = globs.join("/").normalize();
    const loose = globs.map((part) => folded(part.trim()));
    const starts = loose.map((_, index) => loose.slice(0, index + 1).join("/"));
    this.#exactly = glob ? matcher([glob, `${glob}/**`]) : () => true;
    this.#loosely = glob ? matcher([loose.join("/"), `${loose.join("/")}/**`]) : () => true;
    this.#partly = matcher(starts.filter((start) => !start.endsWith("**")));
    this.#anyDepth = matcher(starts.filter((start) => start.endsWith("**")));
    // What the rule would match with its wildcards empty tells whether it means credentials, as `*.key` and `.env*` do.
    const sample = [this.base, ...globs]
      .join("/")
      .replace(/\{([^,}]*)[^}]*\}/g, "$1")
      .replaceAll("*", "");
    const isCredential = (file: string): boolean =>
      credentialKind(file) === "secret" || (credentialKind(file) !== undefined && /\.[^/]+$/.test(file));
    this.#namesCredentials = isCredential(sample) || credentialKind(`${sample}/x`) === "secret";
  }

  /** Whether it covers a path, given as `folded` makes it. This is the test for raising a label. */
  reaches(foldedPath: string): boolean {
    // Some editors replace the extension: `pay.bak`.
    if (foldedPath.endsWith(".bak") && this.isLiteral && foldedPath === this.#foldedBase.replace(/\.\w+$/, ".bak"))
      return true;
    return within(this.#foldedBase, foldedPath) && this.#loosely(below(this.#foldedBase, foldedPath));
  }

  /** The test for lowering one: letter for letter, and through no link that has moved since the rule was written. */
  covers(path: string): boolean {
    const [base, file] = [this.pinned.normalize(), path.normalize()];
    return within(base, file) && this.#exactly(below(base, file));
  }

  /** Whether it means this very file, or credentials of its kind, and not merely a folder that holds it. */
  names(path: string): boolean {
    return this.covers(path) && (this.#namesCredentials || (this.isLiteral && path === this.pinned));
  }

  /** Whether it may match paths through this link which it would not match by their real names. */
  leadsThrough(link: string, target: string): boolean {
    const name = folded(link);
    if (this.isLiteral || !within(this.#foldedBase, name)) return false;
    const rest = below(this.#foldedBase, name);
    return this.#partly(rest) || (this.#anyDepth(rest) && !within(this.#foldedBase, folded(target)));
  }
}

export const raises = (label: Label): boolean => !covers(INTERNAL, label);

/** A label, with the name and the cause that give it where that is not a rule on the path itself. */
export interface Labelling {
  label: Label;
  cause?: { name: string; by: "rule" | "name" | "content" };
}

const joined = (rules: readonly Rule[]): Label | undefined =>
  rules.length > 0 ? rules.map(({ label }) => label).reduce(join) : undefined;

export class RuleSet {
  readonly #raising: Rule[];

  /** `topOf` gives the granted folder that a path lies in. */
  constructor(
    readonly rules: readonly Rule[],
    private readonly topOf?: (path: string) => string,
  ) {
    this.#raising = rules.filter(({ label }) => raises(label));
  }

  /** What the rules above `internal` give a path. */
  raised(path: string): Label | undefined {
    if (this.#raising.length === 0) return undefined;
    const name = folded(path);
    const original = inOriginalFolders(name);
    return joined(this.#raising.filter((rule) => rule.reaches(name) || (original !== name && rule.reaches(original))));
  }

  /** What all the rules give a path. Where several cover it, it has all their labels. */
  ruled(path: string): Label | undefined {
    const [exact, raised] = [joined(this.rules.filter((rule) => rule.covers(path))), this.raised(path)];
    return exact && raised ? join(exact, raised) : (exact ?? raised);
  }

  kindOf(path: string): ReturnType<typeof credentialKind> {
    return credentialKind(path, this.topOf);
  }

  isNamed(path: string): boolean {
    return this.rules.some((rule) => rule.names(path));
  }

  /** Whether a link's name would give its target, or something below that, a label of its own. */
  labelsThrough(link: string, target: string): boolean {
    const isCredential = (this.kindOf(link) ?? "key") !== "key" || this.kindOf(`${link}/x`) === "secret";
    return (
      (isCredential && !this.isNamed(link)) ||
      !covers(this.raised(target) ?? INTERNAL, this.raised(link) ?? INTERNAL) ||
      this.#raising.some((rule) => rule.leadsThrough(link, target))
    );
  }

  /**
   * The label of a file that is also known by `aliases`. Those, and the names that it may be a backup of, only raise it.
   * `holds` looks into the file.
   */
  labelling(path: string, aliases: readonly string[], holds: (kind: ContentKind, name: string) => boolean): Labelling {
    const result: Labelling = { label: this.ruled(path) ?? INTERNAL };
    const raise = (label: Label | undefined, name: string, by: "rule" | "name" | "content"): void => {
      if (!label || covers(result.label, label)) return;
      result.label = join(result.label, label);
      result.cause = { name, by };
    };
    // A link from `.env` to `.env.example` does not make the example a secret.
    const named = this.isNamed(path) || isExample(path);
    for (const name of [path, ...aliases].flatMap((each) => [each, ...originalsOf(each)])) {
      if (name !== path) raise(this.raised(name), name, "rule");
      const kind = named || this.isNamed(name) ? undefined : this.kindOf(name);
      if (kind === "secret") raise(SECRET, name, "name");
      else if (kind && result.label.level !== "secret" && holds(kind, name)) raise(SECRET, name, "content");
    }
    return result;
  }
}
