// Says why something has a label that the operator did not give it, and which command opens it.

import { quoted } from "../lib/text.ts";
import { outsideCheckout } from "../trust/labels/labels.ts";
import { type Labelling, literalRule } from "../trust/labels/rules.ts";
import type { Closure } from "./history/histories.ts";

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

/** What `label accept` takes. A submodule's work tree does not hold its history. */
export const repositoryOf = ({ gitDir, tree }: Closure): string => (gitDir === `${tree}/.git` ? tree : gitDir);

/** `relabel` are the tracked files that a rule of their own would open. */
export function historyAdvice(closure: Closure, relabel: readonly string[], maxNamed: number): string {
  const [repository, files] = [repositoryOf(closure), filesOf(closure)];
  if (closure.fault) {
    const next = `If it holds nothing secret, the operator can run: ${relabelCommand([closure.gitDir])}`;
    return `The history of ${repository} cannot be checked for labelled files: ${closure.fault}.\n${next}`;
  }
  const more = files.length > maxNamed ? ` and ${files.length - maxNamed} more` : "";
  const lines = [
    `The history of ${repository} holds labelled files: ${files.slice(0, maxNamed).join(", ")}${more}.`,
    `The operator can make those versions readable with: postern label accept ${quoted(repository)}`,
  ];
  if (relabel.length > 0 && relabel.length <= maxNamed) {
    lines.push(`Or, if the tracked ones never hold a secret: ${relabelCommand(relabel)}`);
  }
  return lines.join("\n");
}
