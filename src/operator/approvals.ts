import type { Waiting } from "../gate/approvals/approval.ts";
import type { Rule } from "../gate/approvals/rules.ts";
import { usage } from "../lib/errors.ts";
import { answerText } from "../tools/approvals.ts";
import { OPERATOR } from "../trust/scope.ts";
import { type Channel, changed, type Parts } from "./parts.ts";

const waiting = ({ gate: { approvals } }: Parts): Waiting[] => approvals.waiting().map((one) => approvals.view(one));

export const actions = {
  approvals: (parts: Parts, _: object): Waiting[] => waiting(parts),

  approvalShow: ({ gate: { approvals } }: Parts, { id }: { id: string }): Waiting =>
    approvals.fullView(approvals.find(id)),

  /** Emits the waiting calls now and after each change. Meanwhile a new call waits for its answer. */
  async approvalsWatch(parts: Parts, _: object, { emit, signal }: Channel): Promise<void> {
    if (!parts.url) throw usage("No service is running, so no call can arrive. Start it with: postern serve");
    while (!signal.aborted) {
      emit(waiting(parts));
      await parts.gate.approvals.watch(signal);
    }
  },

  /** Returns what to tell the operator. */
  async answer(parts: Parts, { id, allow, always }: { id: string; allow: boolean; always?: boolean }): Promise<string> {
    const { approvals, rules } = parts.gate;
    const asked = approvals.find(id);
    const covered = approvals.view(asked).always;
    if (always && (!allow || !covered)) throw usage("This call needs an answer each time, so --always does not apply.");
    const { id: first, approvedBy, needs } = approvals.view(await approvals.answer(id, OPERATOR, allow));
    // The answer's own record names who gave it, and not through which door.
    if (parts.via && !always) await changed(parts, allow ? "approve" : "deny", { name: asked.caller.name, id: first });
    if (!always) return answerText(id, allow, approvedBy.length, needs);
    rules.add(asked);
    await changed(parts, "approve always", {
      name: asked.caller.name,
      id: first,
      tool: asked.tool,
      covers: asked.covers,
    });
    return `Approved ${id}, and from now on ${covered}, by ${asked.caller.name} with ${asked.tool}. Undo that with: postern approvals forget ${first}`;
  },

  ruleList: ({ gate }: Parts, _: object): Omit<Rule, "key">[] => gate.rules.all.map(({ key: _key, ...rule }) => rule),

  async ruleRemove(parts: Parts, { id }: { id: string }): Promise<void> {
    parts.gate.rules.remove(id);
    await changed(parts, "approvals forget", { id });
  },
};
