// Looks up what a label rule covers now, so that one which protects nothing does not pass unnoticed.
import fs from "node:fs";
import type { Labeller } from "../../labels/labeller.ts";
import { outermost, within } from "../../lib/paths.ts";
import { folded, type Rule, raises } from "../../trust/labels/rules.ts";

const MAX_VISITED = 100_000;
const MAX_SHOWN = 5;

export interface Coverage {
  /** How many files, and the first few. */
  files: number;
  examples: string[];
  /** The search was cut short, so there may be more. */
  partial: boolean;
  /** Other places that it covers, because a link, a rename or a near-miss spelling leads there. */
  alsoAt: string[];
  /** The part before its first wildcard does not exist. */
  missing: boolean;
}

/** A rule that starts at the root is looked for only in the `granted` folders. */
export async function coverageOf(labels: Labeller, rule: Rule, granted: readonly string[]): Promise<Coverage> {
  const bases = labels.for(undefined).rules.flatMap(({ path, base }) => (path === rule.path ? [base] : []));
  const aliases = raises(rule.label) ? labels.aliases.all.filter(({ name }) => rule.reaches(folded(name))) : [];
  const places = [...new Set([...(raises(rule.label) ? bases : [rule.pinned]), ...aliases.map(({ real }) => real)])];
  const covers = (file: string): boolean =>
    rule.covers(file) ||
    (raises(rule.label) && [file, ...labels.aliases.namesOf(file)].some((name) => rule.reaches(folded(name))));
  const coverage: Coverage = {
    files: 0,
    examples: [],
    partial: false,
    missing: !fs.existsSync(rule.base),
    alsoAt: places.filter((place) => place !== rule.base && !within(rule.base, place) && fs.existsSync(place)),
  };
  const count = (file: string): void => {
    if (covers(file) && coverage.files++ < MAX_SHOWN) coverage.examples.push(file);
  };
  const queue = outermost(places.flatMap((place) => (place === "/" ? granted : [place])));
  let visited = 0;
  for (const folder of queue) {
    const entries = await fs.promises.readdir(folder, { withFileTypes: true }).catch(() => undefined);
    if (!entries && fs.lstatSync(folder, { throwIfNoEntry: false })?.isFile()) count(folder);
    for (const entry of entries ?? []) {
      if (++visited > MAX_VISITED) return { ...coverage, partial: true };
      if (entry.isDirectory()) queue.push(`${folder}/${entry.name}`);
      else count(`${folder}/${entry.name}`);
    }
  }
  return coverage;
}
