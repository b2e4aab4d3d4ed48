// Walks the four layers, for a past call or for one not yet made.
import { decidingObjection } from "../../gate/decide/decide.ts";
import { subjectOf } from "../../gate/decide/facts.ts";
import type { Verdict } from "../../gate/tool.ts";
import { recordsOfCall } from "../../journal/read.ts";
import type { JournalRecord } from "../../journal/record.ts";
import { Failure } from "../../lib/errors.ts";
import { type Effect, LAYERS, type Layer, type Objection } from "../../trust/effects.ts";
import { callerNamed } from "../grants/callers.ts";
import type { Parts } from "../parts.ts";

export interface Explanation extends Omit<Verdict, "id"> {
  caller: string;
  tool: string;
  effects: string[];
  /** Each layer in order. One with no objection lets the call pass. */
  layers: { layer: Layer; decision: Verdict["decision"]; code?: string; reason?: string; next?: string }[];
  /** For a past call that ran: what it was refused on the way, and whether the last of that ended it. */
  refusals?: Objection[];
  stopped?: boolean;
  /** For a past call: its own record, and what followed. */
  records?: JournalRecord[];
}

interface Subject {
  caller: string;
  tool: string;
  risk: Verdict["risk"];
  effects: readonly Effect[];
}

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
  async why({ home, journal }: Parts, { id }: { id: string }): Promise<Explanation> {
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

  async check(parts: Parts, input: { name: string; tool: string; args: unknown }): Promise<Explanation> {
    const { name, facts, risk, objections } = await parts.gate.check(
      callerNamed(parts, input.name),
      input.tool,
      input.args,
    );
    return explanation({ caller: input.name, tool: name, risk, effects: facts }, objections);
  },
};
