// Explains what each of the gate's four layers says about a past call, or about one that has not been made.
import { decidingObjection } from "../../gate/decide/decide.ts";
import { subjectOf } from "../../gate/decide/facts.ts";
import type { Gate } from "../../gate/gate.ts";
import type { Verdict } from "../../gate/tool.ts";
import type { Home } from "../../home/home.ts";
import type { Journal } from "../../journal/journal.ts";
import { recordsOfCall } from "../../journal/read.ts";
import type { JournalRecord } from "../../journal/record.ts";
import { Failure } from "../../lib/errors.ts";
import { type Effect, LAYERS, type Layer, type Objection } from "../../trust/effects.ts";
import { type CallerStores, callerNamed } from "../grants/callers.ts";

export interface ExplainDeps extends CallerStores {
  home: Home;
  journal: Journal;
  gate: Gate;
}

export interface Explanation extends Omit<Verdict, "id"> {
  caller: string;
  tool: string;
  effects: string[];
  /** Each layer in order. One with no objection lets the call pass. */
  layers: { layer: Layer; decision: Verdict["decision"]; code?: string; reason?: string; next?: string }[];
  /** For a past call that ran: the denials while it ran, and whether the last one stopped it. */
  refusals?: Objection[];
  stopped?: boolean;
  /** For a past call: its own record, and what followed. */
  records?: JournalRecord[];
}

type Subject = Pick<Explanation, "caller" | "tool" | "risk"> & { effects: readonly Effect[] };

function explanation({ caller, tool, risk, effects }: Subject, objections: Objection[], approved = false): Explanation {
  const objection = decidingObjection(objections.filter(({ decision }) => decision === "deny" || !approved));
  return {
    caller,
    tool,
    risk,
    decision: objection?.decision ?? "allow",
    layer: objection?.layer,
    code: objection?.code,
    effects: effects.map((effect) => `${effect.kind} ${subjectOf(effect)}`),
    layers: LAYERS.map(
      (layer) => decidingObjection(objections.filter((one) => one.layer === layer)) ?? { layer, decision: "allow" },
    ),
  };
}

export const actions = {
  async why({ home, journal }: ExplainDeps, { id }: { id: string }): Promise<Explanation> {
    const records = await recordsOfCall(home.state("journal"), id);
    const call = records.find((record) => record.kind === "call" && record.id === id) ?? journal.denials.remembered(id);
    if (call?.kind !== "call") {
      const next = "Find its id with: postern journal\nA denial that was one of many alike may only have been counted.";
      throw new Failure("call_unknown", `The journal has no call ${id}. ${next}`);
    }
    const own = records.filter((record) => "id" in record && record.id === id);
    const status = own.flatMap((record) => (record.kind === "outcome" ? record.status : []))[0];
    const denials = own.flatMap((record) => (record.kind === "effect" && record.denial) || []);
    // A denial that ended the call before it did anything is its verdict. The gate journals that one last.
    const late = status === "denied" ? denials.splice(0).slice(-1) : [];
    const last = status === "stopped" ? denials.at(-1) : undefined;
    return {
      ...explanation(call, [...(call.objections ?? []), ...late], call.decision === "allow"),
      ...(last && { layer: last.layer, code: last.code }),
      refusals: [...new Map(denials.map((denial) => [denial.reason, denial])).values()],
      stopped: status === "stopped",
      records,
    };
  },

  async check(deps: ExplainDeps, input: { name: string; tool: string; args: unknown }): Promise<Explanation> {
    const caller = callerNamed(deps, input.name);
    const { name, facts, risk, objections } = await deps.gate.check(caller, input.tool, input.args);
    return explanation({ caller: input.name, tool: name, risk, effects: facts }, objections);
  },
};
