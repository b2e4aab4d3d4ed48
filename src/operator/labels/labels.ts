// Edits the label rules. A git history that holds labelled files is "closed": it is hidden from callers that may not
// read those files, until the operator accepts it.
import fs from "node:fs";
import type { ConfigEdit, ConfigFile } from "../../home/config/config.ts";
import type { Config } from "../../home/config/schema.ts";
import { filesOf, historyAdvice, presentIn, relabelCommand, repositoryOf } from "../../labels/advice.ts";
import { resolved } from "../../labels/aliases.ts";
import type { Closure } from "../../labels/history/histories.ts";
import type { Labeller } from "../../labels/labeller.ts";
import { Failure, usage } from "../../lib/errors.ts";
import { expandTilde } from "../../lib/fs/user-path.ts";
import { outermost, slashed, within, withinAny } from "../../lib/paths.ts";
import { didYouMean, oneLine, quoted } from "../../lib/text.ts";
import type { Permissions } from "../../trust/grant.ts";
import { sha256 } from "../../trust/keys.ts";
import { covers, type Label, LEVELS, type Level, SEALED, showLabel, taints } from "../../trust/labels/labels.ts";
import { Rule, raises } from "../../trust/labels/rules.ts";
import { clearanceOf } from "../../trust/scope.ts";
import type { Changed } from "../action.ts";
import { asWarnings, type Finding, warning } from "../findings.ts";
import { allGrants, type CallerStores } from "../grants/callers.ts";
import { type Coverage, coverageOf } from "./coverage.ts";

export interface LabelDeps extends CallerStores {
  config: ConfigFile;
  labels: Labeller;
  changed: Changed;
}

const MAX_FILES_NAMED = 200;

export type RuleSummary = Label & Partial<Coverage> & { path?: string; unit?: string; notes?: string[] };

type ClosedHistory = ReturnType<typeof summaryOf>;

const foldersOf = ({ read, write }: Pick<Permissions, "read" | "write">): string[] => outermost([...read, ...write]);

const grantedFolders = (deps: LabelDeps): string[] => outermost(allGrants(deps).flatMap(foldersOf));

/** A hash of the file versions, so that accepting cannot cover one that was committed since. */
const digestOf = ({ findings }: Closure): string =>
  sha256(JSON.stringify(findings.map(({ path, blob }) => [path, blob]).sort()));

const summaryOf = ({ labels }: LabelDeps, closure: Closure) => ({
  repository: repositoryOf(closure),
  files: filesOf(closure),
  /** The files that `label add --level internal` would make readable. */
  relabel: labels.relabellable(closure),
  /** The files whose present content is among those versions. */
  present: presentIn(closure),
  fault: closure.fault,
  digest: digestOf(closure),
});

async function closedIn({ labels }: LabelDeps, folders: readonly string[]): Promise<Closure[]> {
  await labels.prepare("", folders, { poll: true, withoutTimeout: true });
  return labels.closedIn(folders);
}

/** The histories that would be hidden from commands run under these permissions. */
async function closedTo(deps: LabelDeps, powers: Permissions): Promise<Closure[]> {
  const { taintAt } = deps.config.current.policy;
  const hides = ({ label = SEALED }: Closure): boolean => !covers(clearanceOf(powers), label) || taints(label, taintAt);
  return (await closedIn(deps, foldersOf(powers))).filter(hides);
}

const adviceOn = ({ labels }: LabelDeps, closure: Closure): string =>
  historyAdvice(closure, labels.relabellable(closure), MAX_FILES_NAMED);

/** Warns of each rule that passes `filter` and whose path does not exist. */
function missingRules({ labels }: LabelDeps, filter: (rule: Rule) => boolean = () => true): Finding[] {
  labels.refresh();
  const bases = labels.for(undefined).rules;
  return labels.rules.rules
    .filter((rule) => filter(rule) && !fs.existsSync(rule.base))
    .map(({ path, base }) => {
      const instead = bases.filter((other) => other.path === path && fs.existsSync(other.base)).map(({ base }) => base);
      const covered = instead.length > 0 ? ` For now it covers ${oneLine(instead.join(", "))}.` : "";
      return warning(
        `The rule for ${path} starts at ${base}, which does not exist.${covered}`,
        "Check it with: postern label list",
      );
    });
}

/** What the operator should know about the labels in the folders of a new grant. */
export async function labelWarnings(deps: LabelDeps, powers: Permissions): Promise<string[]> {
  const folders = foldersOf(powers);
  const closed = (await closedTo(deps, powers)).map((closure) => {
    const lines = [...adviceOn(deps, closure).split("\n"), "Until then git does not work there, and all else does."];
    return lines.map(oneLine).join("\n");
  });
  const missing = missingRules(deps, ({ base, label }) => raises(label) && withinAny(folders, base));
  return [...closed, ...asWarnings(missing)];
}

/** For `postern doctor`. */
export async function labelFindings(deps: LabelDeps): Promise<Finding[]> {
  const closed = (await closedIn(deps, grantedFolders(deps))).map((closure) => {
    const [text = "", ...remedy] = adviceOn(deps, closure).split("\n");
    return warning(text, remedy.join("\n"));
  });
  return [...missingRules(deps), ...closed];
}

const expanded = (path: string): string => slashed(expandTilde(path));

const ruleOf = (path: string): Rule =>
  new Rule({ path: expanded(path), level: "internal", compartments: [] }, resolved);

/** Whether two paths are the same rule, however each was spelled. */
function isSame(one: string | undefined, other: string): boolean {
  const spelled = (path: string): string => {
    const { base, pinned, isLiteral } = ruleOf(path);
    return isLiteral
      ? pinned
      : expanded(path)
          .replace(base, pinned)
          .replace(/(\/\*\*)*\/?$/, "");
  };
  return one !== undefined && spelled(one) === spelled(other);
}

async function summaries(deps: LabelDeps, wanted: Config["labels"]): Promise<RuleSummary[]> {
  const { labels } = deps;
  const granted = grantedFolders(deps);
  await labels.prepare("", granted);
  const shown: RuleSummary[] = [];
  for (const entry of wanted) {
    const rule = labels.rules.rules.find(({ path }) => path === expanded(entry.path ?? ""));
    const coverage = rule && (await coverageOf(labels, rule, granted));
    const notes = (coverage?.examples ?? []).flatMap((file) => {
      const label = labels.for(undefined).of(file);
      const why = labels.for(undefined).advice(file) ?? "Another rule covers it too.";
      return covers(entry, label) ? [] : [`${file} is still ${showLabel(label)}. ${why}`];
    });
    shown.push({ ...entry, ...coverage, notes });
  }
  return shown;
}

export const actions = {
  /** A path that has a rule already gets the new label in place of the old. */
  async labelAdd(
    deps: LabelDeps,
    { paths, level, compartments = [] }: { paths: string[]; level: Level; compartments?: string[] },
  ): Promise<RuleSummary[]> {
    if (!LEVELS.includes(level)) throw usage(`There is no level ${oneLine(level)}. ${didYouMean(level, LEVELS)}`);
    const before = deps.config.current.labels;
    const known = before.map(({ path }) => path);
    const edits = [...new Set(paths)].map((path): ConfigEdit => {
      const at = known.findIndex((other) => isSame(other, path));
      return [
        ["labels", at < 0 ? known.push(path) - 1 : at],
        { path, level, compartments: compartments.length > 0 ? compartments : undefined },
      ];
    });
    const closedBefore = (await closedIn(deps, grantedFolders(deps))).map(({ gitDir }) => gitDir);
    deps.config.edit(...edits);
    await deps.changed("label add", { paths, level, compartments });
    const written = deps.config.current.labels.filter(({ path }) => path !== undefined && paths.includes(path));
    const added = await summaries(deps, written);
    for (const rule of added) {
      const old = before.find(({ path }) => isSame(path, rule.path ?? ""));
      if (old && showLabel(old) !== showLabel(rule)) rule.notes?.unshift(`It was ${showLabel(old)}.`);
    }
    const closed = (await closedIn(deps, grantedFolders(deps))).filter(({ gitDir }) => !closedBefore.includes(gitDir));
    for (const closure of closed) {
      added.at(-1)?.notes?.push(`git now fails for callers that are not cleared.\n${adviceOn(deps, closure)}`);
    }
    return added;
  },

  async labelList(deps: LabelDeps, _: object) {
    const { labels, config } = deps;
    const granted = grantedFolders(deps);
    const closed = (await closedIn(deps, granted)).map((closure) => summaryOf(deps, closure));
    const all = labels.for(undefined);
    return {
      rules: await summaries(deps, config.current.labels),
      /** Files in the granted folders that the built-in rules make secret. */
      builtIn: labels
        .indexed("file", granted)
        .filter((file) => all.of(file).level === "secret" && !labels.rules.raised(file))
        .sort(),
      links: labels.aliases.all
        .filter(({ folder, real }) => folder && fs.existsSync(real))
        .map(({ name, real }) => ({ name, real })),
      closed,
      accepted: labels.histories.accepted.map(({ repository, versions }) => ({
        repository,
        files: filesOf({ findings: versions }),
      })),
    };
  },

  /** Removes a path's rule; failing that, the acceptance of its history, or a label inherited by link or rename. */
  async labelRemove(deps: LabelDeps, { path }: { path: string }): Promise<string[]> {
    const { config, labels } = deps;
    const { pinned } = ruleOf(path);
    const rules = config.current.labels.flatMap((rule, at) => (isSame(rule.path, path) ? [at] : []));
    let done: string[];
    if (rules.length > 0) {
      deps.config.edit(...rules.toReversed().map((at): ConfigEdit => [["labels", at], undefined]));
      done = [`The rule for ${path} is removed.`];
    } else if (labels.histories.accepted.some(({ repository }) => repository === pinned)) {
      labels.histories.setAccepted(pinned, []);
      done = [`The labelled files in the history of ${pinned} are closed again.`];
    } else {
      const leadsThere = labels.aliases.all.find(({ name, real }) => within(real, pinned) && resolved(name) === real);
      if (leadsThere)
        throw usage(
          `${leadsThere.name} still leads to ${leadsThere.real}. Remove that link first, or run: ${relabelCommand([pinned])}`,
        );
      done = labels.aliases
        .forget(({ real }) => within(real, pinned))
        .map(({ name, real }) => `${real} no longer counts as ${name}.`);
    }
    if (done.length === 0) {
      const known = config.current.labels.flatMap((rule) => rule.path ?? []);
      const builtIn = labels.for(undefined).advice(pinned);
      throw usage(
        `No rule has the path ${oneLine(path)}. ${builtIn ?? didYouMean(path, known, "See them with: postern label list")}`,
      );
    }
    await labels.prepare("", grantedFolders(deps));
    await deps.changed("label remove", { path });
    return done;
  },

  labelClosed: async (deps: LabelDeps, { powers }: { powers: Permissions }): Promise<ClosedHistory[]> =>
    (await closedTo(deps, powers)).map((closure) => summaryOf(deps, closure)),

  /** Makes a history's labelled files readable, and returns them. With `digest`, it fails if they have changed. */
  async labelAccept(
    deps: LabelDeps,
    { repository, digest }: { repository: string; digest?: string },
  ): Promise<ClosedHistory[]> {
    const { histories } = deps.labels;
    const folder = resolved(expanded(repository));
    const granted = grantedFolders(deps).filter((each) => within(each, folder));
    const all = await closedIn(deps, [folder, ...granted]);
    const gitDirs = histories.at(folder).map(({ gitDir }) => gitDir);
    if (gitDirs.length === 0) {
      throw usage(
        `${oneLine(repository)} is not a git repository. Give the folder that holds .git; for a linked work tree, the main one.`,
      );
    }
    const closures = all.filter(
      (closure) => gitDirs.includes(closure.gitDir) && (!digest || repositoryOf(closure) === folder),
    );
    const unread = closures.find(({ fault }) => fault);
    if (unread) throw new Failure("history_unchecked", adviceOn(deps, unread));
    if (digest && closures.some((closure) => digestOf(closure) !== digest)) {
      throw new Failure(
        "history_changed",
        `That history has changed since it was shown, so nothing was accepted. Run: postern label accept ${quoted(folder)}`,
      );
    }
    const accepted = closures.map((closure) => summaryOf(deps, closure));
    for (const closure of closures) {
      const before = histories.accepted.find((each) => each.repository === repositoryOf(closure))?.versions ?? [];
      histories.setAccepted(repositoryOf(closure), [...before, ...closure.findings]);
    }
    await closedIn(deps, [folder, ...granted]);
    if (accepted.length > 0)
      await deps.changed("label accept", { repository: folder, files: accepted.flatMap(({ files }) => files) });
    return accepted;
  },
};
