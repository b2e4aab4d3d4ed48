// Edits the label rules, accepts histories, and says what is closed to a grant.
import fs from "node:fs";
import { editConfig } from "../../home/config/edit.ts";
import type { Config } from "../../home/config/schema.ts";
import { filesOf, historyAdvice, relabelCommand, repositoryOf } from "../../labels/advice.ts";
import { resolved } from "../../labels/aliases.ts";
import type { Closure } from "../../labels/history/histories.ts";
import { Failure, usage } from "../../lib/errors.ts";
import { expandTilde } from "../../lib/fs/user-path.ts";
import { outermost, slashed, within } from "../../lib/paths.ts";
import { didYouMean, oneLine, quoted } from "../../lib/text.ts";
import type { Permissions } from "../../trust/grant.ts";
import { sha256 } from "../../trust/keys.ts";
import { covers, type Label, LEVELS, type Level, SEALED, showLabel, taints } from "../../trust/labels/labels.ts";
import { Rule, raises } from "../../trust/labels/rules.ts";
import { clearanceOf } from "../../trust/scope.ts";
import { type Finding, troubles, warning } from "../doctor/check.ts";
import { allCallers } from "../grants/callers.ts";
import { changed, type Parts } from "../parts.ts";
import { type Coverage, coverageOf } from "./coverage.ts";

const MAX_NAMED = 200;

export type RuleSummary = Label & Partial<Coverage> & { path?: string; unit?: string; notes?: string[] };

/** A history that is closed, as the operator is shown it. */
export interface ClosedHistory {
  repository: string;
  files: string[];
  /** The files that `label add` would open. */
  relabel: string[];
  fault?: string;
  /** Names exactly these versions, so that accepting cannot cover one that has come since. */
  digest: string;
}

const foldersOf = ({ read, write }: Pick<Permissions, "read" | "write">): string[] => outermost([...read, ...write]);

const grantedFolders = (parts: Parts): string[] =>
  outermost(
    allCallers(parts).flatMap(({ root }) => foldersOf(parts.gate.deps.grantOf(root) ?? { read: [], write: [] })),
  );

const digestOf = ({ findings }: Closure): string =>
  sha256(JSON.stringify(findings.map(({ path, blob }) => [path, blob]).sort()));

const summaryOf = ({ labels }: Parts, closure: Closure): ClosedHistory => ({
  repository: repositoryOf(closure),
  files: filesOf(closure),
  relabel: labels.relabellable(closure),
  fault: closure.fault,
  digest: digestOf(closure),
});

async function closedIn({ labels }: Parts, folders: readonly string[]): Promise<Closure[]> {
  await labels.prepare("", folders, { poll: true, patient: true });
  return labels.closedIn(folders);
}

/** The histories that the commands of such a grant would not see. */
async function closedTo(parts: Parts, powers: Permissions): Promise<Closure[]> {
  const { taintAt } = parts.config.current.policy;
  const hides = ({ label = SEALED }: Closure): boolean => !covers(clearanceOf(powers), label) || taints(label, taintAt);
  return (await closedIn(parts, foldersOf(powers))).filter(hides);
}

const adviceOn = ({ labels }: Parts, closure: Closure): string =>
  historyAdvice(closure, labels.relabellable(closure), MAX_NAMED);

/** Rules above `internal` whose path is not there, among those that `matter`. */
function missingRules({ labels }: Parts, matter: (rule: Rule) => boolean = () => true): Finding[] {
  labels.refresh();
  const bases = labels.for(undefined).rules;
  return labels.rules.rules
    .filter((rule) => matter(rule) && !fs.existsSync(rule.base))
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
export async function labelWarnings(parts: Parts, powers: Permissions): Promise<string[]> {
  const folders = foldersOf(powers);
  const closed = (await closedTo(parts, powers)).map((closure) => {
    const lines = [...adviceOn(parts, closure).split("\n"), "Until then git does not work there, and all else does."];
    return lines.map(oneLine).join("\n");
  });
  return [
    ...closed,
    ...troubles(
      missingRules(parts, ({ base, label }) => raises(label) && folders.some((folder) => within(folder, base))),
    ),
  ];
}

/** For `postern doctor`. */
export async function labelFindings({ parts }: { parts?: Parts }): Promise<Finding[]> {
  if (!parts) return [];
  const closed = (await closedIn(parts, grantedFolders(parts))).map((closure) => {
    const [text = "", ...remedy] = adviceOn(parts, closure).split("\n");
    return warning(text, remedy.join("\n"));
  });
  return [...missingRules(parts), ...closed];
}

const ruleOf = (path: string): Rule =>
  new Rule({ path: slashed(expandTilde(path)), level: "internal", compartments: [] }, resolved);

/** Whether two paths are the same rule, however each was spelled. */
function isSame(one: string, other: string): boolean {
  const spelled = (path: string): string => {
    const { base, pinned, isLiteral } = ruleOf(path);
    return isLiteral
      ? pinned
      : slashed(expandTilde(path))
          .replace(base, pinned)
          .replace(/(\/\*\*)*\/?$/, "");
  };
  return spelled(one) === spelled(other);
}

async function summaries(parts: Parts, wanted: Config["labels"]): Promise<RuleSummary[]> {
  const { labels } = parts;
  const granted = grantedFolders(parts);
  await labels.prepare("", granted);
  const shown: RuleSummary[] = [];
  for (const entry of wanted) {
    const rule = labels.rules.rules.find(({ path }) => path === slashed(expandTilde(entry.path ?? "")));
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

function edit({ home, config }: Parts, ...edits: [path: (string | number)[], value: unknown][]): void {
  editConfig(home, ...edits);
  config.refresh();
}

export const actions = {
  /** A path that has a rule already gets the new label in place of the old. */
  async labelAdd(
    parts: Parts,
    { paths, level, compartments = [] }: { paths: string[]; level: Level; compartments?: string[] },
  ): Promise<RuleSummary[]> {
    if (!LEVELS.includes(level)) throw usage(`There is no level ${oneLine(level)}. ${didYouMean(level, LEVELS)}`);
    const before = parts.config.current.labels;
    const known = before.map(({ path }) => path);
    const edits = [...new Set(paths)].map((path): [(string | number)[], unknown] => {
      const at = known.findIndex((other) => other !== undefined && isSame(other, path));
      return [
        ["labels", at < 0 ? known.push(path) - 1 : at],
        { path, level, compartments: compartments.length > 0 ? compartments : undefined },
      ];
    });
    edit(parts, ...edits);
    await changed(parts, "label add", { paths, level, compartments });
    const added = await summaries(
      parts,
      parts.config.current.labels.filter(({ path }) => path !== undefined && paths.includes(path)),
    );
    for (const rule of added) {
      const old = before.find(({ path }) => path !== undefined && isSame(path, rule.path ?? ""));
      if (old && showLabel(old) !== showLabel(rule)) rule.notes?.unshift(`It was ${showLabel(old)}.`);
    }
    return added;
  },

  async labelList(
    parts: Parts,
    _: object,
  ): Promise<{
    rules: RuleSummary[];
    /** In the granted folders. */
    builtIn: string[];
    links: { name: string; real: string }[];
    closed: ClosedHistory[];
    accepted: { repository: string; files: string[] }[];
  }> {
    const { labels, config } = parts;
    const granted = grantedFolders(parts);
    const closed = (await closedIn(parts, granted)).map((closure) => summaryOf(parts, closure));
    const all = labels.for(undefined);
    return {
      rules: await summaries(parts, config.current.labels),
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

  /** Removes the rule for a path. Where there is none, the label that a link or a rename gave it, or an acceptance. */
  async labelRemove(parts: Parts, { path }: { path: string }): Promise<string[]> {
    const { config, labels } = parts;
    const { pinned } = ruleOf(path);
    const rules = config.current.labels.flatMap((rule, at) =>
      rule.path !== undefined && isSame(rule.path, path) ? [at] : [],
    );
    let done: string[];
    if (rules.length > 0) {
      edit(parts, ...rules.toReversed().map((at): [(string | number)[], undefined] => [["labels", at], undefined]));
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
    await labels.prepare("", grantedFolders(parts));
    await changed(parts, "label remove", { path });
    return done;
  },

  /** The histories that are closed to a grant. */
  labelClosed: async (parts: Parts, { powers }: { powers: Permissions }): Promise<ClosedHistory[]> =>
    (await closedTo(parts, powers)).map((closure) => summaryOf(parts, closure)),

  /** With `digest`, only if the history still holds just what was shown. Returns what it has accepted. */
  async labelAccept(
    parts: Parts,
    { repository, digest }: { repository: string; digest?: string },
  ): Promise<ClosedHistory[]> {
    const { histories } = parts.labels;
    const folder = resolved(repository);
    const granted = grantedFolders(parts).filter((each) => within(each, folder));
    const all = await closedIn(parts, [folder, ...granted]);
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
    if (unread) throw new Failure("history_unchecked", adviceOn(parts, unread));
    if (digest && closures.some((closure) => digestOf(closure) !== digest)) {
      throw new Failure(
        "history_changed",
        `That history has changed since it was shown, so nothing was accepted. Run: postern label accept ${quoted(folder)}`,
      );
    }
    const accepted = closures.map((closure) => summaryOf(parts, closure));
    for (const closure of closures) {
      const before = histories.accepted.find((each) => each.repository === repositoryOf(closure))?.versions ?? [];
      histories.setAccepted(repositoryOf(closure), [...before, ...closure.findings]);
    }
    await closedIn(parts, [folder, ...granted]);
    if (accepted.length > 0)
      await changed(parts, "label accept", { repository: folder, files: accepted.flatMap(({ files }) => files) });
    return accepted;
  },
};
