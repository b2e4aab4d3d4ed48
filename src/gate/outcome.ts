import { explain, type Objection } from "../trust/effects.ts";
import { type Label, PUBLIC } from "../trust/labels.ts";
import { failed, type Outcome, type ToolResult, type Verdict } from "./tool.ts";

export const outcomeOf = (verdict: Verdict, result: ToolResult, label: Label): Outcome => ({
  verdict,
  result: { ...result, _meta: { ...result._meta, "postern/verdict": verdict } },
  label,
});

export function refused(id: string, risk: Verdict["risk"], objection: Objection): Outcome {
  const { decision, layer, code } = objection;
  return outcomeOf({ id, decision, layer, code, risk }, failed(explain(objection)), PUBLIC);
}
