// How a peer with the approver role answers from another device.
import * as z from "zod";
import { type Waiting, whyBarred } from "../gate/approvals/approval.ts";
import { PREVIEW_PAGE, pageOf } from "../gate/approvals/approvals.ts";
import { waitingLines } from "../gate/approvals/text.ts";
import type { Gate } from "../gate/gate.ts";
import { type Call, defineTool, type Tool, text } from "../gate/tool.ts";
import { Failure } from "../lib/errors.ts";
import { withTimeout } from "../lib/timeout.ts";
import { allowed } from "../trust/effects.ts";
import { showLabel } from "../trust/labels/labels.ts";

const MAX_LISTED = 100;
const MAX_PAGE = 256_000;

const seeEffect = ({ id, label }: Waiting) => ({ kind: "see", what: `the preview of ${id}`, label }) as const;

/** A preview has the label of the data in it, so it is withheld from an approver without that clearance. */
async function forApprover(call: Call, waiting: Waiting): Promise<Waiting> {
  const verdict = call.peek(seeEffect(waiting));
  if (!verdict.denial) return call.saw(verdict).then(() => waiting);
  const preview = `Withheld: this is labelled ${showLabel(waiting.label)}, above your clearance, so you cannot answer it.`;
  return { ...waiting, subjects: [], reasons: [], preview, more: undefined };
}

/** `offset` is where its part of the preview starts. */
const textOf = (one: Waiting, offset = 0): string =>
  waitingLines(one, `approval_list ${JSON.stringify({ id: one.id, offset: offset + one.preview.length })}`).join("\n");

export const approvalList = ({ approvals, deps }: Gate): Tool =>
  defineTool({
    name: "approval_list",
    description: "List other callers' calls that wait for your approval, each with exactly what it would do.",
    input: z.strictObject({
      wait_s: z.number().min(0).max(25).optional().describe("Wait this long for a call that is not in `known`."),
      known: z.array(z.string()).max(MAX_LISTED).optional(),
      id: z.string().optional().describe("Only this call, to read on in its preview."),
      offset: z.int().min(0).optional().describe("With `id`: the first character of the preview to give."),
      limit: z.int().min(1).max(MAX_PAGE).optional().describe(`With \`id\`: how many. ${PREVIEW_PAGE} by default.`),
    }),
    readOnly: true,
    neverAsks: true,
    effects: () => [],
    async run({ wait_s = 0, known = [], id, offset = 0, limit = PREVIEW_PAGE }, call) {
      if (id !== undefined) {
        const approval = approvals.find(id);
        const why = whyBarred(deps.config.current.policy, approval, call.caller);
        if (why) throw new Failure("approver_barred", why);
        const whole = approvals.fullView(approval);
        const page = await forApprover(call, { ...whole, ...pageOf(whole.preview, offset, limit) });
        return { ...text(textOf(page, offset)), structuredContent: { waiting: [page] } };
      }
      const mine = (): Waiting[] =>
        approvals
          .waiting()
          .filter((approval) => !whyBarred(deps.config.current.policy, approval, call.caller))
          .slice(-MAX_LISTED)
          .map((approval) => approvals.view(approval));
      await withTimeout(wait_s * 1000, call.signal, async (signal) => {
        while (wait_s > 0 && !signal.aborted && mine().every(({ id }) => known.includes(id)))
          await approvals.watch(signal);
      });
      const waiting = await Promise.all(mine().map((one) => forApprover(call, one)));
      const lines = waiting.map((one) => textOf(one));
      return { ...text(lines.join("\n\n") || "No call is waiting."), structuredContent: { waiting } };
    },
  });

export const approvalAnswer = ({ approvals }: Gate): Tool =>
  defineTool({
    name: "approval_answer",
    description: "Approve or deny another caller's waiting call.",
    input: z.strictObject({ id: z.string(), allow: z.boolean() }),
    neverAsks: true,
    effects: () => [],
    async run({ id, allow }, call) {
      if (!call.caller.proof)
        throw new Failure("approver_barred", "An answer needs a signature, and a token has none.");
      allowed(await call.judge(seeEffect(approvals.view(approvals.find(id)))));
      const { approvedBy, needs } = approvals.view(await approvals.answer(id, call.caller, allow));
      return text(answerText(id, allow, approvedBy.length, needs));
    },
  });

export function answerText(id: string, allow: boolean, approvers: number, needs: number): string {
  if (!allow) return `Denied ${id}.`;
  return approvers >= needs
    ? `Approved ${id}. That call may now run, once.`
    : `${id} has ${approvers} of ${needs} approvals.`;
}
