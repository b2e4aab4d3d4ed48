// What the tools behind `postern cp` have in common.

import { type Decision, decide } from "../../gate/decide/decide.ts";
import { decisionInputOf } from "../../gate/decide/facts.ts";
import { widen } from "../../gate/decide/input.ts";
import type { Gate } from "../../gate/gate.ts";
import { outOfScope } from "../../gate/outcome.ts";
import { type Call, type EffectsContext, type ToolResult, text } from "../../gate/tool.ts";
import { MIB } from "../../lib/machine.ts";

export function refuseTooLarge(size: number, { scope, caller }: EffectsContext): void {
  const maxMiB = scope.limits.file_mb;
  if (size <= maxMiB * MIB) return;
  const reason = `the file has ${size} bytes, and your limit on a file is ${maxMiB} MiB.`;
  throw outOfScope("file_too_large", reason, widen(caller.name, `--limits file_mb=${Math.ceil(size / MIB)}`));
}

/**
 * Why the first call of a copy would need approval if it were made now. Chunks never ask, so a file needs one approval.
 * The copy stops as soon as there is a reason that this approval did not cover.
 */
export async function approvalReasons(gate: Gate, call: Call, tool: string, args: object): Promise<string[]> {
  return reasonsOf(await gate.check(call.caller, tool, args));
}

/** The same for the effects of this very call, which the gate has looked up already. */
export function ownApprovalReasons(gate: Gate, { caller, facts }: Call, tool: string): string[] {
  const named = gate.registry.get(tool) ?? { name: tool };
  return reasonsOf(decide(decisionInputOf(gate.deps, caller, gate.scopeOf(caller), named, facts)));
}

const reasonsOf = ({ objections, risk }: Decision): string[] =>
  objections.filter(({ decision }) => decision === "ask").map(({ layer, code }) => `${layer} ${code} ${risk}`);

/** Bytes are sent raw if the protocol allows it, and otherwise in the result as base64. */
export function answer(call: Call, { bytes, ...fields }: { bytes?: Uint8Array; [field: string]: unknown }): ToolResult {
  if (bytes) call.notes.bytes = bytes.length;
  if (call.bytes) {
    call.bytes.reply = bytes;
    return { content: [], structuredContent: fields };
  }
  const structuredContent = { ...fields, ...(bytes && { data: Buffer.from(bytes).toString("base64") }) };
  return { ...text(JSON.stringify(structuredContent)), structuredContent };
}
