// A caller's view of its own changes, and its way to take them back.
import * as z from "zod";
import { type Call, canWrite, defineTool, failed, type Tool, text } from "../../gate/tool.ts";
import { Failure } from "../../lib/errors.ts";
import { clip, oneLine } from "../../lib/text.ts";
import { LIMITS } from "../../protocol/limits.ts";
import { adviceOn } from "../../protocol/operator.ts";
import { isActedOn } from "../../sandbox/guard/leads.ts";
import { allowed, type CallContext, type Effect, MAX_PREVIEW_BYTES } from "../../trust/effects.ts";
import { listed } from "../../trust/grant.ts";
import { sha256 } from "../../trust/keys.ts";
import { covers, INTERNAL, join } from "../../trust/labels/labels.ts";
import { editorFilesIn } from "../../trust/labels/protected.ts";
import type { Caller, Scope } from "../../trust/scope.ts";
import type { Plan, Step } from "../../undo/plan.ts";
import { hasDiff, itemsOf, itemsOfSteps, labelOf, lineOf, planLines, shown, summaryOf } from "../../undo/report.ts";
import { type Change, rowsOf } from "../../undo/store.ts";
import { isOwn, type Undo, visibleTo } from "../../undo/undo.ts";

const MAX_CALLS_LISTED = 30;
const MAX_LINES_LISTED = 100;
const MAX_REPLY_BYTES = LIMITS.replyBytes - 1000;

const cut = (lines: string[]): string[] =>
  lines.length > MAX_LINES_LISTED
    ? [...lines.slice(0, MAX_LINES_LISTED), `[and ${lines.length - MAX_LINES_LISTED} more]`]
    : lines;

const asRow = ({ path, from, to }: Step) => ({ path, before: from, after: to });

/** A link is replaced itself, so each path is judged as it stands. */
function writes({ path, to, movedTo }: Step): Effect[] {
  // A link in the place of `.vscode` brings in another folder's files.
  const risk = to?.kind === "link" && editorFilesIn(path).length > 0 ? { risk: "R3" as const } : {};
  return [path, movedTo ?? []].flat().map((each) => ({ kind: "write", path: each, exact: true, ...risk }));
}

/** `writers` names the tools that can change files. */
export function undoTools(undo: Undo, writers: () => string[]): Tool[] {
  const heldBy = (scope: Scope): boolean =>
    scope.write.length > 0 && writers().some((name) => listed(scope.tools, name));

  async function ownChanges(id: string, caller: Caller): Promise<Change[]> {
    const changes = (await undo.changesOf(id)).filter((change) => isOwn(change, caller));
    if (changes.length > 0) return changes;
    const why = "It changed nothing, or is too old to be kept. file_changes lists those that are.";
    throw new Failure("change_unknown", `You have no call ${oneLine(clip(id, 40))} with changes. ${why}`);
  }

  async function list(call: Call): Promise<string> {
    const { start } = call.callerState().scope;
    const own = (await undo.changes()).filter((change) => isOwn(change, call.caller)).reverse();
    const lines = own.slice(0, MAX_CALLS_LISTED).map((change) => {
      const items = itemsOf(visibleTo(call, rowsOf(change)));
      const summary = summaryOf(items, start, itemsOf(rowsOf(change)).length - items.length);
      return `${change.id}  ${new Date(change.time).toISOString().slice(0, 19)}Z  ${change.kind}  ${clip(summary, 300)}`;
    });
    if (own.length > lines.length) lines.push(`[and ${own.length - lines.length} earlier]`);
    return lines.join("\n") || "You have no changes that can be undone.";
  }

  async function show(call: Call, id: string, only: string | undefined): Promise<string> {
    const { start } = call.callerState().scope;
    const wanted = only === undefined ? undefined : allowed(await call.judge({ kind: "read", path: only })).what;
    const all = (await ownChanges(id, call.caller)).flatMap(rowsOf).filter(({ path }) => !wanted || path === wanted);
    // Brings the labels up to date, as `peek` does not.
    if (start) await call.judge({ kind: "read", path: start });
    // As with a search, a file that would taint its reader is shown only when it is asked for by name.
    const rows = wanted ? all : visibleTo(call, all);
    const items = itemsOf(rows);
    const lines = cut(items.map((item) => lineOf(item, start)));
    const hidden = itemsOf(all).length - items.length;
    if (hidden > 0) lines.push(`[Left out: ${hidden} labelled. If you are cleared for one, give it as path.]`);
    for (const row of rows.filter((each) => hasDiff(each))) {
      const room = MAX_REPLY_BYTES - Buffer.byteLength(lines.join("\n"));
      if (room < 500) return `${lines.join("\n")}\n[More diffs follow. Give a path to see one.]`;
      await call.saw(allowed(call.peek({ kind: "read", path: row.path })));
      await call.saw(allowed(call.peek({ kind: "see", what: row.path, label: labelOf(row) })));
      lines.push(await undo.diff(row, shown(row.path, start), room));
    }
    return lines.join("\n") || `Call ${id} did not change that file.`;
  }

  /** The plan whose effects the gate judged. A call's arguments are one object from `effects` to `run`. */
  const plans = new WeakMap<object, Plan>();

  /** Without the paths that the caller may not read. */
  function describe(call: CallContext, { steps, left, leftOut }: Pick<Plan, "steps" | "left" | "leftOut">): string[] {
    const isShown = (path: string): boolean => visibleTo(call, [{ path, seq: 0, time: 0 }]).length > 0;
    const named = left.map((one) => (isShown(one.path) ? one : { ...one, path: "a labelled file" }));
    const items = itemsOfSteps(steps).map((item) => (isShown(item.path) ? item : { ...item, path: "a labelled file" }));
    return planLines(items, { left: named, leftOut: leftOut.filter(isShown) }, call.callerState().scope.start);
  }

  return [
    defineTool({
      name: "file_changes",
      description: "List your calls that changed files. With an id, show that call's files and diff.",
      input: z.strictObject({ id: z.string().optional(), path: z.string().optional() }),
      heldBy,
      readOnly: true,
      effects: () => [],
      async run({ id, path }, call) {
        if (id !== undefined) return text(await show(call, id, path));
        const { start } = call.callerState().scope;
        if (start) await call.judge({ kind: "read", path: start });
        return text(await list(call));
      },
    }),
    defineTool({
      name: "file_undo",
      description: "Put back what one of your calls changed. A file that has changed since is left.",
      input: z.strictObject({ id: z.string() }),
      heldBy,
      worksUnder: canWrite,
      async effects(args, { caller }) {
        const plan = await undo.plan(await ownChanges(args.id, caller));
        plans.set(args, plan);
        const label = plan.steps.map((step) => labelOf(asRow(step))).reduce(join, INTERNAL);
        const kept: Effect[] = covers(INTERNAL, label) ? [] : [{ kind: "see", what: "the kept content", label }];
        return [...plan.steps.flatMap(writes), ...kept];
      },
      async preview(args, call) {
        const plan = plans.get(args) as Plan;
        const lines = planLines(itemsOfSteps(plan.steps), plan);
        for (const row of plan.steps.map(asRow).filter((each) => isActedOn(each.path) && hasDiff(each, true))) {
          await call.saw({ what: row.path, label: labelOf(row) });
          lines.push(await undo.diff(row, shown(row.path), MAX_PREVIEW_BYTES));
        }
        return { text: lines.join("\n"), state: sha256(JSON.stringify(plan.steps.map(({ path, to }) => [path, to]))) };
      },
      async run(args, call) {
        const plan = plans.get(args) as Plan;
        call.began();
        const done = await undo.apply(plan, call, (step) => {
          call.signal.throwIfAborted();
          for (const effect of writes(step)) allowed(call.peek(effect));
        });
        const again = done.steps.length > 0 && `To take this back: file_undo {"id":"${call.id}"}`;
        const force =
          done.left.some(({ forcible }) => forcible) &&
          adviceOn(`The operator can force it: postern undo ${args.id} --force`, call.caller.on);
        const status =
          done.left.length > 0 ? "Some was left as it is." : again ? "Undone." : "There is nothing left to undo.";
        const lines = cut(
          describe(call, { ...plan, ...done }).sort(
            (a, b) => Number(b.startsWith("leave")) - Number(a.startsWith("leave")),
          ),
        );
        return (done.left.length > 0 ? failed : text)([status, ...lines, again, force].filter(Boolean).join("\n"));
      },
    }),
  ];
}
