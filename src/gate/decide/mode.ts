import type { Risk } from "../../trust/effects.ts";
import { MODES, type Mode } from "../../trust/grant.ts";
import { ask, type DecisionInput, deny, type Finding, widen } from "./input.ts";
import { MEANING, type Score } from "./risk.ts";

/** The highest risk that runs without approval. */
export const RUNS_UP_TO: Record<Mode, Risk> = { plan: "R0", ask: "R0", "accept-edits": "R1", auto: "R3" };

/** The third layer: how far the caller is trusted to act alone. */
export function modeLayer({ scope: { mode }, caller, facts }: DecisionInput, { risk }: Score): Finding | undefined {
  if (mode === "plan" && facts.some((fact) => fact.kind === "connect" && fact.via === "command")) {
    return deny("plan_only", "commands have no network in plan mode.", widen(caller, "--mode accept-edits"));
  }
  if (risk <= RUNS_UP_TO[mode]) return undefined;
  const next = widen(caller, `--mode ${MODES.find((wider) => risk <= RUNS_UP_TO[wider])}`);
  const isLoss = risk === "R2" && facts.some(({ uncovered }) => uncovered);
  const call = `this call is ${risk} (${isLoss ? "it changes a file that undo cannot keep" : MEANING[risk]})`;
  return mode === "plan"
    ? deny("plan_only", `${call}, and plan mode only reads.`, next)
    : ask("approval_required", `${call}, which needs approval in ${mode} mode.`, next);
}
