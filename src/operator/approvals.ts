import type { Waiting } from "../gate/approvals/approval.ts";
import type { Rule } from "../gate/approvals/rules.ts";
import type { Gate } from "../gate/gate.ts";
import type { Journal } from "../journal/journal.ts";
import { usage } from "../lib/errors.ts";
import { answerText } from "../tools/approvals.ts";
import { OPERATOR } from "../trust/scope.ts";
import type { Changed, Channel } from "./action.ts";

interface ApprovalDeps {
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
    const { id: first, approvedBy, needs } = approvals.view(await approvals.answer(id, OPERATOR, allow));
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
