import type { Redactor } from "../lib/redactor.ts";
import { adviceOn } from "../protocol/operator.ts";
import { type CallerState, Denied, explain, type Objection } from "../trust/effects.ts";
import { covers, type Label, PUBLIC, showLabel } from "../trust/labels/labels.ts";
import type { Caller } from "../trust/scope.ts";
import { type CallOptions, failed, type Outcome, type Pending, type ToolResult, type Verdict } from "./tool.ts";

/** Both `_meta` keys are always overwritten, so that a connector can forge neither. */
export const outcomeOf = (verdict: Verdict, result: ToolResult, label: Label, pending?: Pending): Outcome => ({
  verdict,
  result: { ...result, _meta: { ...result._meta, "postern/verdict": verdict, "postern/pending": pending } },
  label,
});

/** `on` is the caller's, so that the remedy works where it is read. */
export function refused(id: string, risk: Verdict["risk"], objection: Objection, on?: string): Outcome {
  const { decision, layer, code } = objection;
  return outcomeOf({ id, decision, layer, code, risk }, failed(adviceOn(explain(objection), on)), PUBLIC);
}

/** A result without the credentials of its caller's secret files. A copy must be exact, so one that holds any fails. */
export function redacted(result: ToolResult, redactor: Redactor | undefined, bytes: CallOptions["bytes"]): ToolResult {
  if (!redactor) return result;
  const raw = Buffer.from(bytes?.reply ?? []).toString("latin1");
  if (bytes && redactor.redact(raw) !== raw) {
    bytes.reply = undefined;
    const refusal =
      "That holds a credential from one of your secret files, so it is not copied. file_read shows the rest.";
    return { ...failed(refusal), _meta: result._meta };
  }
  const { content, structuredContent } = result;
  const structure =
    structuredContent === undefined ? {} : { structuredContent: redactor.redactJson(structuredContent) };
  return { ...result, content: redactor.redactJson(content), ...structure };
}

/** The note for a call that has raised its caller's posture so far that something closed. */
export function whatClosed({ name, on }: Caller, before: CallerState, now: CallerState): string | undefined {
  const reset = adviceOn(`To reopen that, ask the operator to run: postern posture reset ${name}`, on);
  if (now.tainted && !covers(before.seen, now.seen)) {
    const label = showLabel(now.seen);
    const closed = `The network, peers and models not cleared for it are closed, and you can write only where that label holds`;
    return `[postern] You have read ${label} data, which taints you. ${closed}. Running commands were ended, and new ones cannot write. ${reset}`;
  }
  if (!now.untrusted || before.untrusted) return undefined;
  return `[postern] You have read untrusted content. The network is closed, and R2 calls need approval. ${reset}`;
}

/** For a tool to throw when a call is beyond the caller's grant in a way that no effect shows. */
export const outOfScope = (code: string, reason: string, next: string): Denied =>
  new Denied({ decision: "deny", layer: "scope", code, reason, next });

/** The work was done, but its answer is denied. `explanation` says what happened, and how to get the answer. */
export class Withheld extends Denied {
  constructor(
    denial: Objection,
    readonly explanation: string,
  ) {
    super(denial);
  }
}

/** The outcome of a call that was denied after it had begun its work. */
export function stopped(
  verdict: Verdict,
  { layer, code, reason, next }: Objection,
  explanation?: string,
  on?: string,
): Outcome {
  const lines = [
    `It ran, and was stopped by ${layer}: ${reason}`,
    next,
    "What it had done by then stands, so check that before you repeat it.",
  ];
  return outcomeOf({ ...verdict, layer, code }, failed(adviceOn(explanation ?? lines.join("\n"), on)), PUBLIC);
}
