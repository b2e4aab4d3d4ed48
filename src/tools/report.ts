import * as z from "zod";
import { idOf } from "../gate/approvals/approval.ts";
import type { Gate } from "../gate/gate.ts";
import { type Call, defineTool, type Tool, text } from "../gate/tool.ts";
import { REPORT_KINDS, type Reports } from "../home/reports.ts";
import { Failure } from "../lib/errors.ts";
import { join, PUBLIC } from "../trust/labels/labels.ts";

const MAX_TEXT_CHARACTERS = 4000;

/** Only an unanswered call is withdrawn, so that nobody clears a refusal. Another's id is treated as unknown. */
function withdraw({ approvals }: Gate, id: string, call: Call): string {
  const approval = approvals.waiting().find(({ ids, caller }) => ids.includes(id) && caller.id === call.caller.id);
  if (!approval)
    throw new Failure(
      "approval_unknown",
      "No call of yours waits under that id. It may have been answered, or expired.",
    );
  approvals.remove(approval);
  call.notes.withdrew = idOf(approval);
  return `Withdrew ${id}. It will not run.`;
}

/** It works in every mode and posture: a report stays on the device, and only the operator reads it. */
export const report = (gate: Gate, reports: Reports): Tool =>
  defineTool({
    name: "report",
    description: "Leave the operator a note, or withdraw your waiting call by its id.",
    input: z
      .strictObject({
        kind: z.enum(REPORT_KINDS).optional(),
        text: z.string().trim().min(1).max(MAX_TEXT_CHARACTERS).optional(),
        withdraw: z.string().max(64).optional(),
      })
      .refine(
        ({ kind, text, withdraw }) => (kind === undefined) === (text === undefined) && (text ?? withdraw) !== undefined,
        "give kind and text, or withdraw",
      ),
    neverAsks: true,
    effects: ({ kind }) => [{ kind: "act", what: kind ? `leave a report (${kind})` : "withdraw a call", risk: "R0" }],
    async run({ kind, text: written, withdraw: id }, call) {
      const lines = id === undefined ? [] : [withdraw(gate, id, call)];
      if (kind && written) {
        const [{ name, root, label = PUBLIC }, { deps }] = [call.caller, gate];
        const { seen, untrusted } = call.callerState();
        const redacted = deps.redact(deps.redactorOf?.(root)?.redact(written) ?? written);
        const marking = { label: join(seen, label), untrusted };
        reports.add({ id: call.id, caller: name, root, kind, text: redacted, ...marking, created: deps.now() });
        lines.push(`Report ${call.id} is saved for the operator. No answer comes through this tool.`);
      }
      return text(lines.join("\n"));
    },
  });
