// What calls have changed in the granted folders, how to take that back, and what could not be.
import type { Secrets } from "../home/secrets.ts";
import type { Clock } from "../lib/clock.ts";
import { Failure, usage } from "../lib/errors.ts";
import { MIB } from "../lib/machine.ts";
import { outermost, within } from "../lib/paths.ts";
import { clip, didYouMean, oneLine } from "../lib/text.ts";
import { randomId, sha256 } from "../trust/keys.ts";
import { OPERATOR } from "../trust/scope.ts";
import { MAX_PATHS } from "../undo/cover.ts";
import type { Survey } from "../undo/coverage.ts";
import { hasDiff, itemsOf, itemsOfSteps, namesOf, shown } from "../undo/report.ts";
import { type Change, rowsOf } from "../undo/store.ts";
import type { Undo } from "../undo/undo.ts";
import type { Changed } from "./action.ts";
import { type Finding, ok, warning } from "./findings.ts";
import { allCallers, type CallerStores } from "./grants/callers.ts";

export interface CoverageDeps {
  undo: Undo;
  /** The folders that any caller can write. */
  writable(): string[];
}

interface UndoDeps extends CallerStores, CoverageDeps {
  secrets: Secrets;
  clock: Clock;
  changed: Changed;
}

const MAX_DIFF_BYTES = 2 * MIB;
const CONSEQUENCE = "A command that names such a file as its target waits for approval.";

/** A call, or a caller's calls in a span. `since` is a time, and `ago` a length of time, both in milliseconds. */
export interface Selection {
  id?: string;
  caller?: string;
  since?: number;
  ago?: number;
}

const sinceOf = ({ clock }: UndoDeps, { since = 0, ago }: Selection): number =>
  ago === undefined ? since : clock.now() - ago;

async function select(deps: UndoDeps, selection: Selection): Promise<Change[]> {
  const { id, caller } = selection;
  const all = id === undefined ? await deps.undo.changes() : await deps.undo.changesOf(id);
  if (id !== undefined && all.length === 0) {
    const why = "It changed nothing, or has made room under undo.keep or undo.maxMiB. See: postern changes";
    throw new Failure("change_unknown", `No changes are kept for the call ${oneLine(clip(id, 40))}. ${why}`);
  }
  const names = [
    ...new Set([OPERATOR, ...allCallers(deps)].map(({ name }) => name).concat(all.map((one) => one.caller))),
  ];
  if (caller !== undefined && !names.includes(caller))
    throw usage(`There is no caller named ${oneLine(caller)}. ${didYouMean(caller, names)}`);
  return all.filter((change) => caller === undefined || change.caller === caller);
}

/** Warns of what in these folders cannot be rebuilt, and could not be brought back. */
export async function undoFindings({ undo, writable }: CoverageDeps, folders: string[]): Promise<Finding[]> {
  if (folders.length === 0) return [];
  const { limits } = undo;
  const surveys = new Map<string, Survey>();
  for (const root of outermost([...writable(), ...folders])) surveys.set(root, await undo.survey(root));
  const total = [...surveys.values()].reduce((sum, { bytes }) => sum + bytes, 0);
  const mib = (bytes: number): string => `${Number((bytes / MIB).toFixed(1))} MiB`;
  const findings: Finding[] = [];
  for (const [root, { large, closed, bytes }] of surveys) {
    if (!folders.some((folder) => within(root, folder))) continue;
    const needed = MIB + Math.max(8 * (large[0]?.size ?? 0), 2 * large.reduce((sum, { size }) => sum + size, total));
    const raise =
      needed > limits.most
        ? "Undo takes at most a quarter of the home's disk, so keep a backup, or grant that part only for reading."
        : `To cover it, set "undo": { "maxMiB": ${Math.ceil(needed / MIB)} } in the config.`;
    const warn = (text: string, remedy: string) => findings.push(warning(`${text} ${CONSEQUENCE}`, remedy));
    if (large.length > 0)
      warn(
        `Undo does not cover ${namesOf(large.map(({ path }) => shown(path)))}: it keeps no file over ${mib(limits.file)}.`,
        raise,
      );
    if (total > limits.baseline && bytes > limits.baseline / surveys.size)
      warn(
        `Undo does not cover all of ${shown(root)}: that holds ${mib(bytes)}, and all writable folders share ${mib(limits.baseline)}.`,
        raise,
      );
    if (closed.length > 0) {
      const why = `postern cannot list it, or the granted folder has over ${MAX_PATHS} files`;
      warn(
        `Undo does not cover all of ${namesOf(closed.map((one) => shown(one)))}: ${why}.`,
        "Change its mode, or grant narrower folders.",
      );
    }
  }
  if (limits.free < Math.min(total, limits.baseline) - undo.keptBytes)
    findings.push(warning("Undo cannot cover the writable folders: the home's disk is too full.", "Free some space."));
  return findings.length > 0 ? findings : [ok("Undo covers every writable folder.")];
}

export const actions = {
  /** Newest first. With an id, each has its diff. */
  async changes(deps: UndoDeps, selection: Selection) {
    const since = sinceOf(deps, selection);
    const listed = [];
    let room = MAX_DIFF_BYTES;
    for (const change of (await select(deps, selection)).reverse()) {
      const rows = rowsOf(change).filter(({ time }) => time >= since);
      const diffs: string[] = [];
      for (const row of selection.id === undefined ? [] : rows.filter((each) => hasDiff(each, true))) {
        diffs.push(
          room > 0 ? await deps.undo.diff(row, shown(row.path), room) : `[${shown(row.path)}: no room for its diff]`,
        );
        room -= diffs.at(-1)?.length ?? 0;
      }
      const { id, caller, kind } = change;
      const diff = selection.id === undefined ? undefined : deps.secrets.redact(diffs.join("\n"));
      if (rows.length > 0)
        listed.push({ id, caller, kind, time: new Date(change.time).toISOString(), files: itemsOf(rows), diff });
    }
    return listed;
  },

  /** `id` in the result names this undo, which is a change like any other. `seen` is a dry run's `version`. */
  async undo(
    deps: UndoDeps,
    { dryRun, force, seen, ...selection }: Selection & { dryRun?: boolean; force?: boolean; seen?: string },
  ) {
    const isSpan = selection.caller !== undefined && (selection.since ?? selection.ago) !== undefined;
    if (
      (selection.id !== undefined) === isSpan ||
      (!isSpan && Object.values(selection).filter((one) => one !== undefined).length > 1)
    )
      throw usage("Give a call's id, or both --caller NAME and --since TIME. postern changes lists the calls.");
    const since = sinceOf(deps, selection);
    const changes = (await select(deps, selection)).filter((change) =>
      rowsOf(change).some(({ time }) => time >= since),
    );
    const plan = await deps.undo.plan(changes, { since, force });
    const version = sha256(JSON.stringify(plan.steps));
    if (seen !== undefined && seen !== version)
      throw new Failure("undo_changed", "Files have changed since the preview, so nothing was undone. Read it again.");
    const id = dryRun || plan.steps.length === 0 ? undefined : randomId();
    if (id)
      await deps.changed("undo", { id, of: selection.id, name: selection.caller, paths: plan.steps.length, force });
    const { steps, left } = id ? await deps.undo.apply(plan, { id, caller: OPERATOR, force }) : plan;
    return { id: steps.length > 0 ? id : undefined, files: itemsOfSteps(steps), left, leftOut: plan.leftOut, version };
  },
};
