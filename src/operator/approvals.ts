import type { Approval, Approver, Waiting } from "../gate/approvals/approval.ts";
import type { Rule } from "../gate/approvals/rules.ts";
import type { Gate } from "../gate/gate.ts";
import type { GrantFlags } from "../home/config/grant-flags.ts";
import type { Journal } from "../journal/journal.ts";
import { usage } from "../lib/errors.ts";
import { answerText } from "../tools/approvals.ts";
import { explain } from "../trust/effects.ts";
import { OPERATOR } from "../trust/scope.ts";
import type { Changed, Channel } from "./action.ts";
import { type GrantDeps, actions as grants } from "./grants/grants.ts";

interface ApprovalDeps extends GrantDeps {
  gate: Gate;
  journal: Journal;
  changed: Changed;
  /** Where the service listens. Absent if none is running. */
  url?: string;
  /** Set if the action came from the console. */
  via?: "console";
}

const JOURNAL_EVENT_MS = 100;

const waiting = ({ gate: { approvals } }: ApprovalDeps): Waiting[] =>
  approvals.waiting().map((one) => approvals.view(one));

/** A remote operator answers under its own key, so that it counts once in a quorum by either route. */
const approverIn = ({ remote }: ApprovalDeps): Approver =>
  remote ? { name: remote.caller.name, root: remote.caller.root, operator: true } : OPERATOR;

/** Approves a `grant_request`, and adds to the grant now. Returns what to tell the operator. */
async function grantRequested(deps: ApprovalDeps, id: string, { caller, request, tool }: Approval) {
  const lines = [`Approved ${id}. The grant of ${caller.name} has it now.`];
  await deps.gate.approvals.answer(id, approverIn(deps), true, async () => {
    // The request is judged again: a folder may have become a link since it was shown, or the policy stricter.
    const { objection } = await deps.gate.check({ ...caller, narrowed: [] }, tool, request);
    if (objection?.decision === "deny") throw usage(`Nothing was granted. ${explain(objection)}`);
    const { reason: _, ...flags } = request as GrantFlags & { reason: string };
    const { warnings } = await grants.grant(deps, { name: caller.name, add: true, flags });
    lines.push(...warnings.map((warning) => `Warning: ${warning}`));
  });
  return lines.join("\n");
}

export const actions = {
  approvals: (deps: ApprovalDeps, _: object): Waiting[] => waiting(deps),

  approvalShow: ({ gate: { approvals } }: ApprovalDeps, { id }: { id: string }): Waiting =>
    approvals.fullView(approvals.find(id)),

  /** Emits the waiting calls now and after each change. While anyone watches, a new call blocks for its answer. */
  async approvalsWatch(deps: ApprovalDeps, _: object, { emit, signal }: Channel): Promise<void> {
    if (!deps.url) throw usage("No service is running, so no call can arrive. Start it with: postern serve");
    while (!signal.aborted) {
      emit(waiting(deps));
      await deps.gate.approvals.watch(signal);
    }
  },

  /** For the console: emits "journal" or "approvals" when that has changed. It counts as watching for approvals. */
  async changesWatch(deps: ApprovalDeps, _: object, { emit, signal }: Channel): Promise<void> {
    let timer: NodeJS.Timeout | undefined;
    const onTimer = (): void => {
      timer = undefined;
      emit("journal");
    };
    const unsubscribe = deps.journal.subscribe(() => {
      timer ??= setTimeout(onTimer, JOURNAL_EVENT_MS);
    });
    for (; !signal.aborted; await deps.gate.approvals.watch(signal)) emit("approvals");
    unsubscribe();
    clearTimeout(timer);
  },

  /** Returns what to tell the operator. */
  async answer(
    deps: ApprovalDeps,
    { id, allow, always }: { id: string; allow: boolean; always?: boolean },
  ): Promise<string> {
    const { approvals, rules } = deps.gate;
    const asked = approvals.find(id);
    const { name } = asked.caller;
    const covered = approvals.view(asked).always;
    if (always && (!allow || !covered)) throw usage("This call needs an answer each time, so --always does not apply.");
    if (allow && asked.request && !approvals.isAnswered(asked)) return grantRequested(deps, id, asked);
    if (asked.request && approvals.isApproved(asked))
      throw usage(`${id} is granted already. To take that back, run: postern grant ${name} --edit FLAGS`);
    const { id: first, approvedBy, needs } = approvals.view(await approvals.answer(id, approverIn(deps), allow));
    // The gate's record of an answer does not say that it came from the console, so that gets a record of its own.
    if (deps.via && !always) await deps.changed(allow ? "approve" : "deny", { name, id: first });
    if (!always) return answerText(id, allow, approvedBy.length, needs);
    rules.add(asked);
    await deps.changed("approve always", { name, id: first, tool: asked.tool, covers: asked.covers });
    return `Approved ${id}, and from now on ${covered}, by ${name} with ${asked.tool}. Undo that with: postern approvals forget ${first}`;
  },

  ruleList: ({ gate }: ApprovalDeps, _: object): Omit<Rule, "key">[] =>
    gate.rules.all.map(({ key: _key, ...rule }) => rule),

  async ruleRemove(deps: ApprovalDeps, { id }: { id: string }): Promise<void> {
    deps.gate.rules.remove(id);
    await deps.changed("approvals forget", { id });
  },
};
