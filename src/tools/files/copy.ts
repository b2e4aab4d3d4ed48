// What the tools behind `postern cp` have in common.

import { widen } from "../../gate/decide/input.ts";
import type { Gate } from "../../gate/gate.ts";
import { type Call, type Context, type ToolResult, text } from "../../gate/tool.ts";
import { Denied } from "../../trust/effects.ts";

const MIB = 1024 * 1024;

export function refuseTooLarge(size: number, { scope, caller }: Context): void {
  const most = scope.limits.file_mb;
  if (size <= most * MIB) return;
  throw new Denied({
    decision: "deny",
    layer: "scope",
    code: "file_too_large",
    reason: `the file has ${size} bytes, and your limit on a file is ${most} MiB.`,
    next: widen(caller.name, `--limits file_mb=${Math.ceil(size / MIB)}`),
  });
}

/**
 * Why the first call of a copy would be held if it were made now. Chunks never ask, so that a file needs one approval,
 * and they stop as soon as there is a reason which that approval did not answer.
 */
export async function asksOf(gate: Gate, call: Call, tool: string, args: object): Promise<string[]> {
  const { objections, risk } = await gate.check(call.caller, tool, args);
  return objections.filter(({ decision }) => decision === "ask").map(({ layer, code }) => `${layer} ${code} ${risk}`);
}

/** Bytes go beside the result where the door can carry them, and else in it, as base64. */
export function answer(call: Call, { bytes, ...fields }: { bytes?: Uint8Array; [field: string]: unknown }): ToolResult {
  if (bytes) call.notes.bytes = bytes.length;
  if (call.bytes) {
    call.bytes.reply = bytes;
    return { content: [], structuredContent: fields };
  }
  const structuredContent = { ...fields, ...(bytes && { data: Buffer.from(bytes).toString("base64") }) };
  return { ...text(JSON.stringify(structuredContent)), structuredContent };
}
