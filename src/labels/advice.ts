// Says why something has a label that the operator did not give it, and which command opens it.

import { quoted } from "../lib/text.ts";
import { outsideCheckout } from "../trust/labels/labels.ts";
import { type Labelling, literalRule } from "../trust/labels/rules.ts";
import type { Closure } from "./history/histories.ts";
import { hashed, hashOf } from "./history/repository.ts";

export const relabelCommand = (paths: readonly string[]): string =>
  `postern label add ${paths.map((path) => quoted(literalRule(outsideCheckout(path)))).join(" ")} --level internal`;

export function fileAdvice(path: string, { name, by }: NonNullable<Labelling["cause"]>, isAlias: boolean): string {
  const relation = name === path ? "" : `It is ${isAlias ? "also known as" : "named like a backup of"} ${name}`;
  if (by === "rule") {
    const undo = isAlias ? ` If that is over, the operator can run: postern label remove ${quoted(path)}` : "";
    return `${relation}, which a rule labels.${undo}`;
  }
  const why =
    by === "content"
      ? "It seems to hold a credential."
      : `${relation ? `${relation}, and such` : "Such"} files hold credentials.`;
  return `${why} If this one holds nothing secret, the operator can run: ${relabelCommand([path])}`;
}

export const filesOf = ({ findings }: Pick<Closure, "findings">): string[] =>
  [...new Set(findings.map(({ path }) => path))].sort();

/** How many of the newest findings are compared with the work tree. */
const MAX_COMPARED = 50;

/** The files of which a history holds the present content. */
export function presentIn({ findings, tracked, tree }: Closure): string[] {
  const isPresent = ({ path, blob }: Closure["findings"][number]): boolean =>
    hashed(`${tree}/${path}`, hashOf(blob))?.blob === blob;
  const names = new Set(findings.map(({ path }) => path));
  return filesOf({
    findings: [...tracked.filter(({ path }) => names.has(path)), ...findings.slice(-MAX_COMPARED).filter(isPresent)],
  });
}

/** What `label accept` takes. A submodule's work tree does not hold its history. */
export const repositoryOf = ({ gitDir, tree }: Closure): string => (gitDir === `${tree}/.git` ? tree : gitDir);

/** `relabel` are the tracked files that a rule of their own would open. */
export function historyAdvice(closure: Closure, relabel: readonly string[], maxNamed: number): string {
  const [repository, files] = [repositoryOf(closure), filesOf(closure)];
  if (closure.fault) {
    const next = `If it holds nothing secret, the operator can run: ${relabelCommand([closure.gitDir])}`;
    return `The history of ${repository} cannot be checked for labelled files: ${closure.fault}.\n${next}`;
  }
  const some = (names: string[]): string =>
    names.slice(0, maxNamed).join(", ") + (names.length > maxNamed ? ` and ${names.length - maxNamed} more` : "");
  const lines = [
    `The history of ${repository} holds labelled files: ${some(files)}.`,
    `The operator can make those versions readable with: postern label accept ${quoted(repository)}`,
  ];
  const present = presentIn(closure);
  if (present.length > 0) lines.push(`That gives away what is in ${some(present)} now.`);
  if (closure.tracked.length === 0) {
    lines.push(
      `If they were only staged or stashed, this removes them instead: git -C ${quoted(repository)} gc --prune=now`,
    );
  }
  if (relabel.length > 0 && relabel.length <= maxNamed) {
    lines.push(`Or, if the tracked ones never hold a secret: ${relabelCommand(relabel)}`);
  }
  return lines.join("\n");
}
